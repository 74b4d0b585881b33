//! Telling the steps of a run that has diverged from its healthy ones.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use treepack_core::text::Printable;
use treepack_step::Digest;

use super::contents::Contents;
use super::step::Step;
use crate::load::Purpose;
use crate::{LoadOptions, Result, Value};

/// What a manifest keeps. The next step is judged by this alone, so the last healthy one need not be there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Health {
    /// The paths of the arrays that have NaNs in the last healthy step, which may be this one.
    expected_nans: Vec<String>,
    #[serde(rename = "new_nans")]
    pub nans: Option<Nans>,
}

/// The NaNs that make a step unhealthy, as they were when they first appeared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Nans {
    /// The first step that had them. It may have been removed since.
    pub first_step: u64,
    /// The path of the first array that had them there.
    pub array: String,
    /// How many that array had.
    pub count: u64,
    /// How many other arrays had new NaNs in that step.
    pub other_arrays: usize,
    /// The step before it.
    pub last_healthy_step: u64,
}

/// As in `NaNs since step 7, in /params/w and 2 more arrays`.
impl fmt::Display for Nans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let array = if self.array.is_empty() { "the array" } else { &self.array };
        write!(f, "NaNs since step {}, in {}", self.first_step, Printable(array))?;
        match self.other_arrays {
            0 => Ok(()),
            1 => f.write_str(" and 1 more array"),
            count => write!(f, " and {count} more arrays"),
        }
    }
}

impl Health {
    /// `digests` are those of the tree's arrays, in order. A run's first step is healthy, whatever it has.
    pub fn judge<'a>(
        step: u64,
        tree: &Value,
        digests: impl Iterator<Item = &'a Digest> + Clone,
        previous: Option<&Step>,
    ) -> Self {
        let mut found = Vec::new();
        if digests.clone().any(|digest| digest.nans > 0) {
            let counts = tree.arrays().zip(digests).map(|((path, _), digest)| (path, digest.nans));
            found.extend(counts.filter(|(_, count)| *count > 0));
        }
        Self::of(step, found, previous)
    }

    /// `found` has the path and the count of each array that has NaNs.
    pub fn of(step: u64, found: Vec<(String, u64)>, previous: Option<&Step>) -> Self {
        let paths = || Vec::from_iter(found.iter().map(|(path, _)| path.clone()));
        let Some(previous) = previous.filter(|_| !found.is_empty()) else {
            return Self { expected_nans: paths(), nans: None };
        };
        let expected_nans = match &previous.manifest.health {
            Some(health) => health.expected_nans.clone(),
            // If that step cannot be read, it is safer to keep it.
            None => with_nans(previous, paths()).unwrap_or_default(),
        };
        let expected = HashSet::<_>::from_iter(&expected_nans);
        let mut new = found.iter().filter(|(path, _)| !expected.contains(path));
        let Some((array, count)) = new.next().cloned() else {
            return Self { expected_nans: paths(), nans: None };
        };
        let (other_arrays, last_healthy_step) = (new.count(), previous.number());
        let first = Nans { first_step: step, array, count, other_arrays, last_healthy_step };
        Self { nans: previous.nans().cloned().or(Some(first)), expected_nans }
    }
}

/// Those of `paths` that have NaNs in a step whose manifest does not say.
fn with_nans(step: &Step, paths: Vec<String>) -> Result<Vec<String>> {
    let options = LoadOptions::new();
    let (document, _) =
        Contents::of(step, &options)?.parse(&options, Purpose::Open, &tracing::Span::none())?;
    let (tree, mut found) = (document.into_tree(), Vec::new());
    for path in paths {
        let stats = tree.get(&path).and_then(Value::as_array).map(|array| array.stats()).transpose()?;
        found.extend(stats.flatten().is_some_and(|stats| stats.nan_count() > 0).then_some(path));
    }
    Ok(found)
}
