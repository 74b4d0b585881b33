//! What a partial restore did.

use std::fmt::{self, Display};

use treepack_core::text::Excerpt;
use treepack_core::{Difference, DifferenceKind};

/// What a [`PartialRestore`](super::PartialRestore) did with each leaf, by the target's paths. It displays as
/// the counts, and a line for each leaf that was passed over.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) restored: Vec<String>,
    pub(super) cast: Vec<String>,
    pub(super) unselected: Vec<String>,
    pub(super) missing: Vec<Difference>,
    pub(super) unexpected: Vec<Difference>,
    pub(super) mismatched: Vec<Difference>,
}

impl Report {
    /// The leaves that now have the saved values.
    pub fn restored(&self) -> &[String] {
        &self.restored
    }

    /// Those of the restored leaves that were saved with another dtype.
    pub fn cast(&self) -> &[String] {
        &self.cast
    }

    /// The target's leaves that were not selected, or were excluded.
    pub fn unselected(&self) -> &[String] {
        &self.unselected
    }

    /// The target's leaves that were not saved.
    pub fn missing(&self) -> &[Difference] {
        &self.missing
    }

    /// The saved leaves that the target has no place for.
    pub fn unexpected(&self) -> &[Difference] {
        &self.unexpected
    }

    /// The leaves that differ in kind, dtype or shape.
    pub fn mismatched(&self) -> &[Difference] {
        &self.mismatched
    }
}

impl Report {
    pub(super) fn note_missing(&mut self, path: String) {
        self.missing.push(Difference::new(path, DifferenceKind::Missing, "it was not saved"));
    }

    pub(super) fn note_unexpected(&mut self, path: &str, what: impl Display) {
        let description = format!("the target has no place for {what}");
        self.unexpected.push(Difference::new(path, DifferenceKind::Unexpected, description));
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let passed_over = [&self.missing, &self.unexpected, &self.mismatched];
        let ([missing, unexpected, mismatched], restored, cast) =
            (passed_over.map(Vec::len), self.restored.len(), self.cast.len());
        write!(
            f,
            "{restored} restored ({cast} cast), {missing} missing, {unexpected} unexpected, {mismatched} mismatched"
        )?;
        if let [first, others @ ..] = &self.unselected[..] {
            write!(f, ", {} not selected, such as {}", 1 + others.len(), Excerpt(first))?;
        }
        passed_over.into_iter().flatten().try_for_each(|difference| write!(f, "\n  {difference}"))
    }
}
