//! A view with strides into stored bytes, as a source of C-order bytes.
//!
//! The elements are first taken in the order in which they are stored, which holds nothing, and are then
//! reordered if the view needs it, which holds only them.

use std::cmp::Reverse;
use std::ops::Range;

use super::transposed::reordered;
use super::{Array, ReadPlan, ShapeText, Source, byte_len, joined};
use crate::dtype::DType;
use crate::error::{Error, Result};

/// Up to this distance between the wanted runs, reading through the gaps beats a read for each.
const NEAR: usize = 4 << 10;
const BLOCK: usize = 256 << 10;

/// Which elements of a storage a view has. `start` and the strides count elements.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct View<'a> {
    pub dtype: DType,
    pub item_size: usize,
    pub start: usize,
    pub shape: &'a [usize],
    pub strides: &'a [usize],
}

/// The strides of an array in C order.
pub fn c_strides(shape: &[usize]) -> Vec<usize> {
    let after =
        |stride: &mut usize, &len: &usize| Some(std::mem::replace(stride, stride.saturating_mul(len)));
    let mut strides: Vec<_> = shape.iter().rev().scan(1, after).collect();
    strides.reverse();
    strides
}

impl View<'_> {
    /// The view of the bytes of `storage`, unread. Fails if it reaches outside them.
    ///
    /// The storage's checksum is left for the caller to check.
    pub fn of(self, storage: &Array) -> Result<Array> {
        let Self { item_size, shape, strides, .. } = self;
        if byte_len(shape, item_size)? == 0 {
            return Array::from_bytes(self.dtype, shape, Vec::new());
        }
        self.check_inside(storage.byte_len() / item_size)?;

        let mut stored_axes: Vec<_> =
            (0..shape.len()).filter(|&axis| shape[axis] > 1 && strides[axis] > 0).collect();
        stored_axes.sort_by_key(|&axis| Reverse(strides[axis]));
        let lens: Vec<_> = stored_axes.iter().map(|&axis| shape[axis]).collect();
        let is_in_order = stored_axes.iter().copied().eq((0..shape.len()).filter(|&axis| shape[axis] > 1));
        let taken = self.taken(storage, &stored_axes, if is_in_order { shape } else { &lens })?;
        if is_in_order {
            return Ok(taken);
        }
        let mut strides_in_taken = vec![0; shape.len()];
        stored_axes.iter().zip(c_strides(&lens)).for_each(|(&axis, stride)| strides_in_taken[axis] = stride);
        reordered(taken, shape, &strides_in_taken)
    }

    fn check_inside(&self, stored: usize) -> Result<()> {
        let Self { start, shape, strides, .. } = *self;
        let further =
            |last: usize, (len, stride): (&usize, &usize)| last.checked_add((len - 1).checked_mul(*stride)?);
        let last = shape.iter().zip(strides).try_fold(start, further);
        if shape.len() == strides.len() && last.is_some_and(|last| last < stored) {
            return Ok(());
        }
        let (shape, strides) = (ShapeText(shape), ShapeText(strides));
        Err(Error::invalid(format_args!(
            "the shape {shape}, strides {strides} and offset {start} do not fit a storage of {stored} elements"
        )))
    }

    /// The elements along `axes`, whose strides descend, as an array of `shape`.
    fn taken(&self, storage: &Array, axes: &[usize], shape: &[usize]) -> Result<Array> {
        match Runs::of(self, storage, axes) {
            Runs { start, run, axes, .. } if axes.is_empty() => {
                joined(self.dtype.clone(), shape, vec![(storage.clone(), start..start + run)])
            }
            runs => Array::from_source(self.dtype.clone(), shape, runs),
        }
    }
}

/// `run` bytes at each place that the axes lead to from `start`.
pub(super) struct Runs {
    storage: Array,
    start: usize,
    run: usize,
    /// Each length, and its stride in bytes.
    axes: Vec<(usize, usize)>,
    /// How much to read at once, for the runs that are near each other.
    block_len: usize,
}

impl Runs {
    /// The elements of `view` along `axes`, whose strides descend.
    pub fn of(view: &View<'_>, storage: &Array, axes: &[usize]) -> Self {
        let mut axes: Vec<_> =
            axes.iter().map(|&axis| (view.shape[axis], view.strides[axis] * view.item_size)).collect();
        let (start, mut run) = (view.start * view.item_size, view.item_size);
        while let Some((len, _)) = axes.pop_if(|&mut (_, stride)| stride == run) {
            run *= len;
        }
        let near = axes.iter().filter(|(_, stride)| *stride <= NEAR).map(|(len, stride)| (len - 1) * stride);
        let block_len = (run + near.sum::<usize>()).min(BLOCK);
        Self { storage: storage.clone(), start, run, axes, block_len }
    }

    /// How many of the bytes are stored before `position`. The runs must not overlap.
    pub fn count_before(&self, position: usize) -> usize {
        let (mut rest, mut whole_runs) = (position.saturating_sub(self.start), 0);
        for &(len, stride) in &self.axes {
            let index = (rest / stride).min(len - 1);
            (rest, whole_runs) = (rest - index * stride, whole_runs * len + index);
        }
        whole_runs * self.run + rest.min(self.run)
    }

    /// Fills `out` with the bytes from `offset` on, out of `piece`, which is the storage from `piece_start` on.
    pub fn gather(&self, piece: &[u8], piece_start: usize, mut offset: usize, mut out: &mut [u8]) {
        while !out.is_empty() {
            let (from, len) = self.locate(offset, out.len());
            out.split_off_mut(..len).unwrap_or_default().copy_from_slice(&piece[from - piece_start..][..len]);
            offset += len;
        }
    }

    /// Where the byte at `offset` is stored, and how many of `wanted` bytes its run has from there.
    #[inline]
    pub fn locate(&self, offset: usize, wanted: usize) -> (usize, usize) {
        let (mut index, mut from) = (offset / self.run, self.start + offset % self.run);
        for (len, stride) in self.axes.iter().rev() {
            (index, from) = (index / len, from + index % len * stride);
        }
        (from, wanted.min(self.run - offset % self.run))
    }
}

impl Source for Runs {
    fn len(&self) -> usize {
        self.axes.iter().map(|(len, _)| len).product::<usize>() * self.run
    }

    fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        let source = self.storage.source();
        let (mut block, mut block_start) = (Vec::new(), 0);
        while !out.is_empty() {
            let (from, len) = self.locate(offset, out.len());
            let part = out.split_off_mut(..len).unwrap_or_default();
            offset += len;
            if self.block_len <= self.run || source.range_in_memory(from..from + len).is_some() {
                source.read_at(from, part)?;
                continue;
            }
            if from < block_start || from + len > block_start + block.len() {
                block.resize(self.block_len.min(source.len() - from), 0);
                block_start = from;
                source.read_at(from, &mut block)?;
            }
            part.copy_from_slice(&block[from - block_start..][..len]);
        }
        Ok(())
    }

    /// Runs that are near each other are read in blocks from front to back, which needs no plan.
    fn plan(&self, mut range: Range<usize>, plan: &mut ReadPlan) {
        while self.block_len <= self.run && !range.is_empty() {
            let (from, len) = self.locate(range.start, range.len());
            self.storage.source().plan(from..from + len, plan);
            range.start += len;
        }
    }

    fn sequential_step(&self) -> Option<usize> {
        self.storage.source().sequential_step()
    }

    fn place_error(&self, error: Error) -> Error {
        self.storage.source().place_error(error)
    }
}
