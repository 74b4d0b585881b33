//! Ranges along the first axis.

use std::ops::{Bound, Range, RangeBounds};

use treepack_codec::format::{View, joined};
use treepack_codec::{Array, Result};
use treepack_core::shape::c_strides;

/// With an open end at `len`.
pub(crate) fn to_range(rows: &impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match rows.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match rows.end_bound() {
        Bound::Included(&last) => start..last.saturating_add(1),
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..len,
    }
}

/// Rows of arrays that have the same dtype and row shape, end to end and unread. There is at least one.
pub(crate) fn join_rows(ranges: &[(&Array, Range<usize>)]) -> Result<Array> {
    let first = ranges[0].0;
    let mut shape = first.shape().to_vec();
    shape[0] = ranges.iter().map(|(_, rows)| rows.len()).sum();
    let bytes = |(array, rows): &(&Array, Range<usize>)| {
        let row_len = array.byte_len() / array.shape()[0].max(1);
        (Array::clone(array), rows.start * row_len..rows.end * row_len)
    };
    joined(first.dtype().clone(), &shape, ranges.iter().map(bytes).collect())
}

/// A range along the last axis, unread: the rows of an array in Fortran order.
pub(crate) fn last_axis_range(stored: &Array, range: Range<usize>) -> Result<Array> {
    let (dtype, mut shape) = (stored.dtype().clone(), stored.shape().to_vec());
    shape.pop();
    shape.push(range.len());
    let (item_size, strides) = (dtype.item_size().unwrap_or_default(), &c_strides(stored.shape()));
    View { dtype, item_size, start: range.start, shape: &shape, strides }.of(stored)
}
