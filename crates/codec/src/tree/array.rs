//! Arrays: a dtype, a shape, a placement, a hint, and a source of bytes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;
use treepack_core::memory::Buffer;
use treepack_core::remote::{Resident, read_remote};
use treepack_core::shape::{Shape, check_layout};
use treepack_core::source::{Access, Integrity, Source};
use treepack_core::text::Printable;
use treepack_core::{DType, Error, Result};

use super::element::Element;
use super::hint;
use super::marks::Marks;

/// Where an array lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// In host memory, like a NumPy array.
    #[default]
    Host,
    /// On an accelerator, like a JAX array. Loaded into host memory, it keeps this mark.
    Device,
}

/// An n-dimensional array of any dtype, in C order.
///
/// Its data is immutable and shared between clones. An array from `open` is still in its file, and is
/// read and checked each time it is asked for, which is why reading returns a `Result`. One whose
/// data is on a GPU is copied from there each time.
///
/// Nothing is cast, so asking for another element type is an error.
///
/// ```
/// # use treepack_codec as treepack;
/// let matrix = treepack::Array::from_vec(&[2, 2], vec![1f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(matrix.slice(&[1..2])?.to_vec::<f32>()?, [3.0, 4.0]);
/// assert!(matrix.to_vec::<f64>().is_err());
/// # Ok::<(), treepack::Error>(())
/// ```
#[derive(Clone)]
pub struct Array {
    pub(super) body: Arc<Body>,
    notes: Option<Arc<Notes>>,
    placement: Placement,
    /// For an awaited array that shares the body of one like it: how many turns later it comes.
    turns_later: u32,
}

/// What most arrays do not have.
struct Notes {
    hint: Option<CompactString>,
    marks: Marks,
}

impl Notes {
    #[inline(always)]
    fn of(hint: Option<&str>, marks: &Marks) -> Option<Arc<Self>> {
        (hint.is_some() || !marks.is_empty())
            .then(|| Arc::new(Self { hint: hint.map(Into::into), marks: marks.clone() }))
    }
}

pub(super) struct Body {
    dtype: DType,
    shape: Shape,
    pub data: Data,
}

pub(crate) enum Data {
    Memory(Buffer),
    Lazy(Arc<dyn Source>),
    /// A snapshot's own copy, in memory that it uses again.
    Snapshot(Arc<dyn Source>),
    Resident(Box<dyn Resident>),
    /// Stands for the array that `Serialize` lends at this turn of a save's second pass.
    Awaited {
        turn: usize,
        len: usize,
    },
}

impl Array {
    /// Takes `elements`, in C order, with no copy. Fails if the shape has another number of them.
    pub fn from_vec<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self> {
        Self::checked(T::DTYPE, shape, Data::Memory(T::into_buffer(elements)))
    }

    /// Takes the raw bytes, in C order, of an array of any dtype.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Self::checked(dtype, shape, Data::Memory(Buffer::Align1(bytes)))
    }

    /// An array with no dimensions.
    pub fn from_scalar<T: Element>(element: T) -> Self {
        Self::new(T::DTYPE, Shape::new(), Data::Memory(T::into_buffer(vec![element])))
    }

    /// An array that is read from `source` each time it is asked for. Fails if the source has another size.
    pub fn from_source(dtype: DType, shape: &[usize], source: Arc<dyn Source>) -> Result<Self> {
        Self::checked(dtype, shape, Data::Lazy(source))
    }

    /// The caller has checked that the dtype and the shape describe the data.
    #[inline(always)]
    pub(crate) fn new(dtype: DType, shape: Shape, data: Data) -> Self {
        let body = Arc::new(Body { dtype, shape, data });
        Self { body, notes: None, placement: Placement::Host, turns_later: 0 }
    }

    pub(crate) fn checked(dtype: DType, shape: &[usize], data: Data) -> Result<Self> {
        check_layout(&dtype, shape, data.len())?;
        Ok(Self::new(dtype, shape.into(), data))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> &DType {
        &self.body.dtype
    }

    /// The length of each dimension; empty for a 0-d array.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.body.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// The size of the data in bytes.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.body.data.len()
    }

    /// Whether the data is in memory, the host's or a GPU's, so that reading it touches no file.
    #[inline]
    pub fn is_loaded(&self) -> bool {
        matches!(self.body.data, Data::Memory(_) | Data::Resident(_))
    }

    /// Whether reading the data checks it against a stored checksum. False once it is in memory.
    pub fn has_checksum(&self) -> bool {
        self.source().has_checksum()
    }

    /// Host or device.
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// Marks the array as living on the host or on a device. No data moves.
    #[must_use]
    pub fn with_placement(mut self, placement: Placement) -> Self {
        self.placement = placement;
        self
    }

    /// What the array stands for, such as `"bytes"`, `"scalar"` or `"torch"`: the format's `__as__`.
    pub fn hint(&self) -> Option<&str> {
        self.notes.as_ref()?.hint.as_deref()
    }

    /// Sets the hint. Fails if it is a known one that does not suit this dtype and shape.
    pub fn with_hint(self, hint: &str) -> Result<Self> {
        if hint == hint::FLOAT {
            return Err(Error::invalid("the hint \"float\" is how a file spells a `Value::Float`: use that"));
        }
        hint::check(hint, self.dtype(), self.shape())?;
        Ok(self.with_suitable_hint(Some(hint)))
    }

    #[inline(always)]
    pub(crate) fn with_suitable_hint(self, hint: Option<&str>) -> Self {
        Self { notes: Notes::of(hint, self.marks()), ..self }
    }

    /// Its tie and its attributes.
    #[inline]
    pub fn marks(&self) -> &Marks {
        self.notes.as_ref().map_or(Marks::NONE, |notes| &notes.marks)
    }

    /// Replaces the [`marks`](Self::marks).
    pub fn set_marks(&mut self, marks: Marks) {
        self.notes = Notes::of(self.hint(), &marks);
    }

    /// The same array with its data somewhere else.
    pub(crate) fn with_data(&self, data: Data) -> Self {
        let body = Body { dtype: self.dtype().clone(), shape: self.body.shape.clone(), data };
        Self { body: Arc::new(body), notes: self.notes.clone(), placement: self.placement, turns_later: 0 }
    }

    /// Where its bytes come from.
    #[inline]
    pub fn source(&self) -> &dyn Source {
        match &self.body.data {
            Data::Lazy(source) | Data::Snapshot(source) => &**source,
            _ => &*self.body,
        }
    }

    /// Like [`source`](Self::source), for a view that outlives this array.
    pub fn shared_source(&self) -> Arc<dyn Source> {
        match &self.body.data {
            Data::Lazy(source) | Data::Snapshot(source) => source.clone(),
            _ => self.body.clone(),
        }
    }

    /// Whether a [slice](Self::slice) of it reads only the tiles that it has a part of, as in a sharded step.
    pub fn is_tiled(&self) -> bool {
        self.source().is_tiled()
    }

    /// All the bytes, if they can be had with no copy.
    #[inline]
    pub(crate) fn in_memory(&self) -> Option<&[u8]> {
        if let Data::Memory(buffer) = &self.body.data {
            Some(buffer.bytes())
        } else {
            self.source().as_bytes()
        }
    }

    pub(crate) fn item_size(&self) -> usize {
        self.dtype().item_size_for(self.shape(), self.byte_len())
    }

    pub(crate) fn marked_like(self, other: &Array) -> Self {
        self.with_placement(other.placement()).with_suitable_hint(other.hint())
    }

    /// Whether nothing can change the data, or take it away.
    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self.body.data, Data::Memory(_) | Data::Snapshot(_))
    }

    pub(crate) fn awaited_turn(&self) -> Option<usize> {
        if let Data::Awaited { turn, .. } = self.body.data {
            Some(turn + self.turns_later as usize)
        } else {
            None
        }
    }

    /// This awaited array's like at a later turn, which takes no memory of its own.
    pub(crate) fn awaited_again(&self, turn: usize) -> Option<Self> {
        let Data::Awaited { turn: first, .. } = self.body.data else { return None };
        Some(Self { turns_later: turn.checked_sub(first)?.try_into().ok()?, ..self.clone() })
    }

    /// Equal for clones, and for no other array with data while this one lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.body).addr()
    }
}

impl Data {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Memory(buffer) => buffer.bytes().len(),
            Self::Lazy(source) | Self::Snapshot(source) => source.len(),
            Self::Resident(memory) => memory.byte_len(),
            Self::Awaited { len, .. } => *len,
        }
    }
}

/// For data that has no source of its own.
impl Source for Body {
    fn len(&self) -> usize {
        self.data.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match &self.data {
            Data::Memory(buffer) => Source::read_at(&buffer.bytes(), offset, out),
            Data::Resident(memory) => read_remote(&**memory, offset, out),
            _ => Err(Error::invalid("the array was needed before its turn")),
        }
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn access(&self) -> Access<'_> {
        if let Data::Resident(memory) = &self.data { Access::Remote(&**memory) } else { Access::Random }
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        if let Data::Memory(buffer) = &self.data { buffer.bytes().get(range) } else { None }
    }
}

impl<T: Element> From<Vec<T>> for Array {
    /// A 1-d array, with no copy.
    fn from(elements: Vec<T>) -> Self {
        Self::new(T::DTYPE, Shape::from_slice(&[elements.len()]), Data::Memory(T::into_buffer(elements)))
    }
}

/// Shows what the array is, and none of its data: `float32[2, 3] on device as torch`.
impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.shape())?;
        if self.placement == Placement::Device {
            f.write_str(" on device")?;
        }
        self.hint().map_or(Ok(()), |hint| write!(f, " as {}", Printable(hint)))
    }
}
