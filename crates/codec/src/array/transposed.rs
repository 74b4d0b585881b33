//! An array that is stored in Fortran order, or with its axes in any other, as a source of C-order bytes.

use std::ops::Range;
use std::sync::Mutex;

use super::{Array, ReadPlan, Source, byte_len, c_strides};
use crate::error::{Error, Result};
use crate::memory::{Buffer, HUGE_PAGE};
use crate::parallel::{in_order, lock};

/// How much is reordered ahead for a caller that reads in small pieces.
const BAND: usize = 16 << 20;
/// The elements of a tile, whose lines fit the nearest cache on both sides.
const TILE: usize = 1024;
const CACHE_LINE: usize = 64;

/// `stored` with its axes reversed. While it is being read, all of `stored` is in memory.
pub fn transposed(stored: Array) -> Result<Array> {
    let [mut shape, mut strides] = [stored.shape().to_vec(), c_strides(stored.shape())];
    shape.reverse();
    strides.reverse();
    reordered(stored, &shape, &strides)
}

/// The elements of `stored` that `strides` lead to, which the caller has checked are inside it.
pub(super) fn reordered(stored: Array, shape: &[usize], strides: &[usize]) -> Result<Array> {
    let item_size = stored.byte_len() / stored.len().max(1);
    let axes =
        shape.iter().zip(strides).zip(c_strides(shape)).map(|((&len, &from), to)| Axis { len, from, to });
    let axes = axes.filter(|axis| axis.len > 1 && item_size > 0).collect();
    let (dtype, len) = (stored.dtype().clone(), byte_len(shape, item_size)?);
    Array::from_source(dtype, shape, Transposed { stored, axes, item_size, len, held: Mutex::default() })
}

/// Its length, and its strides in elements where it is read and where it is written.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: usize,
    to: usize,
}

struct Transposed {
    stored: Array,
    /// Those longer than one, outermost first.
    axes: Vec<Axis>,
    item_size: usize,
    len: usize,
    /// Kept from one read to the next, until one reaches the end.
    held: Mutex<Option<Held>>,
}

#[derive(Default)]
struct Held {
    /// `None` if the array is in memory already.
    stored: Option<Buffer>,
    band: Vec<u8>,
    band_range: Range<usize>,
}

impl Source for Transposed {
    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let source = self.stored.source();
        // No lock is held during the work, since the threads that it waits for may come here too.
        let mut held = lock(&self.held).take().unwrap_or_default();
        if held.stored.is_none() && source.in_memory().is_none() {
            held.stored = Some(Buffer::read(source, 1)?);
        }
        let stored = held.stored.as_ref().map(Buffer::bytes).or(source.in_memory()).unwrap_or_default();
        let end = offset + out.len();
        if out.len() == self.len() {
            self.reorder(stored, 0, out)?;
        } else if !out.is_empty() {
            if offset < held.band_range.start || end > held.band_range.end {
                let band_end = end.max(offset + BAND).next_multiple_of(self.item_size).min(self.len());
                held.band_range = offset - offset % self.item_size..band_end;
                held.band.reserve_exact(held.band_range.len().saturating_sub(held.band.len()));
                held.band.resize(held.band_range.len(), 0);
                self.reorder(stored, held.band_range.start / self.item_size, &mut held.band)?;
            }
            out.copy_from_slice(&held.band[offset - held.band_range.start..][..out.len()]);
        }
        *lock(&self.held) = (end < self.len()).then_some(held);
        Ok(())
    }

    fn plan(&self, _: Range<usize>, plan: &mut ReadPlan) {
        self.stored.source().plan(0..self.stored.byte_len(), plan);
    }

    fn sequential_step(&self) -> Option<usize> {
        Some(self.len().max(1))
    }

    fn rearranges(&self) -> Option<&dyn Source> {
        Some(self.stored.source())
    }

    fn place_error(&self, error: Error) -> Error {
        self.stored.source().place_error(error)
    }
}

impl Transposed {
    /// Fills `out` with the elements from number `first` on.
    fn reorder(&self, stored: &[u8], first: usize, out: &mut [u8]) -> Result<()> {
        let Some(outer) = self.axes.first() else {
            out.copy_from_slice(stored);
            return Ok(());
        };
        // A job has enough rows to use the whole of each line that it reads.
        let rows = (HUGE_PAGE / (outer.to * self.item_size)).max(CACHE_LINE.div_ceil(self.item_size));
        let (job_len, bytes) = (rows.min(outer.len) * outer.to, out.len());
        let jobs = out.chunks_mut(job_len * self.item_size).enumerate();
        let work =
            |(job, out): (usize, &mut [u8])| self.gather(&self.axes, stored, first + job * job_len, out);
        in_order(bytes, jobs, work, Ok)
    }

    /// Copies the end of a row, whole rows, and the start of a row.
    fn gather(&self, axes: &[Axis], stored: &[u8], first: usize, out: &mut [u8]) {
        let ([outer, inner @ ..], size) = (axes, self.item_size) else { return };
        let row = |index: usize| &stored[index * outer.from * size..];
        let head_len = (first.next_multiple_of(outer.to) - first) * size;
        let (head, rest) = out.split_at_mut(head_len.min(out.len()));
        let (first_whole, whole) = (first.div_ceil(outer.to), rest.len() / size / outer.to);
        let (rows, tail) = rest.split_at_mut(whole * outer.to * size);
        if !head.is_empty() {
            self.gather(inner, row(first / outer.to), first % outer.to, head);
        }
        if !rows.is_empty() {
            let mut block = axes.to_vec();
            block[0].len = whole;
            copy_block(&mut block, size, row(first_whole), rows);
        }
        if !tail.is_empty() {
            self.gather(inner, row(first_whole + whole), 0, tail);
        }
    }
}

/// Halves the block until it is a tile, along the axis that is the least contiguous on both sides.
fn copy_block(axes: &mut [Axis], size: usize, from: &[u8], to: &mut [u8]) {
    let is_tile = axes.iter().map(|axis| axis.len).product::<usize>() <= TILE;
    let spread = |axis: &Axis| (axis.len - 1) * axis.from.clamp(1, axis.to);
    let Some(widest) = (0..axes.len()).max_by_key(|&index| spread(&axes[index])).filter(|_| !is_tile) else {
        return match size {
            1 => copy_tile::<1>(axes, size, from, to),
            2 => copy_tile::<2>(axes, size, from, to),
            4 => copy_tile::<4>(axes, size, from, to),
            8 => copy_tile::<8>(axes, size, from, to),
            16 => copy_tile::<16>(axes, size, from, to),
            _ => copy_tile::<0>(axes, size, from, to),
        };
    };
    let axis = axes[widest];
    let half = axis.len / 2;
    axes[widest].len = half;
    copy_block(axes, size, from, to);
    axes[widest].len = axis.len - half;
    copy_block(axes, size, &from[half * axis.from * size..], &mut to[half * axis.to * size..]);
    axes[widest].len = axis.len;
}

/// `KNOWN` is `size`, for the compiler to see, or else 0.
fn copy_tile<const KNOWN: usize>(axes: &[Axis], size: usize, from: &[u8], to: &mut [u8]) {
    let size = if KNOWN == 0 { size } else { KNOWN };
    match axes {
        [] => {}
        [last] => {
            for (index, item) in to[..last.len * size].chunks_exact_mut(size).enumerate() {
                item.copy_from_slice(&from[index * last.from * size..][..size]);
            }
        }
        [outer, inner @ ..] => (0..outer.len).for_each(|index| {
            copy_tile::<KNOWN>(
                inner,
                size,
                &from[index * outer.from * size..],
                &mut to[index * outer.to * size..],
            );
        }),
    }
}
