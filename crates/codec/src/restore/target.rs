//! One buffer to fill, and the ways that an array's bytes get into it.

use std::fmt;

use treepack_core::layout::Layout;
use treepack_core::remote::RemoteMut;
use treepack_core::shape::{Shape, check_length, element_count};
use treepack_core::source::{fill, read_in_order};
use treepack_core::{DType, Difference, DifferenceKind, Error, Result};

use super::upload::{Upload, Uploader};
use crate::tree::{Array, Element, Summary, Value, normalize};

/// One buffer to fill, with the dtype and shape that it expects.
///
/// Make one with `From`, out of a mutable slice or `Vec` (1-d) or an ndarray of any layout; with the
/// feature `cuda`, also out of a device array or a mutable view of one. The constructors take other memory, and fail
/// if the dtype and the shape do not describe it.
pub struct Target<'a> {
    dtype: DType,
    shape: Shape,
    memory: Memory<'a>,
    is_native: bool,
}

type Take<'a> = Box<dyn FnMut(&[u8]) -> Result<()> + Send + 'a>;

enum Memory<'a> {
    Bytes(&'a mut [u8]),
    Chunks(Take<'a>),
    Remote(Box<dyn RemoteMut + 'a>),
}

impl<'a> Target<'a> {
    /// A slice that holds an array of this shape, in C order.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &'a mut [T]) -> Result<Self> {
        let (count, found) = (element_count(shape)?, elements.len());
        if count != found {
            return Err(Error::invalid(format_args!(
                "the shape {shape:?} has {count} elements, but the slice {found}"
            )));
        }
        Ok(Self::contiguous(shape, elements))
    }

    /// Raw bytes for an array of any dtype, which must match in byte order too.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a mut [u8]) -> Result<Self> {
        check_length(&dtype, shape, bytes.len())?;
        Ok(Self::of(dtype, shape, Memory::Bytes(bytes)))
    }

    /// Like [`from_bytes`](Self::from_bytes), for elements in any order. The strides count elements, and must not
    /// lead to one place twice.
    ///
    /// ```
    /// # use treepack_codec as treepack;
    /// use treepack::{Array, DType, Target, Targets, Value};
    ///
    /// let (saved, mut by_columns) = (Array::from_vec(&[2, 3], vec![1u8, 2, 3, 4, 5, 6])?, [0; 6]);
    /// let target = Target::strided(DType::UINT8, &[2, 3], &[1, 2], &mut by_columns)?;
    /// Value::dict([("w", saved)]).restore_into(Targets::new().with("/w", target))?;
    /// assert_eq!(by_columns, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), treepack::Error>(())
    /// ```
    pub fn strided(dtype: DType, shape: &[usize], strides: &[usize], bytes: &'a mut [u8]) -> Result<Self> {
        let unknown =
            || Error::invalid(format_args!("the size of {dtype} is not known; use `Target::from_bytes`"));
        let layout = Layout::new(shape, strides, 0, dtype.item_size().ok_or_else(unknown)?, bytes.len())?;
        if !layout.is_disjoint() {
            return Err(Error::invalid(format_args!(
                "the strides {strides:?} put two elements in one place"
            )));
        }
        let mut done = 0;
        Ok(Self::from_fn(dtype, shape, move |chunk| {
            layout.write(bytes, done, chunk);
            done += chunk.len();
            Ok(())
        }))
    }

    /// Gives `take` the array's bytes in C order, some at a time. No number is split between two calls.
    pub fn from_fn(dtype: DType, shape: &[usize], take: impl FnMut(&[u8]) -> Result<()> + Send + 'a) -> Self {
        Self::of(dtype, shape, Memory::Chunks(Box::new(take)))
    }

    /// Like [`from_bytes`](Self::from_bytes), for memory on a device.
    pub fn remote(dtype: DType, shape: &[usize], memory: impl RemoteMut + 'a) -> Result<Self> {
        check_length(&dtype, shape, memory.byte_len())?;
        Ok(Self::of(dtype, shape, Memory::Remote(Box::new(memory))))
    }

    /// For memory that holds Rust's numbers. The saved array may then have either byte order: it is converted to
    /// the machine's, and each bool to 0 or 1.
    #[must_use]
    pub fn native(self) -> Self {
        Self { is_native: true, ..self }
    }

    fn of(dtype: DType, shape: &[usize], memory: Memory<'a>) -> Self {
        Self { dtype, shape: shape.into(), memory, is_native: false }
    }

    pub(crate) fn contiguous<T: Element>(shape: &[usize], elements: &'a mut [T]) -> Self {
        if T::plain_bytes_mut(elements).is_none() {
            return Self::scattered(shape, elements.iter_mut());
        }
        Self::of(T::DTYPE, shape, Memory::Bytes(T::plain_bytes_mut(elements).unwrap_or_default())).native()
    }

    pub(crate) fn scattered<T: Element>(
        shape: &[usize],
        mut places: impl Iterator<Item = &'a mut T> + Send + 'a,
    ) -> Self {
        let scatter = move |bytes: &[u8]| {
            let elements = bytes.chunks_exact(size_of::<T>()).zip(&mut places);
            elements.for_each(|(element, place)| *place = T::read_plain(element));
            Ok(())
        };
        Self::from_fn(T::DTYPE, shape, scatter).native()
    }

    pub(crate) fn dtype(&self) -> &DType {
        &self.dtype
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.memory, Memory::Remote(_))
    }

    /// The array that the node at `path` is, if it fits.
    pub(crate) fn check<'t>(&self, path: &str, node: Option<&'t Value>) -> Result<&'t Array, Difference> {
        match node {
            Some(Value::Array(array)) => self.fit(array).map(|()| array),
            Some(node) => Err((DifferenceKind::Node, format!("expected {self:?}, found {}", Summary(node)))),
            None => Err((DifferenceKind::Missing, format!("expected {self:?}, found nothing"))),
        }
        .map_err(|(kind, message)| Difference::new(path, kind, message))
    }

    pub(crate) fn fit(&self, array: &Array) -> Result<(), (DifferenceKind, String)> {
        let has_shape = array.shape() == &*self.shape;
        // Only its length tells the size of an unknown dtype.
        let has_len = match &self.memory {
            Memory::Bytes(bytes) => bytes.len() == array.byte_len(),
            Memory::Remote(memory) => memory.byte_len() == array.byte_len(),
            Memory::Chunks(_) => true,
        };
        let has_dtype = if self.is_native {
            array.dtype().is_any_order_of(&self.dtype)
        } else {
            *array.dtype() == self.dtype
        };
        let (kind, advice) = match (has_dtype, has_shape, has_len) {
            (true, true, true) => return Ok(()),
            (true, false, _) => (DifferenceKind::Shape, String::new()),
            _ => (DifferenceKind::DType, array.dtype().advice_if_erased(&self.dtype)),
        };
        Err((kind, format!("expected {self:?}, found {array:?}{advice}")))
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
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Fills each target from its array, on all threads. Fails first if a pair differs in dtype or shape.
///
/// Before it writes to a device, it waits for all the work there.
pub fn fill_targets(pairs: Vec<(Target<'_>, &Array)>) -> Result<()> {
    let mut uploader = Uploader::in_place();
    fill_with(pairs, &mut uploader).and_then(|()| uploader.finish())
}

/// Copies to devices may still be under way when it returns.
pub(crate) fn fill_with(mut pairs: Vec<(Target<'_>, &Array)>, uploader: &mut Uploader) -> Result<()> {
    pairs
        .iter()
        .try_for_each(|(target, array)| target.fit(array))
        .map_err(|(_, message)| Error::mismatch(message))?;
    let (mut sources, mut buffers, mut uploads) = (Vec::new(), Vec::new(), Vec::new());
    for (Target { memory, is_native, .. }, array) in &mut pairs {
        match memory {
            Memory::Bytes(bytes) => {
                sources.push(array.source());
                buffers.push(&mut **bytes);
            }
            Memory::Chunks(take) => read_in_order(array.source(), |bytes| {
                if *is_native {
                    normalize(array.dtype(), bytes);
                }
                take(bytes)
            })?,
            Memory::Remote(memory) => {
                uploads.push(Upload { array, memory: &mut **memory, is_native: *is_native })
            }
        }
    }
    uploader.send(&mut uploads)?;
    fill(&sources, buffers)?;
    for (target, array) in &mut pairs {
        if let (Memory::Bytes(bytes), true) = (&mut target.memory, target.is_native) {
            normalize(array.dtype(), bytes);
        }
    }
    Ok(())
}
