//! The options of a save and of a load, and the calls that use them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use treepack::{
    Compression, Dialect, Format, Leeway, LeftOut, Limits, LoadOptions, Placement, SaveOptions, Value,
};
use treepack_core::parallel::lock;

use crate::array::{Array, DType};
use crate::buffer::Buffer;
use crate::call::{OrRaise, released};
use crate::progress::Progress;
use crate::stream::FileObject;
use crate::tree::{Opened, from_value, to_value};

fn choose<T: Copy>(option: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        PyValueError::new_err(format!("{option} must be one of {names:?}, not {name:?}"))
    })
}

/// The format that a file's name asks for.
#[pyfunction]
pub fn format_of(path: PathBuf) -> Option<&'static str> {
    Format::from_extension(path).map(Format::name)
}

/// So that a change of the working directory cannot move it.
#[pyfunction]
pub fn absolute(py: Python<'_>, path: PathBuf) -> PyResult<std::ffi::OsString> {
    Ok(treepack_store::Location::parse(path).or_raise(py)?.absolute().path().into())
}

/// Refuses a URL that has credentials, before any message can show them.
#[pyfunction]
pub fn check_path(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    treepack_store::Location::parse(path).map(drop).or_raise(py)
}

#[pyfunction]
pub fn is_selected(patterns: Vec<String>, paths: Vec<String>) -> Vec<bool> {
    treepack_codec::format::is_selected(&patterns, &paths)
}

#[pyclass(frozen, module = "treepack._engine")]
pub struct Saver(pub SaveOptions);

#[pymethods]
impl Saver {
    #[new]
    #[pyo3(signature = (*, dialect="native", sync=true, format=None, compression=None, deflate=false, metadata=None, wait_for_gpu=true, progress=None))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        dialect: &str,
        sync: bool,
        format: Option<&str>,
        compression: Option<&str>,
        deflate: bool,
        metadata: Option<BTreeMap<String, String>>,
        wait_for_gpu: bool,
        progress: Option<&Progress>,
    ) -> PyResult<Self> {
        let dialect = choose("dialect", dialect, &[("native", Dialect::Native), ("jaxns", Dialect::Jaxns)])?;
        let mut options = SaveOptions::new()
            .dialect(dialect)
            .sync(sync)
            .deflate(deflate)
            .wait_for_gpu(wait_for_gpu)
            .metadata(metadata.unwrap_or_default());
        if let Some(name) = format {
            options = options.format(choose(
                "format",
                name,
                &Vec::from_iter(Format::all().map(|format| (format.name(), format))),
            )?);
        }
        if let Some(name) = compression {
            let choices =
                [("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];
            options = options.compression(choose("compression", name, &choices)?);
        }
        Ok(Self(progress.map(Progress::reporter).into_iter().fold(options, SaveOptions::progress)))
    }

    fn to_path(&self, path: PathBuf, tree: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = to_value(tree)?;
        released(tree.py(), || self.0.save(path, &value))
    }

    fn to_file(&self, file: Py<PyAny>, tree: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = to_value(tree)?;
        released(tree.py(), || self.0.to_writer(FileObject(file), &value))
    }
}

#[pyclass(frozen, module = "treepack._engine")]
pub struct Loader(pub LoadOptions, Arc<Mutex<Found>>);

/// About the file or the step that has just been opened.
#[derive(Default)]
struct Found {
    leeway: Vec<Leeway>,
    partial: Vec<(String, Option<bool>)>,
    differing: Vec<String>,
}

#[pymethods]
impl Loader {
    #[new]
    #[pyo3(signature = (*, will_load, root="", select=None, checksums=true, flat=false, max_bytes=None, void_dtype=None, rank=None, is_matched=false, is_lenient=false, progress=None))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        will_load: bool,
        root: &str,
        select: Option<Vec<String>>,
        checksums: bool,
        flat: bool,
        max_bytes: Option<u64>,
        void_dtype: Option<&DType>,
        rank: Option<usize>,
        is_matched: bool,
        is_lenient: bool,
        progress: Option<&Progress>,
    ) -> Self {
        let options = LoadOptions::new()
            .opens_to_load(will_load)
            .root(root)
            .checksums(checksums)
            .flat(flat)
            .limits(limits(max_bytes));
        let options =
            void_dtype.into_iter().fold(options, |options, dtype| options.void_dtype(dtype.0.clone()));
        let options = progress.map(Progress::reporter).into_iter().fold(options, LoadOptions::progress);
        let (mut options, found) =
            (rank.into_iter().fold(options, LoadOptions::rank), Arc::<Mutex<Found>>::default());
        if is_matched {
            let [of_ranks, of_file] = [found.clone(), found.clone()];
            options = options
                .keys_of_all_ranks(move |paths| lock(&of_ranks).partial = paths)
                .for_live_tree(move |leeway| lock(&of_file).leeway.push(leeway));
        }
        // The caller leaves parts out, and so decides what matters.
        if is_lenient {
            let found = found.clone();
            options = options.keep_unreadable(true).on_left_out(move |what| {
                if let LeftOut::OtherRanks(paths) = what {
                    lock(&found).differing = paths;
                }
                Ok(())
            });
        }
        Self(select.into_iter().fold(options, LoadOptions::select), found)
    }

    /// The keys that only some ranks saved in the step that has just been opened, and whether each is this one's.
    fn take_partial_keys(&self) -> Vec<(String, Option<bool>)> {
        std::mem::take(&mut lock(&self.1).partial)
    }

    /// The tied names, if the file stores a tied array once; whether it lacks empty dicts; and whether it is leaves.
    fn take_leeway(&self) -> (Option<Vec<String>>, bool, bool) {
        let mut found = (None::<Vec<_>>, false, false);
        for leeway in std::mem::take(&mut lock(&self.1).leeway) {
            match leeway {
                Leeway::TiedNames(paths) => found.0.get_or_insert_default().extend(paths),
                Leeway::EmptyDicts => found.1 = true,
                Leeway::Leaves => found.2 = true,
                _ => {}
            }
        }
        found
    }

    /// For a lenient restore: the paths in that step at which the first rank's value stands for different ones.
    fn take_differing(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.1).differing)
    }

    /// Fails if a load may not allocate these. The default limit is the host's memory, and a GPU may have more.
    #[staticmethod]
    fn check_bytes(py: Python<'_>, arrays: Vec<Bound<'_, Array>>, max_bytes: Option<u64>) -> PyResult<()> {
        let arrays = arrays.iter().map(|array| &array.get().0);
        let counted = arrays.filter(|array| max_bytes.is_some() || array.placement() == Placement::Host);
        // What is left of the host's memory is for `fill` to check, which knows where each array goes.
        limits(max_bytes.or(Some(treepack_core::memory::machine_bytes())))
            .check_bytes(counted.map(treepack::Array::byte_len).fold(0, usize::saturating_add))
            .or_raise(py)
    }

    fn open_path<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Opened<'py>> {
        self.open(py, Some(&path), |options| options.open(&path))
    }

    fn open_file<'py>(&self, py: Python<'py>, file: Py<PyAny>) -> PyResult<Opened<'py>> {
        self.open(py, None, |options| options.open_reader(FileObject(file)))
    }

    fn open_bytes<'py>(&self, data: &Bound<'py, PyAny>) -> PyResult<Opened<'py>> {
        let input = Arc::new(Buffer::readable(data)?);
        self.open(data.py(), None, |options| options.open_input(input))
    }
}

fn limits(max_bytes: Option<u64>) -> Limits {
    max_bytes.into_iter().fold(Limits::new(), Limits::max_bytes)
}

impl Loader {
    fn open<'py>(
        &self,
        py: Python<'py>,
        file: Option<&Path>,
        open: impl FnOnce(LoadOptions) -> treepack::Result<Value> + Send,
    ) -> PyResult<Opened<'py>> {
        let (sender, left_out) = mpsc::channel();
        let tree =
            released(py, || open(self.0.clone().on_left_out(move |what| sender.send(what).or(Ok(())))))?;
        for what in left_out.try_iter().filter(|what| !matches!(what, LeftOut::Metadata(_))) {
            let message = file.map_or(what.to_string(), |file| format!("{}: {what}", file.display()));
            py.import("treepack._errors")?.call_method1("warn", (message,))?;
        }
        from_value(py, tree, file)
    }
}
