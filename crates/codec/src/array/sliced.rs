//! Slicing an array that is still unread, so that reading the slice holds little else.

use std::cmp::Reverse;
use std::ops::Range;

use super::strided::Runs;
use super::swept::{Swept, needs_sweep};
use super::tiling::item_size;
use super::transposed::reordered_in_slabs;
use super::{Array, Source, Tile, Tiles, View, byte_len, c_strides};
use crate::error::{Error, Result};

/// An array as elements of another one, which has them in the order of its file.
///
/// `start` and the strides count elements. Only a stride of 0 leads to an element twice.
#[derive(Clone, Debug)]
pub struct Strided {
    pub(super) storage: Array,
    pub(super) start: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

impl Strided {
    /// For a source that wraps another: the same layout, with `wrap` around the storage instead.
    pub fn wrapped<S: Source + 'static>(self, wrap: impl FnOnce(Array) -> S) -> Option<Self> {
        let storage = &self.storage;
        let storage = Array::from_source(storage.dtype().clone(), storage.shape(), wrap(storage.clone()));
        Some(Self { storage: storage.ok()?, ..self })
    }

    fn of(array: &Array) -> Self {
        let shape = array.shape();
        let in_c_order =
            || Self { storage: array.clone(), start: 0, shape: shape.to_vec(), strides: c_strides(shape) };
        array.source().strided().filter(|layout| layout.shape == shape).unwrap_or_else(in_c_order)
    }

    fn narrowed(self, window: &[Range<usize>]) -> Self {
        let skipped: usize =
            window.iter().zip(&self.strides).map(|(range, stride)| range.start * stride).sum();
        Self { start: self.start + skipped, shape: window.iter().map(Range::len).collect(), ..self }
    }

    /// The elements are taken in the order in which they are stored, and then reordered if they need it.
    fn into_array(self, like: &Array) -> Result<Array> {
        let (dtype, item_size) = (like.dtype().clone(), item_size(like));
        if byte_len(&self.shape, item_size)? == 0 {
            return Array::from_bytes(dtype, &self.shape, Vec::new());
        }
        let long_axes = || (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1);
        let mut axes: Vec<_> = long_axes().filter(|&axis| self.strides[axis] > 0).collect();
        axes.sort_by_key(|&axis| Reverse(self.strides[axis]));
        if axes.iter().copied().eq(long_axes()) {
            return self.taken(like);
        }
        let [shape, strides] =
            [&self.shape, &self.strides].map(|all| Vec::from_iter(axes.iter().map(|&axis| all[axis])));
        let mut strides_in_taken = vec![0; self.shape.len()];
        axes.iter().zip(c_strides(&shape)).for_each(|(&axis, stride)| strides_in_taken[axis] = stride);
        let taken = Self { storage: self.storage, start: self.start, shape, strides }.taken(like)?;
        reordered_in_slabs(taken, &self.shape, &strides_in_taken)
    }

    /// The strides of the axes that are longer than one descend.
    fn taken(self, like: &Array) -> Result<Array> {
        let (dtype, shape) = (like.dtype().clone(), &self.shape.clone());
        let view = View {
            dtype: dtype.clone(),
            item_size: item_size(like),
            start: self.start,
            shape,
            strides: &self.strides,
        };
        if !needs_sweep(self.storage.source()) {
            return view.of(&self.storage);
        }
        let axes = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] > 1));
        let runs = Runs::of(&view, &self.storage, &axes);
        Array::from_source(dtype, shape, Swept::new(runs, self))
    }
}

impl Array {
    /// The elements in these ranges of the first axes, as an array that is read when it is asked for.
    ///
    /// What is read is checked. For an array of a sharded step, that is only the pieces that the slice has a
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
        // A reordered array is not its own slice, since reading it holds a second copy.
        let is_all = window.iter().zip(shape).all(|(range, &len)| range.len() == len);
        match source.tiles() {
            _ if is_all && source.strided().is_none() => Ok(self.clone()),
            Some(tiles) => tiles.slice(window, self),
            // Each read of a device costs a wait, so it is copied in one piece.
            None if source.remote().is_some() => {
                let tiles = vec![Tile { offset: vec![0; shape.len()], array: self.clone() }];
                Tiles { tiles, window: shape.iter().map(|&len| 0..len).collect() }.slice(window, self)
            }
            None => Ok(Strided::of(self).narrowed(&window).into_array(self)?.marked_like(self)),
        }
    }
}
