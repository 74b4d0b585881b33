//! The rules of a partial restore, for a binding that walks trees of its own.

use treepack_core::{DType, Difference, DifferenceKind, Result};

use super::leaves::renamed;
use super::{PartialRestore, Report};
use crate::tree::Array;

/// What became of a leaf.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It has the saved value.
    Restored,
    /// It has the saved value, in another dtype.
    Cast,
    /// It was not saved, or was not looked at.
    Missing,
    /// It was saved and has no place. The text describes it.
    Unexpected(String),
    /// The text says how it differs.
    Mismatched(String),
}

/// A [`PartialRestore`], a step at a time.
#[derive(Clone, Copy, Debug)]
pub struct Rules<'a>(pub &'a PartialRestore);

impl Rules<'_> {
    /// Whether a rename may move a part of what is at this path, and not just all of it.
    pub fn splits(&self, path: &str) -> bool {
        self.0.renames.iter().any(|(old, _)| old.strip_prefix(path).is_some_and(|rest| rest.starts_with('/')))
    }

    /// The new paths for all of a saved tree's subtrees, none of which it [splits](Self::splits).
    pub fn renamed(&self, paths: Vec<String>) -> Result<Vec<String>> {
        let renamed = renamed(paths.into_iter().map(|path| (path, ())).collect(), &self.0.renames)?;
        Ok(renamed.into_iter().map(|(path, ())| path).collect())
    }

    /// Whether the leaf at this path is looked at.
    pub fn includes(&self, path: &str) -> bool {
        self.0.scope().has(path)
    }

    /// The array in this dtype, if it has another and may be cast.
    pub fn cast(&self, array: &Array, dtype: &DType) -> Option<Array> {
        Some(self.0.cast(array, dtype)?.with_placement(array.placement()).with_suitable_hint(array.hint()))
    }

    /// Takes the outcome for every leaf of either tree, and fails if any is not allowed.
    pub fn report(&self, leaves: Vec<(String, Outcome)>) -> Result<Report> {
        let (mut saved, mut places): (Vec<_>, Vec<_>) =
            leaves.into_iter().partition(|(_, outcome)| matches!(outcome, Outcome::Unexpected(_)));
        let mut report =
            Report { unselected: self.0.select_from(&mut saved, &mut places)?, ..Report::default() };
        for (path, outcome) in places.into_iter().chain(saved) {
            match outcome {
                Outcome::Restored => report.restored.push(path),
                Outcome::Cast => {
                    report.cast.push(path.clone());
                    report.restored.push(path);
                }
                Outcome::Missing => report.note_missing(path),
                Outcome::Unexpected(what) => report.note_unexpected(&path, what),
                Outcome::Mismatched(how) => {
                    report.mismatched.push(Difference::new(path, DifferenceKind::Node, how))
                }
            }
        }
        self.0.check(&report).map(|()| report)
    }
}
