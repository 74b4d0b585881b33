//! A save under other names, in another dtype, or as a Hugging Face model.

use std::path::PathBuf;
use std::sync::mpsc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use treepack::{ConvertOptions, DTypeKind};

use crate::array::DType;
use crate::call::released;
use crate::files::{Loader, Saver};
use crate::stream::FileObject;
use crate::tree::to_value;

#[pyclass(frozen, module = "treepack._engine")]
pub struct Converter(ConvertOptions);

#[pymethods]
impl Converter {
    #[new]
    fn new(
        saver: &Saver,
        is_huggingface: bool,
        dtype: Option<&DType>,
        rename: Vec<(String, String)>,
        max_shard_size: Option<&str>,
    ) -> PyResult<Self> {
        let mut options = ConvertOptions::new().save_options(saver.0.clone()).huggingface(is_huggingface);
        if let Some(DType(dtype)) = dtype {
            if dtype.kind() != DTypeKind::Float {
                return Err(PyValueError::new_err(format!(
                    "dtype must be a float, such as \"bfloat16\", not {dtype}"
                )));
            }
            options = options.dtype(dtype.clone());
        }
        if let Some(size) = max_shard_size.map(treepack::parse_size) {
            options = options.max_shard_size(size.map_err(|error| PyValueError::new_err(error.to_string()))?);
        }
        Ok(Self(rename.iter().fold(options, |options, (old, new)| options.rename(old, new))))
    }

    fn convert(&self, py: Python<'_>, input: PathBuf, output: PathBuf, loader: &Loader) -> PyResult<()> {
        self.run(py, |options| options.convert(input, output, &loader.0))
    }

    fn to_path(&self, path: PathBuf, tree: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = to_value(tree)?;
        self.run(tree.py(), |options| options.save(path, &value))
    }

    fn to_file(&self, file: Py<PyAny>, tree: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = to_value(tree)?;
        self.run(tree.py(), |options| options.to_writer(FileObject(file), &value))
    }
}

impl Converter {
    fn run(
        &self,
        py: Python<'_>,
        work: impl FnOnce(ConvertOptions) -> treepack::Result<()> + Send,
    ) -> PyResult<()> {
        let (sender, warnings) = mpsc::channel();
        released(py, || {
            work(self.0.clone().on_warning(move |message| drop(sender.send(message.to_owned()))))
        })?;
        warnings
            .try_iter()
            .try_for_each(|message| py.import("treepack._errors")?.call_method1("warn", (message,)).map(drop))
    }
}
