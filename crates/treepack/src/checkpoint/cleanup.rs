//! Removing old steps and leftovers, at a cost that does not grow with the number of steps that are kept.
//!
//! The folder is scanned once, and again only after something has gone wrong. A failure here loses nothing, so it
//! is a warning and never stops a save.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use treepack_core::parallel::lock;

use super::manifest::Manifest;
use super::options::Report;
use super::retention::Retention;
use super::step::Step;
use super::step_store::{Occasion, Scan, State, StepStore};
use crate::{Error, Result};

/// How many of the steps that each rule keeps have their manifests read again before another step is removed.
const MAX_RECHECKED: usize = 8;

/// The numbers of the steps that have been found damaged.
pub(super) type Damaged = Arc<Mutex<BTreeSet<u64>>>;

pub(super) struct Cleanup {
    store: Arc<dyn StepStore>,
    retention: Retention,
    damaged: Damaged,
    warn: Report,
    /// `None` until the next scan.
    known: Mutex<Option<Known>>,
    /// So that a lasting problem is reported once.
    reported: Mutex<HashSet<String>>,
}

struct Known {
    /// In order: those that may yet be removed, and those that a rule counts.
    steps: Vec<Step>,
    /// An unfinished step that can be cleared once a later one is whole.
    unfinished: Option<u64>,
}

impl Cleanup {
    pub fn new(store: Arc<dyn StepStore>, retention: Retention, damaged: Damaged, warn: Report) -> Self {
        Self { store, retention, damaged, warn, known: Mutex::default(), reported: Mutex::default() }
    }

    /// Reads every manifest, and clears what a kill has left. Fails only if the folder cannot be listed.
    pub fn scan(&self, occasion: Occasion) -> Result<Scan> {
        self.forget();
        let mut scan = self.store.tidy(occasion)?;
        scan.problems.drain(..).for_each(|problem| self.warn(problem.about("an old step is left as it is")));
        Ok(scan)
    }

    /// For when the folder has changed in any way but a save that succeeded.
    pub fn forget(&self) {
        *lock(&self.known) = None;
    }

    /// Call it once the step is durable.
    pub fn after_commit(&self, manifest: Manifest) {
        let number = manifest.step;
        lock(&self.damaged).remove(&number);
        if let Err(error) = self.store.remove_leftovers(&manifest) {
            self.warn(error.about("removing leftover files failed"));
        }
        let step = Step { folder: self.store.step_folder(number), manifest };
        if let Err(error) = self.remove_expired(step) {
            self.warn(error.about("removing old steps failed"));
        }
    }

    fn remove_expired(&self, newest: Step) -> Result<()> {
        if self.retention.keeps_all() {
            return Ok(());
        }
        let known = lock(&self.known)
            .take()
            .filter(|known| known.unfinished.is_none_or(|step| step > newest.number()));
        let known = known.map(|mut known| {
            known.steps.push(newest);
            self.drop_damaged(&mut known.steps);
            known
        });
        let mut known = match known {
            Some(known) if self.is_current(&known.steps) => known,
            _ => {
                let Scan { mut whole, unfinished, .. } = self.scan(Occasion::Retention)?;
                let unfinished =
                    unfinished.into_iter().find(|&step| Some(step) > whole.last().map(Step::number));
                self.drop_damaged(&mut whole);
                Known { steps: whole, unfinished }
            }
        };

        let expired = self.retention.expired(&known.steps);
        let failures = Vec::from_iter(expired.iter().filter_map(|&number| self.store.remove(number).err()));
        let counted = self.retention.counted(&known.steps, usize::MAX);
        known.steps.retain(|step| counted.contains(&step.number()));
        // After a failure, the next save scans the folder and tries again.
        *lock(&self.known) = failures.is_empty().then_some(known);
        failures.into_iter().for_each(|error| self.warn(error.about("removing old steps failed")));
        Ok(())
    }

    /// A damaged step must not take the place of a good one, and may hold data to salvage.
    fn drop_damaged(&self, steps: &mut Vec<Step>) {
        let damaged = lock(&self.damaged);
        steps.retain(|step| !damaged.contains(&step.number()));
    }

    /// Whether the steps that would be removed, and the first of those that stay in their place, are still there.
    fn is_current(&self, steps: &[Step]) -> bool {
        let mut numbers = self.retention.expired(steps);
        if !numbers.is_empty() {
            numbers.extend(self.retention.counted(steps, MAX_RECHECKED));
        }
        numbers.into_iter().all(|number| match self.store.state(number) {
            Ok(State::Whole(now)) => steps.iter().any(|step| step.manifest.main == now.manifest.main),
            Ok(_) => false,
            Err(error) => {
                self.warn(error.about("an old step is left as it is"));
                false
            }
        })
    }

    fn warn(&self, problem: Error) {
        let text = format!("{problem:#}");
        if lock(&self.reported).insert(text.clone()) {
            tracing::warn!(problem = text, "cleaning up the folder failed");
            (self.warn)(problem);
        }
    }
}
