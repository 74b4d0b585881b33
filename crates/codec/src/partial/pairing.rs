//! Finding the saved leaf for each of the target's, and what is left over on either side.

use std::collections::{HashMap, HashSet};

use treepack_core::text::Excerpt;
use treepack_core::{Difference, Error, Result};

use super::PartialRestore;
use super::leaves::{Leaves, renamed};
use super::report::Report;
use crate::select::{Selection, nothing_matches};
use crate::tree::{Summary, Value};

/// Each place with what goes in it.
type Pairs<Place, New> = Vec<(Place, New)>;

pub(super) struct Scope<'a> {
    selected: Option<Selection<'a>>,
    excluded: Selection<'a>,
}

impl Scope<'_> {
    /// Both are asked, so that each notes the patterns that match.
    pub fn has(&mut self, path: &str) -> bool {
        self.selected.as_mut().is_none_or(|selected| selected.has(path)) & !self.excluded.has(path)
    }
}

impl PartialRestore {
    /// `fit` gives what goes in a place and whether it is cast. A saved leaf with no place is unexpected if
    /// it `counts`.
    pub(super) fn pair<Place, New>(
        &self,
        saved: Leaves<'_>,
        mut places: Vec<(String, Place)>,
        counts: impl Fn(&Value) -> bool,
        fit: impl Fn(&str, &Place, &Value) -> Result<(New, bool), Difference>,
    ) -> Result<(Pairs<Place, New>, Report)> {
        let mut leaves = renamed(saved, &self.renames)?;
        let unselected = self.select_from(&mut leaves, &mut places)?;
        let mut by_path = HashMap::with_capacity(leaves.len());
        if let Some((path, _)) =
            leaves.iter().find(|(path, leaf)| by_path.insert(path.as_str(), &**leaf).is_some())
        {
            return Err(Error::invalid(format_args!(
                "the renames give two saved leaves the path {}",
                Excerpt(path)
            )));
        }

        let (mut pairs, mut report, mut placed) =
            (Vec::new(), Report { unselected, ..Report::default() }, HashSet::new());
        for (path, place) in places {
            let found =
                by_path.get_key_value(path.as_str()).inspect(|(saved_path, _)| placed.extend([**saved_path]));
            match found.map(|(_, leaf)| fit(&path, &place, leaf)) {
                None => report.note_missing(path),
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
            report.note_unexpected(path, Summary(leaf));
        }
        self.check(&report).map(|()| (pairs, report))
    }

    /// Takes out what is not looked at, and gives the paths of such places.
    pub(super) fn select_from<Leaf, Place>(
        &self,
        leaves: &mut Vec<(String, Leaf)>,
        places: &mut Vec<(String, Place)>,
    ) -> Result<Vec<String>> {
        let mut scope = self.scope();
        leaves.retain(|(path, _)| scope.has(path));
        let left = Vec::from_iter(places.extract_if(.., |(path, _)| !scope.has(path)).map(|(path, _)| path));
        let unmatched =
            Vec::from_iter(scope.selected.iter().chain([&scope.excluded]).flat_map(Selection::unmatched));
        if unmatched.is_empty() { Ok(left) } else { Err(nothing_matches(&unmatched)) }
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        Scope {
            selected: self.patterns.as_deref().map(Selection::of),
            excluded: Selection::of(&self.exclusions),
        }
    }

    pub(super) fn check(&self, report: &Report) -> Result<()> {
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
            let places = if refused.len() == 1 { "place" } else { "places" };
            return Err(Error::listing(
                format_args!("the saved tree does not fit the target in {} {places}:", refused.len()),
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
