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
    /// In order: those that may yet be removed, those that a rule counts, and the two newest of the others.
    steps: Vec<Step>,
    /// The first save that is later than this scans the folder again, to clear what is unfinished.
    scan_after: Option<u64>,
}

impl Cleanup {
    pub fn new(store: Arc<dyn StepStore>, retention: Retention, damaged: Damaged, warn: Report) -> Self {
        Self { store, retention, damaged, warn, known: Mutex::default(), reported: Mutex::default() }
    }

    /// Reads every manifest, and clears what a kill has left.
    pub fn scan(&self, occasion: Occasion) -> Result<Scan> {
        self.forget();
        let mut scan = self.store.tidy(occasion)?;
        scan.problems.drain(..).for_each(|problem| self.warn(problem.about("an old step is left as it is")));
        let newest = scan.whole.last().map(Step::number).filter(|_| occasion == Occasion::Retention);
        let scan_after = scan.unfinished.iter().copied().find(|&step| Some(step) > newest);
        *lock(&self.known) = Some(Known { steps: scan.whole.clone(), scan_after });
        Ok(scan)
    }

    /// In order: the two newest that are not known to be damaged, and all that retention has yet to judge.
    pub fn good_steps(&self) -> Result<Vec<Step>> {
        let known = lock(&self.known).as_ref().map(|known| known.steps.clone());
        let mut steps = known.map_or_else(|| self.scan(Occasion::Request).map(|scan| scan.whole), Ok)?;
        self.drop_damaged(&mut steps);
        Ok(steps)
    }

    /// The newest of `steps` that will stay once the step with this manifest is saved.
    pub fn fallback<'s>(&self, steps: &'s [Step], manifest: &Manifest) -> Option<&'s Step> {
        let new = Step { folder: self.store.step_folder(manifest.step), manifest: manifest.clone() };
        let expired = self.retention.expired(&[steps, &[new]].concat());
        steps.iter().rfind(|step| expired.binary_search(&step.number()).is_err())
    }

    /// For damage that a save has found in an earlier step.
    pub fn note_damage(&self, step: u64, cause: Error) {
        lock(&self.damaged).insert(step);
        self.warn(
            cause.about(format_args!("step {step} is damaged, so its unchanged arrays were written again")),
        );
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
        let is_due = |known: &Known| {
            !self.retention.keeps_all() && known.scan_after.is_some_and(|step| step < newest.number())
        };
        let known = lock(&self.known).take().filter(|known| !is_due(known)).map(|mut known| {
            known.steps.retain(|step| step.number() < newest.number());
            known.steps.push(newest);
            self.drop_damaged(&mut known.steps);
            known
        });
        let known = match known.filter(|known| self.is_current(&known.steps)) {
            None if !self.retention.keeps_all() => {
                self.scan(Occasion::Retention).map(|_| lock(&self.known).take())?
            }
            known => known,
        };
        let Some(mut known) = known else { return Ok(()) };
        self.drop_damaged(&mut known.steps);

        let expired = self.retention.expired(&known.steps);
        let failures = Vec::from_iter(expired.iter().filter_map(|&number| self.store.remove(number).err()));
        known.steps.retain(|step| expired.binary_search(&step.number()).is_err());
        let mut counted = self.retention.counted(&known.steps, usize::MAX);
        let others = known.steps.iter().rev().map(Step::number).filter(|number| !counted.contains(number));
        counted.extend(Vec::from_iter(others.take(2)));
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
