//! Ranges along the first axis.

use std::ops::{Bound, Range, RangeBounds};

use treepack_codec::internal::{Source, joined};
use treepack_codec::{Array, Error, Result};

/// Up to this distance between the wanted runs, reading through the gaps beats a read for each.
const NEAR: usize = 4 << 10;
const BLOCK: usize = 256 << 10;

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
    let (mut shape, item_size) = (stored.shape().to_vec(), stored.dtype().item_size().unwrap_or_default());
    let stride = shape.pop().unwrap_or_default() * item_size;
    let (start, run) = (range.start * item_size, range.len() * item_size);
    let len = shape.iter().product::<usize>() * run;
    shape.push(range.len());
    Array::from_source(
        stored.dtype().clone(),
        &shape,
        Runs { stored: stored.clone(), start, run, stride, len },
    )
}

/// `run` bytes out of every `stride`, from `start` on.
struct Runs {
    stored: Array,
    start: usize,
    run: usize,
    stride: usize,
    len: usize,
}

impl Source for Runs {
    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        let source = self.stored.source();
        let (mut block, mut block_start) = (Vec::new(), 0);
        while !out.is_empty() {
            let from = self.start + offset / self.run * self.stride + offset % self.run;
            let len = out.len().min(self.run - offset % self.run);
            let part = out.split_off_mut(..len).unwrap_or_default();
            offset += len;
            if self.stride > NEAR {
                source.read_at(from, part)?;
                continue;
            }
            if from + len > block_start + block.len() {
                block.resize(BLOCK.min(source.len() - from), 0);
                block_start = from;
                source.read_at(from, &mut block)?;
            }
            part.copy_from_slice(&block[from - block_start..][..len]);
        }
        Ok(())
    }

    fn place_error(&self, error: Error) -> Error {
        self.stored.source().place_error(error)
    }
}
