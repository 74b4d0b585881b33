//! Slices and other views of an array that is still unread.

use std::ops::Range;
use std::sync::Arc;

use treepack_core::layout::Layout;
use treepack_core::shape::byte_len;
use treepack_core::source::Source;
use treepack_core::{DType, Error, Result, view};

use crate::tree::Array;

impl Array {
    /// The elements in these ranges of the first axes, as an array that is read when it is asked for.
    ///
    /// What is read is checked. For an array of a sharded step, that is only the tiles that the slice has a
    /// part of. Any other array that has a checksum is read from end to end, but is not kept: reading a slice
    /// of a file takes at most 64 MiB more than the slice.
    ///
    /// Fails if a range is not inside its axis.
    pub fn slice(&self, ranges: &[Range<usize>]) -> Result<Array> {
        let (shape, source) = (self.shape(), self.source());
        if ranges.len() > shape.len()
            || ranges.iter().zip(shape).any(|(range, &len)| range.start > range.end || range.end > len)
        {
            return Err(
                source.place_error(Error::mismatch(format_args!("{ranges:?} is not inside {self:?}")))
            );
        }
        let window: Vec<_> =
            ranges.iter().cloned().chain(shape[ranges.len()..].iter().map(|&len| 0..len)).collect();
        let lens = Vec::from_iter(window.iter().map(Range::len));
        let is_empty = byte_len(&lens, self.item_size())? == 0;
        // Even a slice of all of a transposed array is worth making: reading it needs no second copy.
        if lens == shape && (is_empty || source.slice(shape, &window).is_none()) {
            return Ok(self.clone());
        }
        let slice = match is_empty {
            true => Array::from_bytes(self.dtype().clone(), &lens, Vec::new()),
            false => Array::from_source(
                self.dtype().clone(),
                &lens,
                view::slice(self.shared_source(), shape, self.item_size(), &window),
            ),
        };
        Ok(slice?.marked_like(self))
    }
}

/// Which elements of a storage a view has.
#[derive(Debug)]
pub struct View<'a> {
    /// Of the view, whatever the storage's is.
    pub dtype: DType,
    /// The bytes of one element.
    pub item_size: usize,
    /// The number of the first element.
    pub start: usize,
    /// The length of each axis.
    pub shape: &'a [usize],
    /// In elements.
    pub strides: &'a [usize],
}

impl View<'_> {
    /// The view of the bytes of `storage`, unread. Fails if it reaches outside them.
    ///
    /// The storage's checksum is left for the caller to check.
    pub fn of(self, storage: &Array) -> Result<Array> {
        let layout = Layout::new(self.shape, self.strides, self.start, self.item_size, storage.byte_len())?;
        if layout.byte_len() == 0 {
            return Array::from_bytes(self.dtype, self.shape, Vec::new());
        }
        Array::from_source(self.dtype, self.shape, view::strided(storage.shared_source(), layout))
    }
}

/// All of a source as an unread 1-d array of bytes.
pub fn byte_array(source: impl Source + 'static) -> Result<Array> {
    Array::from_source(DType::UINT8, &[source.len()], Arc::new(source))
}

/// `stored` with its axes reversed. While it is being read, all of `stored` is in memory.
pub fn transposed(stored: Array) -> Result<Array> {
    let source = view::transposed(stored.shared_source(), stored.shape(), stored.item_size())?;
    Array::from_source(stored.dtype().clone(), &Vec::from_iter(stored.shape().iter().rev().copied()), source)
}

/// The given bytes of each array, end to end. Their checksums are left for the caller to check.
pub fn joined(dtype: DType, shape: &[usize], ranges: Vec<(Array, Range<usize>)>) -> Result<Array> {
    let ranges = ranges.into_iter().map(|(array, range)| (array.shared_source(), range));
    Array::from_source(dtype, shape, view::joined(ranges.collect()))
}
