//! Reading the arrays of a tree that are still in a file.

use treepack_core::limits::Budget;
use treepack_core::memory::Buffer;
use treepack_core::source::{fill, verify_all};
use treepack_core::{Limits, Result};

use super::Value;
use super::array::{Array, Data};

impl Value {
    /// Reads into memory every array that is still in a file. On failure the tree is unchanged.
    pub fn load(&mut self) -> Result<()> {
        self.load_limited(&Limits::new())
    }

    /// Like [`load`](Self::load), and fails first if the arrays pass these limits.
    pub fn load_limited(&mut self, limits: &Limits) -> Result<()> {
        self.load_within(&mut limits.budget())
    }

    /// Reads every array that is still in a file and checks its checksum, keeping none of them.
    ///
    /// A [`Value::Unreadable`] in the tree is an error too.
    pub fn verify(&self) -> Result<()> {
        let mut sources = Vec::new();
        self.visit(|_, node| {
            sources.extend(node.as_array().filter(|array| !array.is_loaded()).map(Array::source));
            node.check_readable()
        })?;
        verify_all(&sources)
    }

    pub(crate) fn load_within(&mut self, budget: &mut Budget) -> Result<()> {
        let mut lazy = Vec::new();
        self.collect_arrays(&|array| !array.is_loaded(), &mut lazy);
        if lazy.is_empty() {
            return Ok(());
        }
        budget.spend(lazy.iter().fold(0, |total, array| total.saturating_add(array.byte_len())))?;
        load_all(&mut lazy)
    }
}

/// Brings the arrays into memory, sharing the threads between them. On failure none is changed.
pub(crate) fn load_all(arrays: &mut [&mut Array]) -> Result<()> {
    let buffers = arrays.iter().map(|array| Buffer::zeroed(array.byte_len(), array.dtype().word_size()));
    let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = arrays.iter().map(|array| array.source()).collect();
    fill(&sources, buffers.iter_mut().map(Buffer::bytes_mut).collect())?;
    for (array, buffer) in arrays.iter_mut().zip(buffers) {
        **array = array.with_data(Data::Memory(buffer));
    }
    Ok(())
}
