//! An ndarray of any layout as an array to save.

use ::ndarray::{ArrayBase, ArrayViewD, ArrayViewMut, Data, Dimension};
use treepack_core::layout::boxes;
use treepack_core::source::{Integrity, Source};
use treepack_core::{Error, Result};

use crate::loan::ArrayRef;
use crate::tree::Element;

#[inline]
pub(super) fn lend<T: Element, S: Data<Elem = T>, D: Dimension, R>(
    array: &ArrayBase<S, D>,
    f: impl FnOnce(&ArrayRef<'_>) -> R,
) -> R {
    if let Some(elements) = array.as_slice() {
        return f(&ArrayRef::of_bytes(T::DTYPE, array.shape(), T::plain_bytes(elements)));
    }
    let strides: Option<Vec<usize>> = array.strides().iter().map(|&stride| stride.try_into().ok()).collect();
    let reordered = strides.zip(array.as_slice_memory_order()).and_then(|(strides, elements)| {
        ArrayRef::strided(T::DTYPE, array.shape(), &strides, T::plain_bytes(elements)).ok()
    });
    match reordered {
        Some(reordered) => f(&reordered),
        None => f(&ArrayRef::of_source(T::DTYPE, array.shape(), &Scattered(array.view().into_dyn()))),
    }
}

/// A view that is reversed or has gaps. The gaps may be another view's, so only ndarray may copy from it.
struct Scattered<'a, T>(ArrayViewD<'a, T>);

impl<T: Element> Source for Scattered<'_, T> {
    fn len(&self) -> usize {
        self.0.len().saturating_mul(size_of::<T>())
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let range = offset / size_of::<T>()..(offset + out.len()).div_ceil(size_of::<T>());
        let mut elements = vec![T::default(); range.len()];
        let mut rest = &mut elements[..];
        for window in boxes(self.0.shape(), range) {
            let part = self.0.slice_each_axis(|axis| window[axis.axis.index()].clone().into());
            let place = rest.split_off_mut(..part.len()).unwrap_or_default();
            ArrayViewMut::from_shape(part.raw_dim(), place).map_err(Error::invalid)?.assign(&part);
        }
        out.copy_from_slice(&T::plain_bytes(&elements)[offset % size_of::<T>()..][..out.len()]);
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }
}
