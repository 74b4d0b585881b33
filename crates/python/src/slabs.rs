//! Arrays that only their framework can read or write, which it does for a box of elements at a time.

use std::ops::Range;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use treepack::ext::{Remote, RemoteDevice, Slot};
use treepack::{Error, Result, Target};
use treepack_core::layout::boxes;
use treepack_core::remote::read_remote;
use treepack_core::source::{Access, Integrity, Source};

use crate::array::Array;
use crate::call::keep;

/// How much is written in one call.
const SLAB: usize = 4 << 20;

/// The start and the stop on each axis.
type Bounds = Vec<(usize, usize)>;

/// Cuts a range of an array's elements into boxes, and gives each one's number of elements too.
fn slabs(shape: &[usize], elements: Range<usize>) -> Vec<(Bounds, usize)> {
    let slab = |window: Vec<Range<usize>>| {
        let bounds = window.iter().take(shape.len()).map(|range| (range.start, range.end));
        (bounds.collect(), window.iter().map(Range::len).product())
    };
    // With one more axis, for an array that has none.
    boxes(&[shape, &[1]].concat(), elements).map(slab).collect()
}

fn failed(raised: PyErr) -> Error {
    Error::io("the array's framework could not copy it", keep(raised))
}

/// An array on a GPU that is not in C order. No more of it is copied there at once than a slot holds.
pub struct SlabReader {
    pub shape: Vec<usize>,
    pub item_size: usize,
    /// Any array on the same GPU.
    pub neighbour: treepack::Array,
    /// Takes a box, and gives an `Array` of those elements.
    pub export: Py<PyAny>,
}

fn remote(array: &treepack::Array) -> Result<&dyn Remote> {
    array.source().remote().ok_or_else(|| Error::invalid("a part of the array is not on its GPU"))
}

impl Remote for SlabReader {
    fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.item_size
    }

    fn devices(&self) -> Result<Vec<Arc<dyn RemoteDevice>>> {
        remote(&self.neighbour)?.devices()
    }

    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        let elements = range.start / self.item_size..range.end.div_ceil(self.item_size);
        let mut start = elements.start * self.item_size;
        for (bounds, count) in slabs(&self.shape, elements) {
            let export =
                |py: Python<'_>| Ok(self.export.bind(py).call1((bounds,))?.cast::<Array>()?.get().0.clone());
            // Dropping it waits for the copy, and frees the framework's memory for the next.
            let (slab, end) = (Python::attach(export).map_err(failed)?, start + count * self.item_size);
            remote(&slab)?.start_read(range.start.max(start) - start..range.end.min(end) - start, slot)?;
            start = end;
        }
        Ok(())
    }
}

impl Source for SlabReader {
    fn len(&self) -> usize {
        self.byte_len()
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

/// A target that calls `write` with one box after another, and a `bytearray` of its elements.
pub fn slab_writer<'a>(array: &'a treepack::Array, write: &'a Py<PyAny>) -> Target<'a> {
    let (item_size, mut held, mut written) = (array.byte_len() / array.len().max(1), Vec::new(), 0);
    Target::from_fn(array.dtype().clone(), array.shape(), move |chunk| {
        held.extend_from_slice(chunk);
        if held.is_empty() || (held.len() < SLAB && written * item_size + held.len() < array.byte_len()) {
            return Ok(());
        }
        let mut rest = &held[..];
        for (bounds, count) in slabs(array.shape(), written..written + held.len() / item_size) {
            let bytes = rest.split_off(..count * item_size).unwrap_or_default();
            Python::attach(|py| write.call1(py, (bounds, PyByteArray::new(py, bytes))).map(drop))
                .map_err(failed)?;
            written += count;
        }
        held = rest.to_vec();
        Ok(())
    })
}
