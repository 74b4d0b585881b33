//! Removing old steps and leftovers, at a cost that does not grow with the number of steps that are kept.
//!
//! The folder is scanned once, and again only after something has gone wrong. A failure here loses nothing, so it
//! is a warning and never stops a save.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use treepack_core::parallel::lock;

use super::damaged::{Damaged, SharedDamaged};
use super::manifest::Manifest;
use super::options::Report;
use super::retention::Retention;
use super::step::Step;
use super::step_store::{Occasion, Scan, State, StepStore};
use crate::{Error, Result};

/// How many of the steps that each rule keeps have their manifests read again before another step is removed.
const MAX_RECHECKED: usize = 8;

pub(super) struct Cleanup {
    store: Arc<dyn StepStore>,
    retention: Retention,
    damaged: SharedDamaged,
    warn: Report,
    /// `None` until the next scan.
    known: Mutex<Option<Known>>,
    /// So that a lasting problem is reported once.
    reported: Mutex<HashSet<String>>,
    /// The steps whose removal has failed before.
    stuck: Mutex<HashSet<u64>>,
}

struct Known {
    /// In order: those that may yet be removed, those that a rule counts, and the two newest of the others.
    steps: Vec<Step>,
    /// The first save that is later than this scans the folder again, to clear what is unfinished.
    scan_after: Option<u64>,
}

impl Cleanup {
    pub fn new(
        store: Arc<dyn StepStore>,
        retention: Retention,
        damaged: SharedDamaged,
        warn: Report,
    ) -> Self {
        let (known, reported, stuck) = Default::default();
        Self { store, retention, damaged, warn, known, reported, stuck }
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
        let new = Step { folder: self.store.step_folder(manifest.step), manifest: manifest.clone().into() };
        let expired = self.retention.expired(&[steps, &[new]].concat());
        steps.iter().rfind(|step| expired.binary_search(&step.number()).is_err())
    }

    /// Whether a step is as it was. If someone has moved or removed it, the folder is scanned again.
    pub fn is_still_there(&self, step: &Step) -> bool {
        let is_there = self
            .store
            .state(step.number())
            .map_err(|error| self.warn(error.about("an old step is left as it is")));
        let is_there = matches!(is_there, Ok(State::Whole(now)) if now.manifest.main == step.manifest.main);
        if !is_there {
            self.forget();
        }
        is_there
    }

    /// For damage that a save has found in a file of an earlier step.
    pub fn note_damage(&self, step: &Step, cause: Error) {
        if !self.is_still_there(step) {
            return;
        }
        let mut found = Damaged::default();
        found.insert(step, &cause);
        lock(&self.damaged).insert(step, &cause);
        let is_hit = |number: &u64| matches!(self.store.state(*number), Ok(State::Whole(other)) if found.contains(&other));
        self.warn(cause.about(
            match Vec::from_iter(self.store.numbers().into_iter().flatten().filter(is_hit)) {
                all if all.len() > 1 => {
                    format!("step {} is damaged, in a file that the steps {all:?} share", step.number())
                }
                _ => format!("step {} is damaged", step.number()),
            },
        ));
    }

    /// For when the folder has changed in any way but a save that succeeded.
    pub fn forget(&self) {
        *lock(&self.known) = None;
    }

    /// Call it once the step is durable.
    pub fn after_commit(&self, manifest: Manifest) {
        let number = manifest.step;
        lock(&self.damaged).remove(number);
        if let Err(error) = self.store.remove_leftovers(&manifest) {
            self.warn(error.about("removing leftover files failed"));
        }
        let step = Step { folder: self.store.step_folder(number), manifest: manifest.into() };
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
        let failure = |&number: &u64| self.store.remove(number).err().map(|error| (number, error));
        let failures = Vec::from_iter(expired.iter().filter_map(failure));
        known.steps.retain(|step| {
            expired.binary_search(&step.number()).is_err()
                || failures.iter().any(|(number, _)| *number == step.number())
        });
        let mut wanted = self.retention.counted(&known.steps, usize::MAX);
        wanted.extend(failures.iter().map(|(number, _)| number));
        let others = known.steps.iter().rev().map(Step::number).filter(|number| !wanted.contains(number));
        wanted.extend(Vec::from_iter(others.take(2)));
        known.steps.retain(|step| wanted.contains(&step.number()));
        // A new failure may have left a step half removed, which the next save's scan finishes.
        let mut known = Some(known);
        for (number, error) in failures {
            if lock(&self.stuck).insert(number) {
                known = None;
            }
            self.warn(error.about("removing old steps failed"));
        }
        *lock(&self.known) = known;
        Ok(())
    }

    /// A damaged step must not take the place of a good one, and may hold data to salvage.
    fn drop_damaged(&self, steps: &mut Vec<Step>) {
        let damaged = lock(&self.damaged);
        steps.retain(|step| !damaged.contains(step));
    }

    /// Whether the steps that would be removed, and the first of those that stay in their place, are still there.
    fn is_current(&self, steps: &[Step]) -> bool {
        let mut numbers = self.retention.expired(steps);
        if !numbers.is_empty() {
            numbers.extend(self.retention.counted(steps, MAX_RECHECKED));
        }
        let numbers = HashSet::<_>::from_iter(numbers);
        steps.iter().filter(|step| numbers.contains(&step.number())).all(|step| self.is_still_there(step))
    }

    pub fn warn(&self, problem: Error) {
        let text = format!("{problem:#}");
        if lock(&self.reported).insert(text.clone()) {
            tracing::warn!(problem = text, "cleaning up the folder failed");
            (self.warn)(problem);
        }
    }
}
