//! Many files as a stream of blocks.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, mpsc};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use treepack::{Error, Value, npy};
use treepack_core::parallel::lock;

use crate::call::{exception, released};
use crate::files::Loader;
use crate::process::Exclusive;
use crate::tree::from_value;

type Columns<'py> = Vec<(String, Bound<'py, PyAny>)>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    batch_size: Option<usize>,
    shuffle: Option<u64>,
    shard: (usize, usize),
    rows: (usize, Option<usize>),
    extensions: Option<Vec<String>>,
    include_paths: bool,
    hive_partitions: bool,
    ignore_missing_paths: bool,
    skip_bad_files: bool,
    prefetch_threads: Option<usize>,
    prefetch_bytes: Option<usize>,
}

#[pyclass(frozen, module = "treepack._engine")]
pub struct Dataset {
    dataset: npy::Dataset,
    skips_bad_files: bool,
}

#[pymethods]
impl Dataset {
    #[new]
    fn new(inputs: Vec<PathBuf>, loader: &Loader, options: Options) -> Self {
        let mut dataset = (loader.0.dataset(&inputs))
            .shard(options.shard.0, options.shard.1)
            .rows(options.rows.0..options.rows.1.unwrap_or(usize::MAX))
            .include_paths(options.include_paths)
            .hive_partitions(options.hive_partitions)
            .ignore_missing_paths(options.ignore_missing_paths);
        dataset = options.batch_size.into_iter().fold(dataset, npy::Dataset::batch_size);
        dataset = options.shuffle.into_iter().fold(dataset, npy::Dataset::shuffle);
        dataset = options.extensions.into_iter().fold(dataset, npy::Dataset::extensions);
        dataset = options.prefetch_threads.into_iter().fold(dataset, npy::Dataset::prefetch_threads);
        dataset = options.prefetch_bytes.into_iter().fold(dataset, npy::Dataset::prefetch_bytes);
        Self { dataset, skips_bad_files: options.skip_bad_files }
    }

    fn files(&self, py: Python<'_>) -> PyResult<Vec<OsString>> {
        Ok(released(py, || self.dataset.files())?.into_iter().map(Into::into).collect())
    }

    fn blocks(&self, py: Python<'_>) -> PyResult<Blocks> {
        let ((report, skipped), mut dataset) = (mpsc::channel(), self.dataset.clone());
        if self.skips_bad_files {
            dataset = dataset.skip_bad_files(move |error| drop(report.send(error)));
        }
        let blocks = Exclusive::new("dataset's iterator", released(py, || dataset.blocks())?);
        Ok(Blocks { blocks, skipped: Mutex::new(skipped) })
    }
}

#[pyclass(frozen, module = "treepack._engine")]
pub struct Blocks {
    blocks: Exclusive<npy::Blocks>,
    skipped: Mutex<mpsc::Receiver<Error>>,
}

#[pymethods]
impl Blocks {
    /// Each column with its name: a [`Column`], or the plain tree of an array of objects.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Columns<'py>>> {
        let Some(block) = released(py, || self.blocks.with(|blocks| blocks.next().transpose()))? else {
            return Ok(None);
        };
        let columns: Vec<_> =
            block.columns().map(|(name, column)| (name.to_owned(), column.clone())).collect();
        drop(block);
        let convert = |column| match column {
            Value::Array(array) => released(py, || Column::of(array))?.into_bound_py_any(py),
            objects => from_value(py, objects, None)?.into_bound_py_any(py),
        };
        columns
            .into_iter()
            .map(|(name, column)| Ok((name, convert(column)?)))
            .collect::<PyResult<_>>()
            .map(Some)
    }

    /// The errors of the files that were passed over since the last call.
    fn skipped<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let errors: Vec<_> = lock(&self.skipped).try_iter().collect();
        errors.iter().map(|error| exception(py, error)).collect()
    }
}

/// The memory that a column was read into, for a NumPy array to use as it is.
#[pyclass(frozen, module = "treepack._engine")]
pub struct Column {
    #[pyo3(get)]
    dtype: String,
    #[pyo3(get)]
    shape: Vec<usize>,
    #[pyo3(get)]
    address: usize,
    #[pyo3(get)]
    nbytes: usize,
    _memory: Box<dyn AsMut<[u8]> + Send + Sync>,
}

impl Column {
    fn of(array: treepack::Array) -> treepack::Result<Self> {
        let (dtype, shape, nbytes) = (array.dtype().to_string(), array.shape().to_vec(), array.byte_len());
        let mut memory = array.into_memory()?;
        let address = (*memory).as_mut().as_mut_ptr().expose_provenance();
        Ok(Self { dtype, shape, address, nbytes, _memory: memory })
    }
}
