//! Sources that are made of other sources: slices, strided views, and arrays that are joined from parts.
//!
//! A view first takes its elements in the order in which they are stored, which holds nothing in memory. If it
//! needs another order, it then reorders them, which holds only those elements.

mod gathered;
mod joined;
mod pieces;
mod reordered;
mod swept;
mod tiled;

use std::ops::Range;
use std::sync::Arc;

use self::gathered::Gathered;
pub use self::joined::joined;
pub use self::pieces::{Pieces, Rows};
use self::reordered::Reordered;
use self::swept::Swept;
pub use self::swept::needs_sweep;
pub use self::tiled::tiled;
use crate::error::Result;
use crate::layout::Layout;
use crate::shape::c_strides;
use crate::source::Source;

/// The elements of `storage` that `layout` selects. The storage's checksum is left for the caller to check.
pub fn strided(storage: Arc<dyn Source>, layout: Layout) -> Arc<dyn Source> {
    match layout.split_reordering() {
        _ if layout.byte_len() == 0 => Arc::new(&[0u8; 0][..]),
        Some((sorted, layout)) => Arc::new(Reordered::new(strided(storage, sorted), layout, false)),
        None => Arc::new(Gathered::new(storage, &layout)),
    }
}

/// `stored`, which has this shape, with its axes reversed. While it is read, all of `stored` is in memory.
pub fn transposed(stored: Arc<dyn Source>, shape: &[usize], item_size: usize) -> Result<Arc<dyn Source>> {
    let [mut shape, mut strides] = [shape.to_vec(), c_strides(shape)];
    shape.reverse();
    strides.reverse();
    let layout = Layout::new(&shape, &strides, 0, item_size, stored.len())?;
    Ok(if stored.len() == 0 { stored } else { Arc::new(Reordered::new(stored, layout, false)) })
}

/// A box of an array of this shape. The box is inside the array and is not empty. What is read is checked.
pub fn slice(
    source: Arc<dyn Source>,
    shape: &[usize],
    item_size: usize,
    window: &[Range<usize>],
) -> Arc<dyn Source> {
    match source.slice(shape, window) {
        Some(slice) => slice,
        // Each read of a device costs a wait, so it is copied all at once, as a tile is.
        None if source.remote().is_some() => {
            tiled(vec![(shape.iter().map(|&len| 0..len).collect(), source)], window.to_vec(), item_size)
        }
        None => checked(source, Layout::contiguous(shape, item_size).narrowed(window)),
    }
}

/// Like [`strided`], for a layout whose elements do not overlap. It checks the storage's checksum.
fn checked(storage: Arc<dyn Source>, layout: Layout) -> Arc<dyn Source> {
    match layout.split_reordering() {
        Some((sorted, layout)) => Arc::new(Reordered::new(checked(storage, sorted), layout, true)),
        None if needs_sweep(&*storage) => Arc::new(Swept::new(storage, layout)),
        None => Arc::new(Gathered::new(storage, &layout)),
    }
}
