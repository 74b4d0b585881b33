//! Where an array's elements are stored, and the one routine that copies them from one layout to another.

use std::cmp::Reverse;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::shape::{byte_len, c_strides};
use crate::shared::Word;

/// A block of this many elements fits the nearest cache on both sides of a copy.
const BLOCK_LEN: usize = 1024;

/// The places of an array's elements in some storage: a shape, strides and an offset.
///
/// A *position* counts the storage's bytes. An *offset* counts the array's own bytes, in C order.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Each length, and its stride in bytes.
    axes: Vec<(usize, usize)>,
    start: usize,
    item_size: usize,
}

impl Layout {
    /// Elements in C order, with no gaps.
    pub fn contiguous(shape: &[usize], item_size: usize) -> Self {
        Self::of(shape, &c_strides(shape), 0, item_size)
    }

    /// `strides` and `start` count elements. Fails if an element would be outside a storage of `stored_len` bytes.
    pub fn new(
        shape: &[usize],
        strides: &[usize],
        start: usize,
        item_size: usize,
        stored_len: usize,
    ) -> Result<Self> {
        if byte_len(shape, item_size)? == 0 {
            return Ok(Self::contiguous(shape, item_size));
        }
        let further =
            |last: usize, (len, stride): (&usize, &usize)| last.checked_add((len - 1).checked_mul(*stride)?);
        let (last, stored) = (shape.iter().zip(strides).try_fold(start, further), stored_len / item_size);
        if shape.len() == strides.len() && last.is_some_and(|last| last < stored) {
            return Ok(Self::of(shape, strides, start, item_size));
        }
        Err(Error::invalid(format_args!(
            "the shape {shape:?}, strides {strides:?} and offset {start} do not fit a storage of {stored} elements"
        )))
    }

    fn of(shape: &[usize], strides: &[usize], start: usize, item_size: usize) -> Self {
        // An axis of length 1 may have any stride.
        let axes = shape.iter().zip(strides).map(|(&len, stride)| (len, stride.saturating_mul(item_size)));
        Self { axes: axes.collect(), start: start * item_size, item_size }
    }

    /// The size of the array in bytes.
    pub fn byte_len(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product::<usize>() * self.item_size
    }

    /// Whether no two elements share a place. It may say no for strides that interleave.
    pub fn is_disjoint(&self) -> bool {
        let mut axes = self.stored_axes().into_iter().rev().map(|axis| self.axes[axis]);
        let extent = axes.try_fold(self.item_size, |extent, (len, stride)| {
            (stride >= extent).then(|| extent + (len - 1) * stride)
        });
        self.byte_len() == 0 || (extent.is_some() && self.long_axes().all(|axis| self.axes[axis].1 > 0))
    }

    /// Fills `out` with the array's bytes from `offset` on. `stored` is the storage from `stored_start` on.
    pub fn read<W: Word>(&self, stored: &[W], stored_start: usize, offset: usize, out: &mut [u8]) {
        self.copy(offset..offset + out.len(), (stored, stored_start), &self.packed(), (out, offset));
    }

    /// Puts `bytes`, which are the array's from `offset` on, in their places in `stored`.
    pub fn write(&self, stored: &mut [u8], offset: usize, bytes: &[u8]) {
        self.packed().copy(offset..offset + bytes.len(), (bytes, offset), self, (stored, 0));
    }

    /// Copies a range of the array's bytes to where `target`, which has the same shape, wants them.
    ///
    /// Each side is a part of its storage, with the position at which that part starts.
    pub fn copy<W: Word>(
        &self,
        range: Range<usize>,
        (from, from_start): (&[W], usize),
        target: &Layout,
        (to, to_start): (&mut [u8], usize),
    ) {
        let pair =
            |axis: usize| Axis { len: self.axes[axis].0, from: self.axes[axis].1, to: target.axes[axis].1 };
        let (mut axes, mut run) = (Vec::from_iter(self.long_axes().map(pair)), self.item_size);
        while let Some(axis) = axes.pop_if(|axis| (axis.from, axis.to) == (run, run)) {
            run *= axis.len;
        }
        // The bytes of a run are one more axis, since the range may start or end inside one.
        let shape = Vec::from_iter(axes.iter().map(|axis| axis.len).chain([run]));
        for window in boxes(&shape, range) {
            let bytes = &window[axes.len()];
            let (mut source, mut place) = (self.start + bytes.start, target.start + bytes.start);
            for (axis, range) in axes.iter_mut().zip(&window) {
                axis.len = range.len();
                (source, place) = (source + range.start * axis.from, place + range.start * axis.to);
            }
            copy_block(&mut axes, bytes.len(), words(from, source - from_start), &mut to[place - to_start..]);
        }
    }

    pub(crate) fn item_size(&self) -> usize {
        self.item_size
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    /// The same shape in C order.
    pub(crate) fn packed(&self) -> Self {
        Self::contiguous(&self.shape(), self.item_size)
    }

    /// The elements in a box, which is not empty.
    pub fn narrowed(&self, window: &[Range<usize>]) -> Self {
        let axes = || window.iter().zip(&self.axes);
        Self {
            axes: axes().map(|(range, axis)| (range.len(), axis.1)).collect(),
            start: self.start + axes().map(|(range, axis)| range.start * axis.1).sum::<usize>(),
            item_size: self.item_size,
        }
    }

    /// The same bytes, with each run of adjacent elements as one element.
    pub(crate) fn runs(&self) -> Self {
        let (mut axes, mut item_size) =
            (Vec::from_iter(self.long_axes().map(|axis| self.axes[axis])), self.item_size);
        while let Some((len, _)) = axes.pop_if(|&mut (_, stride)| stride == item_size) {
            item_size *= len;
        }
        Self { axes, start: self.start, item_size }
    }

    /// Each length, and its stride in bytes.
    pub(crate) fn axes(&self) -> &[(usize, usize)] {
        &self.axes
    }

    fn long_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.axes.len()).filter(|&axis| self.axes[axis].0 > 1)
    }

    /// The axes that move through the storage, from the largest stride to the smallest.
    pub(crate) fn stored_axes(&self) -> Vec<usize> {
        let mut axes = Vec::from_iter(self.long_axes().filter(|&axis| self.axes[axis].1 > 0));
        axes.sort_by_key(|&axis| Reverse(self.axes[axis].1));
        axes
    }

    /// Splits a reordering in two: the elements in the order in which they are stored, and this array's layout
    /// within those. `None` if it is in that order already.
    pub(crate) fn split_reordering(&self) -> Option<(Self, Self)> {
        let order = Some(self.stored_axes()).filter(|order| !order.iter().copied().eq(self.long_axes()))?;
        let sorted = Self { axes: order.iter().map(|&axis| self.axes[axis]).collect(), ..*self };
        let mut axes = Vec::from_iter(self.axes.iter().map(|&(len, _)| (len, 0)));
        order.into_iter().zip(sorted.packed().axes).for_each(|(axis, packed)| axes[axis] = packed);
        Some((sorted, Self { axes, start: 0, item_size: self.item_size }))
    }

    /// The position of the byte at `offset`.
    #[inline]
    pub(crate) fn position(&self, offset: usize) -> usize {
        let (mut index, mut position) = (offset / self.item_size, self.start + offset % self.item_size);
        for (len, stride) in self.axes.iter().rev() {
            (index, position) = (index / len, position + index % len * stride);
        }
        position
    }

    /// The positions of a range of bytes, with the gaps between them. Positions must ascend with offsets.
    pub fn span(&self, range: Range<usize>) -> Range<usize> {
        self.position(range.start)..self.position(range.end - 1) + 1
    }

    /// The offsets of the bytes that are stored at these positions. Positions must ascend with offsets.
    pub fn offsets_in(&self, positions: Range<usize>) -> Range<usize> {
        let count_before = |position: usize| {
            let (mut rest, mut items) = (position.saturating_sub(self.start), 0);
            for (len, stride) in self.long_axes().map(|axis| self.axes[axis]) {
                let index = (rest / stride).min(len - 1);
                (rest, items) = (rest - index * stride, items * len + index);
            }
            items * self.item_size + rest.min(self.item_size)
        };
        count_before(positions.start)..count_before(positions.end)
    }
}

/// Cuts a range of an array's elements, counted in C order, into boxes. The shape has at least one axis.
pub fn boxes(shape: &[usize], mut range: Range<usize>) -> impl Iterator<Item = Vec<Range<usize>>> {
    let strides = c_strides(shape);
    std::iter::from_fn(move || {
        // The outermost axis along which the range has a whole slice next.
        let cut = strides
            .iter()
            .position(|&stride| (1..=range.len()).contains(&stride) && range.start.is_multiple_of(stride))?;
        let index = |axis: usize| range.start / strides[axis] % shape[axis];
        let count = (range.len() / strides[cut]).min(shape[cut] - index(cut));
        let outer = (0..cut).map(|axis| index(axis)..index(axis) + 1);
        let inner = shape[cut + 1..].iter().map(|&len| 0..len);
        let window = outer.chain(std::iter::once(index(cut)..index(cut) + count)).chain(inner).collect();
        range.start += count * strides[cut];
        Some(window)
    })
}

/// A length, and the strides in bytes where it is read and where it is written.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: usize,
    to: usize,
}

#[inline(always)]
fn words<W>(stored: &[W], position: usize) -> &[W] {
    &stored[position / size_of::<W>()..]
}

/// Halves the block until it fits the cache, along the axis that is the least contiguous on both sides.
fn copy_block<W: Word>(axes: &mut [Axis], size: usize, from: &[W], to: &mut [u8]) {
    let fits = axes.iter().map(|axis| axis.len).product::<usize>() <= BLOCK_LEN;
    let spread = |axis: &Axis| (axis.len - 1) * axis.from.min(axis.to).max(size);
    let Some(widest) = (0..axes.len()).max_by_key(|&index| spread(&axes[index])).filter(|_| !fits) else {
        return match size {
            1 => copy_items::<W, 1>(axes, size, from, to),
            2 => copy_items::<W, 2>(axes, size, from, to),
            4 => copy_items::<W, 4>(axes, size, from, to),
            8 => copy_items::<W, 8>(axes, size, from, to),
            16 => copy_items::<W, 16>(axes, size, from, to),
            _ => copy_items::<W, 0>(axes, size, from, to),
        };
    };
    let (axis, half) = (axes[widest], axes[widest].len / 2);
    axes[widest].len = half;
    copy_block(axes, size, from, to);
    axes[widest].len = axis.len - half;
    copy_block(axes, size, words(from, half * axis.from), &mut to[half * axis.to..]);
    axes[widest].len = axis.len;
}

/// `KNOWN` is `size`, so that the compiler sees it, or else 0.
fn copy_items<W: Word, const KNOWN: usize>(axes: &[Axis], size: usize, from: &[W], to: &mut [u8]) {
    let size = if KNOWN == 0 { size } else { KNOWN };
    let item = |position| &words(from, position)[..size / size_of::<W>()];
    match axes {
        [] => W::copy(item(0), &mut to[..size]),
        [last] if last.to == size => {
            let places = to[..last.len * size].chunks_exact_mut(size);
            places.enumerate().for_each(|(index, place)| W::copy(item(index * last.from), place));
        }
        [last] => (0..last.len)
            .for_each(|index| W::copy(item(index * last.from), &mut to[index * last.to..][..size])),
        [outer, inner @ ..] => (0..outer.len).for_each(|index| {
            copy_items::<W, KNOWN>(inner, size, words(from, index * outer.from), &mut to[index * outer.to..]);
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_is_read_and_written_as_byte_by_byte() {
        let stored = Vec::from_iter(0..=255);
        for (strides, is_disjoint) in [
            ([12, 4, 1], true),
            ([1, 2, 6], true),
            ([40, 2, 9], true),
            ([0, 4, 1], false),
            ([2, 1, 1], false),
        ] {
            let layout = Layout::new(&[2, 3, 4], &strides, 3, 2, stored.len()).unwrap();
            assert_eq!(layout.is_disjoint(), is_disjoint);
            for (start, end) in (0..48).flat_map(|start| (start..=48).map(move |end| (start, end))) {
                let expected = Vec::from_iter((start..end).map(|offset| layout.position(offset) as u8));
                let (mut out, mut written) = (vec![0; end - start], vec![0; stored.len()]);
                layout.read(&stored, 0, start, &mut out);
                assert_eq!(out, expected);
                layout.write(&mut written, start, &out);
                assert!(
                    (0..=255).all(|at| written[usize::from(at)] == if out.contains(&at) { at } else { 0 })
                );
            }
        }
    }
}
