//! Reading an array as bytes or as Rust elements. Nothing here casts.

use std::borrow::Cow;

use treepack_core::memory::Buffer;
use treepack_core::source::verify_all;
use treepack_core::{DType, Error, Result};

use super::array::{Array, Data};
use super::element::{Element, to_native};

impl Array {
    /// The data exactly as stored, borrowed if it is in memory.
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        match self.in_memory() {
            Some(bytes) => Ok(Cow::Borrowed(bytes)),
            None => Ok(Cow::Owned(Buffer::read(self.source(), 1)?.into_vec())),
        }
    }

    /// The [`bytes`](Self::bytes), with no copy for a one-byte dtype unless a clone shares them.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        Ok(self.take_buffer()?.into_vec())
    }

    /// The bytes, aligned for their elements, with no copy unless a clone shares them.
    pub fn into_memory(mut self) -> Result<Box<dyn AsMut<[u8]> + Send + Sync>> {
        Ok(Box::new(self.take_buffer()?))
    }

    /// The elements in C order, borrowed if they are in memory in the form that Rust needs.
    ///
    /// `T` must be the array's dtype. Big-endian data is converted, and any bool byte but 0 is `true`.
    pub fn elements<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        self.check_element::<T>()?;
        self.view().map_or_else(|| self.to_vec().map(Cow::Owned), |elements| Ok(Cow::Borrowed(elements)))
    }

    /// The [`elements`](Self::elements) where they are, in memory or in a mapped file. Fails if that would
    /// take a copy.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_element::<T>()?;
        self.view().ok_or_else(|| {
            // A mapped array that fails its checksum is not lent.
            if let Some(Err(damage)) = self.has_checksum().then(|| verify_all(&[self.source()])) {
                return damage;
            }
            let cause = match self.in_memory() {
                None => "they are neither in host memory nor mapped as they are",
                Some(_) if self.dtype().is_big_endian() => "they are big-endian",
                Some(_) if T::DTYPE == DType::BOOL => "some are neither 0 nor 1",
                Some(_) => "they are not aligned",
            };
            self.misfit(format_args!("the elements cannot be viewed with no copy: {cause}"))
        })
    }

    fn view<T: Element>(&self) -> Option<&[T]> {
        let bytes = self.in_memory().filter(|_| !self.dtype().is_big_endian())?;
        if bytes.is_empty() { Some(&[]) } else { T::view_plain(bytes) }
    }

    /// A copy of the [`elements`](Self::elements).
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_element::<T>()?;
        Ok(self.typed(self.to_buffer()?))
    }

    /// The [`elements`](Self::elements), with no copy unless a clone shares them.
    #[inline(always)]
    pub fn into_vec<T: Element>(mut self) -> Result<Vec<T>> {
        self.check_element::<T>()?;
        let buffer = self.take_buffer()?;
        Ok(self.typed(buffer))
    }

    /// The one element of a 0-d array.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        self.check_rank(0)?;
        Ok(self.elements()?[0])
    }

    fn to_buffer(&self) -> Result<Buffer> {
        Buffer::read(self.source(), self.dtype().word_size())
    }

    /// The data, with no copy if it is in memory and no clone shares it.
    #[inline]
    fn take_buffer(&mut self) -> Result<Buffer> {
        match std::sync::Arc::get_mut(&mut self.body).map(|body| &mut body.data) {
            Some(Data::Memory(buffer)) => Ok(std::mem::replace(buffer, Buffer::Align1(Vec::new()))),
            _ => self.to_buffer(),
        }
    }

    #[inline(always)]
    fn typed<T: Element>(&self, mut buffer: Buffer) -> Vec<T> {
        to_native(self.dtype(), buffer.bytes_mut());
        T::from_buffer(buffer)
    }

    /// Fails unless the elements can be read as `T`. It reads none of them.
    #[inline]
    pub fn check_element<T: Element>(&self) -> Result<()> {
        if self.dtype().is_any_order_of(&T::DTYPE) {
            return Ok(());
        }
        let (found, advice) = (self.dtype(), self.dtype().advice_if_erased(&T::DTYPE));
        Err(self.misfit(format_args!("expected dtype {}, found {found}{advice}", T::DTYPE)))
    }

    /// Fails unless the array has this many dimensions.
    #[inline]
    pub fn check_rank(&self, rank: usize) -> Result<()> {
        if self.shape().len() == rank {
            return Ok(());
        }
        let (found, shape) = (self.shape().len(), self.shape());
        Err(self.misfit(format_args!("expected a {rank}-d array, found a {found}-d one of shape {shape:?}")))
    }

    fn misfit(&self, message: std::fmt::Arguments<'_>) -> Error {
        self.source().place_error(Error::mismatch(message))
    }
}
