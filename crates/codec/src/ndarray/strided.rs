//! An ndarray of any layout as a source of C-order bytes.

use ::ndarray::{ArrayBase, ArrayViewD, ArrayViewMut, Axis, Data, Dimension, Slice};

use crate::array::{Element, Placement, Source};
use crate::error::Result;
use crate::serde::BorrowedArray;

/// Columns gathered together, so that a transposed array uses each cache line that it touches.
const TILE: usize = 64;

#[inline]
pub(super) fn lend<T: Element, S: Data<Elem = T>, D: Dimension, R>(
    array: &ArrayBase<S, D>,
    f: impl FnOnce(&BorrowedArray<'_>) -> R,
) -> R {
    let with_source = |source: &dyn Source| {
        f(&BorrowedArray {
            dtype: T::DTYPE,
            shape: array.shape(),
            hint: None,
            placement: Placement::Host,
            source,
        })
    };
    match array.as_slice() {
        Some(elements) => with_source(&T::plain_bytes(elements)),
        None => with_source(&Strided(array.view().into_dyn())),
    }
}

struct Strided<'a, T>(ArrayViewD<'a, T>);

impl<T: Element> Source for Strided<'_, T> {
    fn len(&self) -> usize {
        self.0.len().saturating_mul(size_of::<T>())
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let first = offset / size_of::<T>();
        let mut elements = vec![T::default(); (offset + out.len()).div_ceil(size_of::<T>()) - first];
        gather(self.0.view(), first, &mut elements);
        out.copy_from_slice(&T::plain_bytes(&elements)[offset % size_of::<T>()..][..out.len()]);
        Ok(())
    }
}

/// Copies the elements from number `first` on: the end of a row, whole rows, and the start of a row.
fn gather<T: Element>(view: ArrayViewD<'_, T>, first: usize, out: &mut [T]) {
    if out.is_empty() {
        return;
    }
    let row_len = view.len() / view.len_of(Axis(0));
    let (head, rest) = out.split_at_mut((first.next_multiple_of(row_len) - first).min(out.len()));
    let (rows, tail) = rest.split_at_mut(rest.len() / row_len * row_len);
    let first_whole = first.div_ceil(row_len);
    let after_whole = first_whole + rows.len() / row_len;

    if !head.is_empty() {
        gather(view.index_axis(Axis(0), first / row_len), first % row_len, head);
    }
    if !rows.is_empty() {
        copy_block(view.slice_axis(Axis(0), Slice::from(first_whole..after_whole)), rows);
    }
    if !tail.is_empty() {
        gather(view.index_axis(Axis(0), after_whole), 0, tail);
    }
}

fn copy_block<T: Element>(block: ArrayViewD<'_, T>, out: &mut [T]) {
    let Ok(mut out) = ArrayViewMut::from_shape(block.raw_dim(), out) else {
        unreachable!("`out` is as long as the block")
    };
    let last = Axis(block.ndim() - 1);
    let is_transposed =
        block.ndim() > 1 && block.stride_of(last).unsigned_abs() > block.stride_of(Axis(0)).unsigned_abs();
    let width = if is_transposed { TILE } else { block.len_of(last) };
    for (mut out, tile) in out.axis_chunks_iter_mut(last, width).zip(block.axis_chunks_iter(last, width)) {
        out.assign(&tile);
    }
}
