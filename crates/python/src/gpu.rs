//! Our own CUDA driver, apart from any array.

use std::collections::HashMap;

use pyo3::prelude::*;
use treepack_core::remote::Demand;
use treepack_device::foreign_gpu;

/// Why the engine cannot copy a framework's memory on this GPU, or `None` if it can.
#[pyfunction]
pub fn why_no_gpu(ordinal: usize) -> Option<String> {
    foreign_gpu(ordinal).err().map(|error| error.to_string())
}

/// Tells a manager that is restoring of an array that the framework has sent to a GPU.
#[pyfunction]
pub fn note_upload(ordinal: usize, nbytes: usize) {
    Demand::note_upload(nbytes, || foreign_gpu(ordinal));
}

#[pyfunction]
pub fn gpu_usage() -> HashMap<&'static str, usize> {
    treepack_device::usage().into()
}
