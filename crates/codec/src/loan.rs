//! Lending an array or a tree to a serializer, for the length of one call.
//!
//! serde's data model has no arrays. Our types ask for a newtype struct named [`TOKEN`]: our own serializer and
//! deserializer then pass the node itself on the side, and any other gets the tagged node.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::ptr::NonNull;

use treepack_core::layout::Layout;
use treepack_core::memory::Buffer;
use treepack_core::remote::Remote;
use treepack_core::shape::{Shape, byte_len, check_layout};
use treepack_core::source::{Integrity, Source};
use treepack_core::{DType, Error, Result};

use crate::tree::{Array, Data, Placement, Value};

pub(crate) const TOKEN: &str = "$treepack::Node";

const NO_BYTES: &[u8] = &[];

/// An array whose data belongs to someone else. Serialize it to save the data from where it is.
///
/// Each constructor fails if the dtype and the shape do not describe the data. [`ext`](crate::ext) has an example.
pub struct ArrayRef<'a> {
    dtype: DType,
    shape: &'a [usize],
    hint: Option<&'a str>,
    placement: Placement,
    len: usize,
    data: Lent<'a>,
}

/// Fetches the bytes and shows them to its argument.
type Fetch<'a> = dyn Fn(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> + 'a;

enum Lent<'a> {
    Bytes(&'a [u8]),
    Strided(Box<Strided<'a>>),
    Source(&'a dyn Source),
    Remote(&'a dyn Remote),
    Lazy(Box<Fetch<'a>>),
}

impl<'a> ArrayRef<'a> {
    /// The raw bytes, in C order, of an array of any dtype.
    #[inline]
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        check_layout(&dtype, shape, bytes.len())?;
        Ok(Self::of_bytes(dtype, shape, bytes))
    }

    /// Elements that are in any order, or have gaps between them. The strides count elements, so the dtype must be
    /// one whose size is known.
    ///
    /// ```
    /// # use treepack_codec as treepack;
    /// let by_columns = treepack::ext::ArrayRef::strided(treepack::DType::UINT8, &[2, 3], &[1, 2], &[1, 4, 2, 5, 3, 6])?;
    /// assert_eq!(treepack::to_value(&by_columns)?.into_array()?.to_vec::<u8>()?, [1, 2, 3, 4, 5, 6]);
    /// # Ok::<(), treepack::Error>(())
    /// ```
    pub fn strided(dtype: DType, shape: &'a [usize], strides: &[usize], bytes: &'a [u8]) -> Result<Self> {
        let layout = Layout::new(shape, strides, 0, known_size(&dtype)?, bytes.len())?;
        let len = layout.byte_len();
        check_layout(&dtype, shape, len)?;
        Ok(Self::of(dtype, shape, len, Lent::Strided(Box::new(Strided { bytes, layout }))))
    }

    /// An array whose bytes, in C order, cost something to get, as a copy from a device does.
    ///
    /// A save runs `Serialize` more than once, but calls `fetch` once, and drops the bytes before it asks for the next
    /// array's. The exception is a safetensors file that is compressed or streamed: its checksums come first, so each
    /// array is fetched twice. The save fails if `fetch` does, or gives another number of bytes.
    ///
    /// ```
    /// # use treepack_codec as treepack;
    /// let calls = std::cell::Cell::new(0);
    /// let array = treepack::ext::ArrayRef::lazy(treepack::DType::UINT8, &[3], || {
    ///     calls.set(calls.get() + 1);
    ///     Ok(vec![1, 2, 3])
    /// })?;
    /// let text = treepack::to_vec(&array)?;
    /// assert_eq!((treepack::from_slice::<Vec<u8>>(&text)?, calls.get()), (vec![1, 2, 3], 1));
    /// # Ok::<(), treepack::Error>(())
    /// ```
    pub fn lazy<B: AsRef<[u8]>>(
        dtype: DType,
        shape: &'a [usize],
        fetch: impl Fn() -> Result<B> + 'a,
    ) -> Result<Self> {
        let len = byte_len(shape, known_size(&dtype)?)?;
        check_layout(&dtype, shape, len)?;
        Ok(Self::of(dtype, shape, len, Lent::Lazy(Box::new(move |show| show(fetch()?.as_ref())))))
    }

    /// Memory on a device, in C order. It is saved as a device array.
    pub fn remote(dtype: DType, shape: &'a [usize], memory: &'a dyn Remote) -> Result<Self> {
        check_layout(&dtype, shape, memory.byte_len())?;
        Ok(Self::of(dtype, shape, memory.byte_len(), Lent::Remote(memory)).with_placement(Placement::Device))
    }

    /// Marks the array as living on the host or on a device.
    #[must_use]
    pub fn with_placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    #[inline(always)]
    fn of(dtype: DType, shape: &'a [usize], len: usize, data: Lent<'a>) -> Self {
        Self { dtype, shape, hint: None, placement: Placement::Host, len, data }
    }

    /// The caller knows that the dtype and the shape describe the bytes.
    #[inline(always)]
    pub(crate) fn of_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Self {
        Self::of(dtype, shape, bytes.len(), Lent::Bytes(bytes))
    }

    /// The caller knows that the dtype and the shape describe the source.
    #[inline(always)]
    pub(crate) fn of_source(dtype: DType, shape: &'a [usize], source: &'a dyn Source) -> Self {
        Self::of(dtype, shape, source.len(), Lent::Source(source))
    }

    pub(crate) fn with_hint(self, hint: &'a str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        self.len
    }

    pub(crate) fn layout(&self) -> (DType, Shape) {
        (self.dtype.clone(), Shape::from_slice(self.shape))
    }

    /// Whether [`with_data`](Self::with_data) would give `array`, its data aside.
    #[inline]
    pub(crate) fn is_like(&self, array: &Array) -> bool {
        (&self.dtype, self.shape, self.len) == (array.dtype(), array.shape(), array.byte_len())
            && (self.placement, self.hint) == (array.placement(), array.hint())
            && array.marks().is_empty()
    }

    /// Whether it can be copied without waiting for a device or calling `fetch`.
    #[inline]
    pub(crate) fn is_cheap(&self) -> bool {
        self.len == 0 || !matches!(self.data, Lent::Remote(_) | Lent::Lazy(_))
    }

    #[inline(always)]
    pub(crate) fn with_source<R>(&self, read: impl FnOnce(&dyn Source) -> Result<R>) -> Result<R> {
        let source: &dyn Source = match &self.data {
            Lent::Bytes(bytes) => bytes,
            Lent::Strided(strided) => &**strided,
            Lent::Source(source) => *source,
            Lent::Remote(remote) => remote,
            Lent::Lazy(_) if self.len == 0 => &NO_BYTES,
            Lent::Lazy(fetch) => return self.with_fetched(fetch, read),
        };
        read(source)
    }

    fn with_fetched<R>(&self, fetch: &Fetch<'_>, read: impl FnOnce(&dyn Source) -> Result<R>) -> Result<R> {
        let (mut read, mut result) = (Some(read), None);
        fetch(&mut |bytes| {
            check_layout(&self.dtype, self.shape, bytes.len())?;
            read.take().map(|read| read(&bytes)).transpose().map(|done| result = done)
        })?;
        result.ok_or_else(|| Error::invalid("the array was not fetched"))
    }

    #[inline(always)]
    pub(crate) fn with_data(&self, data: Data) -> Array {
        Array::new(self.dtype.clone(), Shape::from_slice(self.shape), data)
            .with_placement(self.placement)
            .with_suitable_hint(self.hint)
    }

    #[inline]
    pub(crate) fn to_array(&self) -> Result<Array> {
        let buffer = self.with_source(|source| Buffer::read(source, self.dtype.word_size()))?;
        Ok(self.with_data(Data::Memory(buffer)))
    }
}

/// Only bytes in C order, with no gaps or repeats, tell the size of an unknown dtype.
fn known_size(dtype: &DType) -> Result<usize> {
    let unknown = || Error::invalid(format_args!("the size of {dtype} is not known; use `ArrayRef::new`"));
    dtype.item_size().ok_or_else(unknown)
}

impl fmt::Debug for ArrayRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

struct Strided<'a> {
    bytes: &'a [u8],
    layout: Layout,
}

impl Source for Strided<'_> {
    fn len(&self) -> usize {
        self.layout.byte_len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.layout.read(self.bytes, 0, offset, out);
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }
}

/// What one of our types lends to our serializer.
#[derive(Clone, Copy)]
pub(crate) enum Loan<'a> {
    Value(&'a Value),
    Array(&'a Array),
    Borrowed(&'a ArrayRef<'a>),
    /// For the registry's handler, with its type's name.
    Handled(&'a dyn Any, &'static str),
}

thread_local! {
    static OFFERED: Cell<Option<NonNull<Loan<'static>>>> = const { Cell::new(None) };
}

/// Makes `loan` available to one [`accept`] on this thread while `f` runs.
#[inline]
pub(crate) fn offer<R>(loan: &Loan<'_>, f: impl FnOnce() -> R) -> R {
    struct Withdraw;
    impl Drop for Withdraw {
        #[inline]
        fn drop(&mut self) {
            OFFERED.set(None);
        }
    }
    let _withdraw = Withdraw;
    OFFERED.set(Some(NonNull::from(loan).cast()));
    f()
}

/// Takes the loan on offer, if there is one, for the length of `f`.
#[inline]
#[allow(unsafe_code)]
pub(crate) fn accept<R>(f: impl FnOnce(Option<&Loan<'_>>) -> R) -> R {
    // SAFETY: `offer` clears the slot on every way out, so a pointer in it means that we run inside
    // that call, whose borrow outlives ours. `f` must take any lifetime, so it cannot keep the loan.
    f(OFFERED.take().map(|loan| unsafe { loan.as_ref() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_is_accepted_once_and_only_while_offered() {
        let on_offer = || accept(|loan| loan.is_some());
        let loan = Loan::Value(&Value::Null);
        assert_eq!(offer(&loan, || [on_offer(), on_offer()]), [true, false]);
        offer(&loan, || ());
        assert!(!on_offer());
    }
}
