//! A `torch.save` file whose pickle Python has made, in two turns: a snapshot, and later the write.

use std::path::PathBuf;

use pyo3::prelude::*;
use treepack::Value;
use treepack_codec::format::{SnapshotMemory, WriteSettings, with_feed};
use treepack_pickle::write_torch_archive;
use treepack_store::{Location, WriteMode};

use crate::call::{released, uninterrupted};
use crate::process::Exclusive;
use crate::tree::to_value;

#[pyclass(frozen, module = "treepack._engine")]
pub struct TorchFile(Exclusive<(SnapshotMemory, Value)>);

#[pymethods]
impl TorchFile {
    #[new]
    fn new() -> Self {
        Self(Exclusive::new("plug-in", Default::default()))
    }

    /// Copies a list of arrays, into the memory of the last one.
    fn snapshot(&self, storages: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = to_value(storages)?;
        uninterrupted(storages.py(), || {
            self.0.with(|(memory, copy)| {
                memory.take(&value, &WriteSettings::default()).map(|taken| *copy = taken)
            })
        })
    }

    /// Writes the snapshot, atomically and durably.
    fn write(&self, py: Python<'_>, path: PathBuf, pickle: &[u8]) -> PyResult<()> {
        let write = |storages: Value| {
            let location = Location::parse(&path)?;
            let mut file = location.create(WriteMode::Atomic { sync: true, overwrite: true })?;
            with_feed(&storages, &WriteSettings::default(), |tree, feed| {
                let mut arrays = Vec::new();
                tree.for_each_array(&mut |array| arrays.push(array));
                write_torch_archive(pickle, &arrays, feed, &mut *file)
            })?;
            file.commit()
        };
        released(py, || {
            self.0.with(|(_, copy)| write(std::mem::take(copy)).map_err(|error| error.in_file(Some(&path))))
        })
    }
}
