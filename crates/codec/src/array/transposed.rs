//! An array that is stored in Fortran order, or with its axes in any other, as a source of C-order bytes.

use std::ops::Range;
use std::sync::Mutex;

use super::shared::Word;
use super::{Array, ReadPlan, Shared, Source, Strided, byte_len, c_strides};
use crate::error::{Error, Result};
use crate::memory::{Buffer, HUGE_PAGE};
use crate::parallel::{in_order, lock};

/// How much is reordered ahead for a caller that reads in small pieces, and how much a slab has.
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
    array_of(stored, shape, strides, false)
}

/// The same for a slice, whose `stored` checks itself. It is slower, but one read of it all holds no second copy.
pub(super) fn reordered_in_slabs(stored: Array, shape: &[usize], strides: &[usize]) -> Result<Array> {
    array_of(stored, shape, strides, true)
}

fn array_of(stored: Array, shape: &[usize], strides: &[usize], is_slice: bool) -> Result<Array> {
    let item_size = stored.byte_len() / stored.len().max(1);
    let axes =
        shape.iter().zip(strides).zip(c_strides(shape)).map(|((&len, &from), to)| Axis { len, from, to });
    let axes = axes.filter(|axis| axis.len > 1 && item_size > 0).collect();
    let (dtype, len) = (stored.dtype().clone(), byte_len(shape, item_size)?);
    let layout = Strided { storage: stored, start: 0, shape: shape.to_vec(), strides: strides.to_vec() };
    Array::from_source(
        dtype,
        shape,
        Transposed { layout, axes, item_size, len, is_slice, held: Mutex::default() },
    )
}

/// Its length, and its strides in elements where it is read and where it is written.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: usize,
    to: usize,
}

struct Transposed {
    layout: Strided,
    /// Those longer than one, outermost first.
    axes: Vec<Axis>,
    item_size: usize,
    len: usize,
    is_slice: bool,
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
        let source = self.stored();
        let is_at_hand = source.in_memory().is_some() || source.shared().is_some();
        if self.is_slice && !is_at_hand && out.len() == self.len && source.len() > BAND {
            return self.read_in_slabs(out);
        }
        // No lock is held during the work, since the threads that it waits for may come here too.
        let mut held = lock(&self.held).take().unwrap_or_default();
        if held.stored.is_none() && !is_at_hand {
            held.stored = Some(Buffer::read(source, 1)?);
        }
        let reorder = |first: usize, out: &mut [u8]| match source.shared() {
            Some(Shared::U8(words)) => self.reorder(words, first, out),
            Some(Shared::U16(words)) => self.reorder(words, first, out),
            Some(Shared::U32(words)) => self.reorder(words, first, out),
            Some(Shared::Usize(words)) => self.reorder(words, first, out),
            None => {
                let bytes = held.stored.as_ref().map(Buffer::bytes).or(source.in_memory());
                self.reorder(bytes.unwrap_or_default(), first, out)
            }
        };
        let end = offset + out.len();
        if out.len() == self.len() {
            reorder(0, out)?;
        } else if !out.is_empty() {
            if offset < held.band_range.start || end > held.band_range.end {
                let band_end = end.max(offset + BAND).next_multiple_of(self.item_size).min(self.len());
                held.band_range = offset - offset % self.item_size..band_end;
                held.band.reserve_exact(held.band_range.len().saturating_sub(held.band.len()));
                held.band.resize(held.band_range.len(), 0);
                reorder(held.band_range.start / self.item_size, &mut held.band)?;
            }
            out.copy_from_slice(&held.band[offset - held.band_range.start..][..out.len()]);
        }
        *lock(&self.held) = (end < self.len()).then_some(held);
        Ok(())
    }

    fn plan(&self, _: Range<usize>, plan: &mut ReadPlan) {
        self.stored().plan(0..self.stored().len(), plan);
    }

    fn sequential_step(&self) -> Option<usize> {
        Some(self.len().max(1))
    }

    fn rearranges(&self) -> Option<&dyn Source> {
        self.stored().rearranges().or(Some(self.stored()))
    }

    fn strided(&self) -> Option<Strided> {
        Some(self.layout.clone())
    }

    fn is_slice(&self) -> bool {
        self.is_slice
    }

    fn place_error(&self, error: Error) -> Error {
        self.stored().place_error(error)
    }
}

impl Transposed {
    fn stored(&self) -> &dyn Source {
        self.layout.storage.source()
    }

    /// Reads what is stored a slab at a time, in order, and puts each slab's elements in their places.
    fn read_in_slabs(&self, out: &mut [u8]) -> Result<()> {
        let (size, total) = (self.item_size, self.stored().len() / self.item_size);
        let most = (BAND / size).max(1);
        // A slab is a range of the outermost stored axis that allows it, and all of the axes inside that.
        let fitting = self.axes.iter().filter(|axis| (1..=most).contains(&axis.from));
        let cut = fitting.max_by_key(|axis| axis.from).copied().unwrap_or(Axis { len: 1, from: 1, to: 1 });
        let (mut slab, mut first) = (Buffer::zeroed(most * size, 1)?, 0);
        while first < total {
            let count = (most / cut.from).min(cut.len - first / cut.from % cut.len);
            let slab = &mut slab.bytes_mut()[..count * cut.from * size];
            self.stored().read_at(first * size, slab)?;
            let (mut block, mut start) = (self.axes.clone(), 0);
            for axis in block.iter_mut().filter(|axis| axis.from >= cut.from) {
                start += first / axis.from % axis.len * axis.to;
                axis.len = if axis.from == cut.from { count } else { 1 };
            }
            scatter(block, size, slab, &mut out[start * size..])?;
            first += count * cut.from;
        }
        Ok(())
    }

    /// Fills `out` with the elements from number `first` on.
    fn reorder<W: Word>(&self, stored: &[W], first: usize, out: &mut [u8]) -> Result<()> {
        let Some(outer) = self.axes.first() else {
            W::copy(stored, out);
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
    fn gather<W: Word>(&self, axes: &[Axis], stored: &[W], first: usize, out: &mut [u8]) {
        let ([outer, inner @ ..], size) = (axes, self.item_size) else { return };
        let row = |index: usize| &stored[index * outer.from * (size / size_of::<W>())..];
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

/// Copies a block on all threads, each of which has some of its rows.
fn scatter(block: Vec<Axis>, size: usize, from: &[u8], to: &mut [u8]) -> Result<()> {
    let Some(&outer) = block.first() else {
        to.copy_from_slice(from);
        return Ok(());
    };
    let rows = (outer.len / 64).max(CACHE_LINE.div_ceil(size));
    let work = |(first, to): (usize, &mut [u8])| {
        let mut part = block.clone();
        part[0].len = rows.min(outer.len - first);
        copy_block(&mut part, size, &from[first * outer.from * size..], to);
    };
    in_order(from.len(), (0..outer.len).step_by(rows).zip(to.chunks_mut(rows * outer.to * size)), work, Ok)
}

/// Halves the block until it is a tile, along the axis that is the least contiguous on both sides.
fn copy_block<W: Word>(axes: &mut [Axis], size: usize, from: &[W], to: &mut [u8]) {
    let is_tile = axes.iter().map(|axis| axis.len).product::<usize>() <= TILE;
    let spread = |axis: &Axis| (axis.len - 1) * axis.from.clamp(1, axis.to);
    let Some(widest) = (0..axes.len()).max_by_key(|&index| spread(&axes[index])).filter(|_| !is_tile) else {
        return match size {
            1 => copy_tile::<W, 1>(axes, size, from, to),
            2 => copy_tile::<W, 2>(axes, size, from, to),
            4 => copy_tile::<W, 4>(axes, size, from, to),
            8 => copy_tile::<W, 8>(axes, size, from, to),
            16 => copy_tile::<W, 16>(axes, size, from, to),
            _ => copy_tile::<W, 0>(axes, size, from, to),
        };
    };
    let axis = axes[widest];
    let half = axis.len / 2;
    axes[widest].len = half;
    copy_block(axes, size, from, to);
    axes[widest].len = axis.len - half;
    copy_block(
        axes,
        size,
        &from[half * axis.from * (size / size_of::<W>())..],
        &mut to[half * axis.to * size..],
    );
    axes[widest].len = axis.len;
}

/// `KNOWN` is `size`, for the compiler to see, or else 0.
fn copy_tile<W: Word, const KNOWN: usize>(axes: &[Axis], size: usize, from: &[W], to: &mut [u8]) {
    let size = if KNOWN == 0 { size } else { KNOWN };
    let words = size / size_of::<W>();
    match axes {
        [] => {}
        [last] => {
            for (index, item) in to[..last.len * size].chunks_exact_mut(size).enumerate() {
                W::copy(&from[index * last.from * words..][..words], item);
            }
        }
        [outer, inner @ ..] => (0..outer.len).for_each(|index| {
            copy_tile::<W, KNOWN>(
                inner,
                size,
                &from[index * outer.from * words..],
                &mut to[index * outer.to * size..],
            );
        }),
    }
}
