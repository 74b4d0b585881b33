//! `treepack._engine`: files, formats and bytes for the Python package, which knows the frameworks.
//!
//! The two sides pass each other plain trees, which [`tree`] describes. `_engine.pyi` has the signatures.
#![allow(missing_debug_implementations, reason = "no Rust code outside can name these types")]

mod array;
mod buffer;
mod call;
mod checkpoint;
mod convert;
mod dataset;
mod dlpack;
mod exit;
mod files;
mod fill;
mod gpu;
mod memory;
mod partial;
mod process;
mod progress;
mod slabs;
mod stream;
mod torch_file;
mod tree;
mod twins;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _engine {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::array::{Array, DType};
    #[pymodule_export]
    use crate::buffer::address_of;
    #[pymodule_export]
    use crate::checkpoint::{Flag, Manager, Reader};
    #[pymodule_export]
    use crate::convert::Converter;
    #[pymodule_export]
    use crate::dataset::{Blocks, Column, Dataset};
    #[pymodule_export]
    use crate::exit::fail_at_exit;
    #[pymodule_export]
    use crate::files::{Loader, Saver, absolute, check_path, format_of, is_selected};
    #[pymodule_export]
    use crate::fill::{fill, read_small};
    #[pymodule_export]
    use crate::gpu::{gpu_usage, note_upload, why_no_gpu};
    #[pymodule_export]
    use crate::partial::PartialRestore;
    #[pymodule_export]
    use crate::progress::Progress;
    #[pymodule_export]
    use crate::torch_file::TorchFile;
    #[pymodule_export]
    use crate::tree::{Node, is_same, tie};
    #[pymodule_export]
    use crate::twins::arrays_of_twin;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// A plain tree as a notebook shows it.
    #[pyfunction]
    fn html(tree: &Bound<'_, PyAny>) -> PyResult<String> {
        crate::tree::to_value(tree).map(|tree| treepack_cli::html(&tree))
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| treepack_cli::run(arguments))
    }
}
