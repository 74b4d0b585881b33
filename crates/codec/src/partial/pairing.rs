//! Finding the saved leaf for each of the target's, and what is left over on either side.

use std::collections::{HashMap, HashSet};

use treepack_core::text::Excerpt;
use treepack_core::{Difference, DifferenceKind, Error, Result};

use super::PartialRestore;
use super::leaves::{Leaves, renamed};
use super::report::Report;
use crate::select::{Selection, nothing_matches};
use crate::tree::{Summary, Value};

/// Each place with what goes in it.
type Pairs<Place, New> = Vec<(Place, New)>;

impl PartialRestore {
    /// `fit` gives what goes in a place and whether it is cast. A saved leaf with no place is unexpected if
    /// it `counts`.
    pub(super) fn pair<Place, New>(
        &self,
        saved: Leaves<'_>,
        places: Vec<(String, Place)>,
        counts: impl Fn(&Value) -> bool,
        fit: impl Fn(&str, &Place, &Value) -> Result<(New, bool), Difference>,
    ) -> Result<(Pairs<Place, New>, Report)> {
        let mut leaves = renamed(saved, &self.renames)?;
        let places = self.selected(&mut leaves, places)?;
        let mut by_path = HashMap::with_capacity(leaves.len());
        if let Some((path, _)) =
            leaves.iter().find(|(path, leaf)| by_path.insert(path.as_str(), &**leaf).is_some())
        {
            return Err(Error::invalid(format_args!(
                "the renames give two saved leaves the path {}",
                Excerpt(path)
            )));
        }

        let (mut pairs, mut report, mut placed) = (Vec::new(), Report::default(), HashSet::new());
        for (path, place) in places {
            let found =
                by_path.get_key_value(path.as_str()).inspect(|(saved_path, _)| placed.extend([**saved_path]));
            match found.map(|(_, leaf)| fit(&path, &place, leaf)) {
                None => {
                    report.missing.push(Difference::new(path, DifferenceKind::Missing, "it was not saved"))
                }
                Some(Err(mismatch)) => report.mismatched.push(mismatch),
                Some(Ok((new, is_cast))) => {
                    report.cast.extend(is_cast.then(|| path.clone()));
                    report.restored.push(path);
                    pairs.push((place, new));
                }
            }
        }
        for (path, leaf) in
            leaves.iter().filter(|(path, leaf)| counts(leaf) && !placed.contains(path.as_str()))
        {
            let description = format!("the target has no place for {}", Summary(leaf));
            report.unexpected.push(Difference::new(path, DifferenceKind::Unexpected, description));
        }
        self.check(&report).map(|()| (pairs, report))
    }

    fn selected<Leaf, Place>(
        &self,
        leaves: &mut Vec<(String, Leaf)>,
        mut places: Vec<(String, Place)>,
    ) -> Result<Vec<(String, Place)>> {
        let Some(patterns) = &self.patterns else { return Ok(places) };
        let mut selection = Selection::of(patterns);
        leaves.retain(|(path, _)| selection.has(path));
        places.retain(|(path, _)| selection.has(path));
        let unmatched = selection.unmatched();
        if unmatched.is_empty() { Ok(places) } else { Err(nothing_matches(&unmatched)) }
    }

    fn check(&self, report: &Report) -> Result<()> {
        let kinds = [
            (self.allows_missing, &report.missing),
            (self.allows_unexpected, &report.unexpected),
            (self.allows_mismatched, &report.mismatched),
        ];
        let refused: Vec<_> = kinds
            .into_iter()
            .filter(|(is_allowed, _)| !is_allowed)
            .flat_map(|(_, found)| found.clone())
            .collect();
        if !refused.is_empty() {
            return Err(Error::listing(
                format_args!("the saved tree does not fit the target in {} places:", refused.len()),
                refused,
            ));
        }
        // With everything allowed, a wrong prefix would pass for a restore.
        let passed_over: Vec<_> = kinds.into_iter().flat_map(|(_, found)| found.clone()).collect();
        if report.restored.is_empty() {
            return Err(Error::listing("nothing of the saved tree fits the target", passed_over));
        }
        Ok(())
    }
}
