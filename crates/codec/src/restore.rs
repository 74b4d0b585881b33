//! Filling buffers that the caller already has.

use std::fmt;

use crate::array::{Array, Element, Shape, ShapeText, element_count, fill, read_in_order, to_native};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::remote::{RemoteMut, Upload, Uploader};
use crate::value::{Difference, DifferenceKind, Summary, Value};

/// One buffer to fill, with the dtype and shape that it expects.
///
/// Make one with `From`, out of a mutable slice or `Vec` (1-d) or an ndarray of any layout; with the
/// feature `cuda`, also out of a device array or a mutable view of one.
pub struct Target<'a> {
    dtype: DType,
    shape: Shape,
    memory: Memory<'a>,
}

/// Takes whole elements, in C order and the machine's byte order.
type Scatter<'a> = Box<dyn FnMut(&[u8]) -> Result<()> + 'a>;

enum Memory<'a> {
    /// Decoded into directly, then put in the machine's byte order if `typed`.
    Contiguous {
        bytes: &'a mut [u8],
        typed: bool,
    },
    Scattered(Scatter<'a>),
    Remote {
        memory: Box<dyn RemoteMut + 'a>,
        typed: bool,
    },
}

impl<'a> Target<'a> {
    /// A slice that holds an array of this shape, in C order.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &'a mut [T]) -> Result<Self> {
        let (count, found) = (element_count(shape)?, elements.len());
        if count != found {
            let shape = ShapeText(shape);
            return Err(Error::invalid(format_args!(
                "the shape {shape} has {count} elements, but the slice {found}"
            )));
        }
        Ok(Self::contiguous(shape, elements))
    }

    /// Raw bytes for an array of any dtype, which must match in byte order too.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a mut [u8]) -> Result<Self> {
        crate::array::check_length(&dtype, shape, bytes.len())?;
        Ok(Self { dtype, shape: shape.into(), memory: Memory::Contiguous { bytes, typed: false } })
    }

    pub(crate) fn contiguous<T: Element>(shape: &[usize], elements: &'a mut [T]) -> Self {
        if T::plain_bytes_mut(elements).is_none() {
            return Self::scattered(shape, elements.iter_mut());
        }
        let bytes = T::plain_bytes_mut(elements).unwrap_or_default();
        Self { dtype: T::DTYPE, shape: shape.into(), memory: Memory::Contiguous { bytes, typed: true } }
    }

    pub(crate) fn scattered<T: Element>(
        shape: &[usize],
        mut slots: impl Iterator<Item = &'a mut T> + 'a,
    ) -> Self {
        let scatter = move |bytes: &[u8]| {
            bytes
                .chunks_exact(size_of::<T>())
                .zip(&mut slots)
                .for_each(|(element, slot)| *slot = T::read_plain(element));
            Ok(())
        };
        Self::piecewise(T::DTYPE, shape, scatter)
    }

    /// `take` gets the elements in C order, some at a time, in the machine's byte order.
    #[doc(hidden)]
    pub fn piecewise(dtype: DType, shape: &[usize], take: impl FnMut(&[u8]) -> Result<()> + 'a) -> Self {
        Self { dtype, shape: shape.into(), memory: Memory::Scattered(Box::new(take)) }
    }

    /// The caller has checked that the dtype and the shape describe the memory.
    #[doc(hidden)]
    pub fn remote(dtype: DType, shape: &[usize], memory: Box<dyn RemoteMut + 'a>, typed: bool) -> Self {
        Self { dtype, shape: shape.into(), memory: Memory::Remote { memory, typed } }
    }

    pub(crate) fn dtype(&self) -> &DType {
        &self.dtype
    }

    pub(crate) fn check<'t>(&self, path: &str, node: Option<&'t Value>) -> Result<&'t Array, Difference> {
        let refuse = |kind, found: &dyn fmt::Display| {
            Err(Difference::new(path, kind, format_args!("expected {self:?}, found {found}")))
        };
        let Some(node) = node else { return refuse(DifferenceKind::Missing, &"nothing") };
        let Value::Array(array) = node else { return refuse(DifferenceKind::Node, &Summary(node)) };
        let is_same_bytes =
            |len| *array.dtype() == self.dtype && (array.shape() != &*self.shape || array.byte_len() == len);
        let dtype_fits = match &self.memory {
            Memory::Contiguous { bytes, typed: false } => is_same_bytes(bytes.len()),
            Memory::Remote { memory, typed: false } => is_same_bytes(memory.byte_len()),
            _ => array.dtype().is_any_order_of(&self.dtype),
        };
        match (dtype_fits, array.shape() == &*self.shape) {
            (true, true) => Ok(array),
            (true, false) => refuse(DifferenceKind::Shape, &format_args!("{array:?}")),
            (false, _) => {
                let advice = array.dtype().advice_if_erased(&self.dtype);
                refuse(DifferenceKind::DType, &format_args!("{array:?}{advice}"))
            }
        }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Target<'a> {
    fn from(elements: &'a mut [T]) -> Self {
        Self::contiguous(&[elements.len()], elements)
    }
}

impl<'a, T: Element> From<&'a mut Vec<T>> for Target<'a> {
    fn from(elements: &'a mut Vec<T>) -> Self {
        elements.as_mut_slice().into()
    }
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, ShapeText(&self.shape))
    }
}

/// The buffers for a `restore_into`, each with the path of its array.
#[derive(Debug, Default)]
pub struct Targets<'a> {
    buffers: Vec<(String, Target<'a>)>,
    /// Why a restore must fail, whatever buffers are added.
    refusal: Option<Error>,
}

impl<'a> Targets<'a> {
    /// No buffers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a buffer for the array at `path`.
    #[must_use]
    pub fn with(mut self, path: impl Into<String>, target: impl Into<Target<'a>>) -> Self {
        self.push(path, target);
        self
    }

    /// Like [`with`](Self::with), for use in a loop.
    pub fn push(&mut self, path: impl Into<String>, target: impl Into<Target<'a>>) {
        self.buffers.push((path.into(), target.into()));
    }

    /// For a model that has no buffers yet: restoring it gives this error.
    #[doc(hidden)]
    pub fn refused(refusal: Error) -> Self {
        Self { buffers: Vec::new(), refusal: Some(refusal) }
    }

    /// Fails if there are none, since the caller would go on as if its state had been restored.
    pub(crate) fn into_buffers(self) -> Result<Vec<(String, Target<'a>)>> {
        match self.refusal {
            Some(refusal) => Err(refusal),
            None if self.buffers.is_empty() => Err(Error::mismatch(
                "there are no targets, so nothing would be restored; add a buffer for each array to restore",
            )),
            None => Ok(self.buffers),
        }
    }
}

impl<'a, P: Into<String>, T: Into<Target<'a>>> Extend<(P, T)> for Targets<'a> {
    fn extend<I: IntoIterator<Item = (P, T)>>(&mut self, targets: I) {
        targets.into_iter().for_each(|(path, target)| self.push(path, target));
    }
}

impl<'a, P: Into<String>, T: Into<Target<'a>>> FromIterator<(P, T)> for Targets<'a> {
    fn from_iter<I: IntoIterator<Item = (P, T)>>(targets: I) -> Self {
        let mut all = Self::new();
        all.extend(targets);
        all
    }
}

impl Value {
    /// Fills the caller's buffers from this tree's arrays. Arrays with no buffer are not read.
    ///
    /// Every path, dtype and shape is checked first. If any does not fit, no buffer is touched and
    /// [`Error::mismatches`] lists them all. After a later failure, such as a wrong checksum, the buffers
    /// hold a mix of old and new data and must not be used; call [`verify`](Self::verify) first if the
    /// old data has to survive a damaged file.
    ///
    /// Having no buffers at all is an error too.
    pub fn restore_into(&self, targets: Targets<'_>) -> Result<()> {
        let (targets, mut arrays, mut mismatches) = (targets.into_buffers()?, Vec::new(), Vec::new());
        for (path, target) in &targets {
            match target.check(path, self.get(path)) {
                Ok(array) => arrays.push(array),
                Err(mismatch) => mismatches.push(mismatch),
            }
        }
        if !mismatches.is_empty() {
            let message = format!("{} of {} buffers do not fit the tree:", mismatches.len(), targets.len());
            return Err(Error::listing(message, mismatches));
        }
        fill_targets(targets.into_iter().map(|(_, target)| target).zip(arrays).collect())
    }
}

/// Each array has passed its target's check.
pub fn fill_targets(mut pairs: Vec<(Target<'_>, &Array)>) -> Result<()> {
    let (mut sources, mut buffers, mut uploads) = (Vec::new(), Vec::new(), Vec::new());
    for (target, array) in &mut pairs {
        match &mut target.memory {
            Memory::Contiguous { bytes, .. } => {
                sources.push(array.source());
                buffers.push(&mut **bytes);
            }
            Memory::Scattered(scatter) => read_in_order(array.source(), |bytes| {
                to_native(array.dtype(), bytes);
                scatter(bytes)
            })?,
            Memory::Remote { memory, typed } => {
                uploads.push(Upload { array, memory: &mut **memory, is_typed: *typed })
            }
        }
    }
    let mut uploader = Uploader::default();
    uploader.send(&mut uploads)?;
    fill(&sources, buffers)?;
    uploader.finish()?;
    for (target, array) in &mut pairs {
        if let Memory::Contiguous { bytes, typed: true } = &mut target.memory {
            to_native(array.dtype(), bytes);
        }
    }
    Ok(())
}
