//! Arrays: a dtype, a shape, a placement, a hint, and a source of bytes.

mod cast;
mod element;
mod grid;
pub(crate) mod hint;
mod joined;
mod load;
mod plan;
mod resident;
mod scan;
mod shape;
mod shared;
mod sliced;
mod source;
mod stats;
mod streamed;
mod strided;
mod swept;
mod tiled;
mod tiling;
mod transposed;
mod typed;

use std::fmt;
use std::sync::Arc;

use compact_str::CompactString;

pub use self::element::Element;
pub(crate) use self::element::to_native;
pub use self::joined::joined;
pub(crate) use self::load::{Part, fill, fill_parts, load_all};
pub use self::plan::ReadPlan;
pub use self::scan::crc_of;
pub(crate) use self::scan::{read_in_order, scan, verify_all};
pub(crate) use self::shape::{Shape, ShapeText, check_length, element_count};
pub use self::shape::{byte_len, check_layout};
pub use self::shared::Shared;
pub use self::sliced::Strided;
pub(crate) use self::source::{Piece, RunningChecksum, jobs, shareable, with_bytes};
pub use self::source::{Source, check_crc};
pub use self::stats::Stats;
pub use self::streamed::read_streamed;
pub use self::strided::{View, c_strides};
pub use self::tiling::{Tile, Tiles};
pub use self::transposed::transposed;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::remote::{self, Remote, Resident};
use crate::value::Marks;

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
#[derive(Clone)]
pub struct Array {
    body: Arc<Body>,
    notes: Option<Arc<Notes>>,
    placement: Placement,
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

struct Body {
    dtype: DType,
    shape: Shape,
    data: Data,
}

pub(crate) enum Data {
    Memory(Buffer),
    Lazy(Box<dyn Source>),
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

    /// An array that is read from `source` each time it is asked for.
    #[doc(hidden)]
    pub fn from_source(dtype: DType, shape: &[usize], source: impl Source + 'static) -> Result<Self> {
        Self::checked(dtype, shape, Data::Lazy(Box::new(source)))
    }

    /// The caller has checked that the dtype and the shape describe the data.
    #[inline(always)]
    pub(crate) fn new(dtype: DType, shape: Shape, data: Data) -> Self {
        Self { body: Arc::new(Body { dtype, shape, data }), notes: None, placement: Placement::Host }
    }

    fn checked(dtype: DType, shape: &[usize], data: Data) -> Result<Self> {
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
        match self.source().tiles() {
            Some(tiles) => tiles.sources().all(Source::has_checksum),
            None => self.source().rearranges().unwrap_or(self.source()).has_checksum(),
        }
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

    #[doc(hidden)]
    #[inline]
    pub fn marks(&self) -> &Marks {
        self.notes.as_ref().map_or(Marks::NONE, |notes| &notes.marks)
    }

    #[doc(hidden)]
    pub fn set_marks(&mut self, marks: Marks) {
        self.notes = Notes::of(self.hint(), &marks);
    }

    /// The same array with its data somewhere else.
    pub(crate) fn with_data(&self, data: Data) -> Self {
        let body = Body { dtype: self.dtype().clone(), shape: self.body.shape.clone(), data };
        Self { body: Arc::new(body), notes: self.notes.clone(), placement: self.placement }
    }

    #[doc(hidden)]
    #[inline]
    pub fn source(&self) -> &dyn Source {
        match &self.body.data {
            Data::Lazy(source) => &**source,
            data => data,
        }
    }

    /// Whether nothing can change the data, or take it away.
    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self.body.data, Data::Memory(_)) || self.source().is_snapshot()
    }

    pub(crate) fn awaited_turn(&self) -> Option<usize> {
        if let Data::Awaited { turn, .. } = self.body.data { Some(turn) } else { None }
    }

    /// Equal for clones, and for no other array while this one lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.body).addr()
    }
}

impl Source for Data {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Memory(buffer) => buffer.bytes().len(),
            Self::Lazy(source) => source.len(),
            Self::Resident(memory) => memory.byte_len(),
            Self::Awaited { len, .. } => *len,
        }
    }

    #[inline]
    fn in_memory(&self) -> Option<&[u8]> {
        if let Self::Memory(buffer) = self { Some(buffer.bytes()) } else { None }
    }

    fn remote(&self) -> Option<&dyn Remote> {
        if let Self::Resident(memory) = self { Some(&**memory) } else { None }
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory(buffer) => Source::read_at(&buffer.bytes(), offset, out),
            Self::Lazy(source) => source.read_at(offset, out),
            Self::Resident(memory) => remote::read(&**memory, offset, out),
            Self::Awaited { .. } => Err(Error::invalid("the array was needed before its turn")),
        }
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
        write!(f, "{}{}", self.dtype(), ShapeText(self.shape()))?;
        if self.placement == Placement::Device {
            f.write_str(" on device")?;
        }
        self.hint().map_or(Ok(()), |hint| write!(f, " as {}", crate::path::Printable(hint)))
    }
}
