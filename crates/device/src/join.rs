//! One array out of pieces on several GPUs.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::DeviceSlice;
use treepack_codec::ext::{Remote, RemoteDevice, Slot};
use treepack_codec::format::{Tile, in_pieces};
use treepack_codec::{Array, Placement, Result};
use treepack_core::remote::read_remote;
use treepack_core::source::{Access, Integrity, Source};
use treepack_core::view::Pieces;

use crate::dynamic::DynDeviceArray;
use crate::gpu::Gpu;
use crate::slot::PinnedSlot;
use crate::transfer::start_reading;

/// The array of this shape that the pieces make up, each with the index of its first element.
///
/// Nothing is copied until it is saved. Each GPU then sends its rows straight to their places in pinned memory.
///
/// Fails if the pieces differ in dtype, leave a gap or overlap.
pub fn join(
    shape: &[usize],
    pieces: impl IntoIterator<Item = (Vec<usize>, DynDeviceArray)>,
) -> Result<Array> {
    let tiles = pieces.into_iter().map(|(offset, piece)| Tile { offset, array: piece.into() });
    let (dtype, pieces) = in_pieces(shape, tiles.collect(), DynDeviceArray::try_from)?;
    Ok(Array::from_source(dtype, shape, Arc::new(Joined(pieces)))?.with_placement(Placement::Device))
}

struct Joined(Pieces<DynDeviceArray>);

impl Remote for Joined {
    fn byte_len(&self) -> usize {
        self.0.byte_len()
    }

    fn devices(&self) -> Result<Vec<Arc<dyn RemoteDevice>>> {
        Ok(self.0.iter().map(|piece| Gpu::of(piece.as_bytes().stream().context().clone())).collect())
    }

    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        PinnedSlot::of(slot)?.give(range.len(), |given| {
            // SAFETY: the rows make up the range, and the given part is as long.
            self.0.for_rows(range, |piece, rows| unsafe { start_reading(&piece.as_bytes(), rows, given) })
        })
    }
}

impl Source for Joined {
    fn len(&self) -> usize {
        self.0.byte_len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        read_remote(self, offset, out)
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn access(&self) -> Access<'_> {
        Access::Remote(self)
    }
}
