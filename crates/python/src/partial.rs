//! The rules of a warm start. The package walks the trees.

use pyo3::prelude::*;
use treepack::Difference;
use treepack_codec::format::{Outcome, Rules};

use crate::array::{Array, DType};
use crate::call::OrRaise;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    rename: Vec<(String, String)>,
    select: Option<Vec<String>>,
    exclude: Vec<String>,
    allow_missing: bool,
    allow_unexpected: bool,
    allow_mismatched: bool,
    cast_floats: bool,
}

#[pyclass(frozen, module = "treepack._engine")]
pub struct PartialRestore(treepack_codec::PartialRestore);

#[pymethods]
impl PartialRestore {
    #[new]
    fn new(options: Options) -> Self {
        let restore = treepack_codec::PartialRestore::new()
            .exclude(options.exclude)
            .allow_missing(options.allow_missing)
            .allow_unexpected(options.allow_unexpected)
            .allow_mismatched(options.allow_mismatched)
            .cast_floats(options.cast_floats);
        let restore = options.select.into_iter().fold(restore, |restore, patterns| restore.select(patterns));
        Self(options.rename.iter().fold(restore, |restore, (old, new)| restore.rename(old, new)))
    }

    fn splits(&self, path: &str) -> bool {
        Rules(&self.0).splits(path)
    }

    fn renamed(
        &self,
        py: Python<'_>,
        paths: Vec<String>,
        file: Option<std::path::PathBuf>,
    ) -> PyResult<Vec<String>> {
        Rules(&self.0).renamed(paths).map_err(|error| error.in_file(file.as_deref())).or_raise(py)
    }

    fn includes(&self, path: &str) -> bool {
        Rules(&self.0).includes(path)
    }

    fn cast(&self, array: &Array, dtype: &DType) -> Option<Array> {
        Rules(&self.0).cast(&array.0, &dtype.0).map(Array::from)
    }

    /// Takes each leaf's path, outcome and description. Gives the report's lists of paths, and its text.
    fn report(
        &self,
        py: Python<'_>,
        leaves: Vec<(String, String, String)>,
        file: Option<std::path::PathBuf>,
    ) -> PyResult<([Vec<String>; 6], String)> {
        let outcome = |(path, name, text): (_, String, _)| match &*name {
            "restored" => (path, Outcome::Restored),
            "cast" => (path, Outcome::Cast),
            "unexpected" => (path, Outcome::Unexpected(text)),
            "mismatched" => (path, Outcome::Mismatched(text)),
            _ => (path, Outcome::Missing),
        };
        let report = Rules(&self.0).report(leaves.into_iter().map(outcome).collect());
        let report = report.map_err(|error| error.in_file(file.as_deref())).or_raise(py)?;
        let paths = |found: &[Difference]| found.iter().map(|each| each.path().to_owned()).collect();
        let [restored, cast, unselected] =
            [report.restored(), report.cast(), report.unselected()].map(<[_]>::to_vec);
        let [missing, unexpected, mismatched] =
            [report.missing(), report.unexpected(), report.mismatched()].map(paths);
        Ok(([restored, cast, unselected, missing, unexpected, mismatched], report.to_string()))
    }
}
