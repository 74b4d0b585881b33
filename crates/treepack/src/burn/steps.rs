//! A learner's epochs as a manager's steps.
//!
//! burn expects a save to replace an epoch, and a step can only be added above the others. So a step's number is its
//! epoch where that is free and the next number otherwise, and its epoch is a metric.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::record::Record;
use crate::checkpoint::{Pick, Restored, Step};
use crate::{CheckpointManager, Error, Result, Value};

const EPOCH: &str = "epoch";

#[derive(Serialize)]
pub(super) struct State {
    pub(super) epoch: usize,
    pub(super) model: Record,
    pub(super) optimizer: Record,
    pub(super) scheduler: Record,
}

/// A step that has been checked, with its arrays left in their files.
pub(super) struct Opened {
    pub(super) epoch: usize,
    pub(super) tree: Value,
    pub(super) folder: PathBuf,
    is_latest: bool,
}

pub(super) struct Steps {
    manager: CheckpointManager,
    /// The three records of a restore come from one step, which is checked once.
    opened: Option<Opened>,
    /// The steps to remove as soon as that is safe.
    unwanted: BTreeSet<u64>,
    /// The step of this run's last save, unless that failed.
    durable: Option<u64>,
}

impl Steps {
    pub(super) fn new(manager: CheckpointManager) -> Self {
        Self { manager, opened: None, unwanted: BTreeSet::new(), durable: None }
    }

    /// Returns when the step is durable. An earlier step of the same epoch is unwanted from then on.
    pub(super) fn save(&mut self, state: &State) -> Result<()> {
        self.opened = None;
        self.hold_removals();
        let steps = self.manager.steps()?;
        let number = steps.last().map_or(0, |step| step.number().saturating_add(1)).max(state.epoch as u64);
        self.manager.save_with_metrics(number, state, [(EPOCH, state.epoch as f64)])?;
        self.manager.wait()?;
        self.durable = Some(number);
        self.unwanted.remove(&number);
        self.unwanted.extend(numbers_of(state.epoch, &steps));
        Ok(())
    }

    /// Removes nothing until a save has succeeded.
    pub(super) fn hold_removals(&mut self) {
        self.durable = None;
    }

    pub(super) fn mark_unwanted(&mut self, epoch: usize) -> Result<()> {
        self.unwanted.extend(numbers_of(epoch, &self.manager.steps()?));
        Ok(())
    }

    /// A step goes only after this run has saved a later one. As in retention, the newest healthy step stays.
    pub(super) fn remove_unwanted(&mut self) -> Result<()> {
        let Some(durable) = self.durable.filter(|_| !self.unwanted.is_empty()) else { return Ok(()) };
        let steps = self.manager.steps()?;
        let healthy = steps.iter().rfind(|step| step.is_healthy()).map(Step::number);
        self.unwanted.retain(|&number| steps.iter().any(|step| step.number() == number));
        for number in
            Vec::from_iter(self.unwanted.range(..durable).copied().filter(|&old| Some(old) != healthy))
        {
            self.opened = None;
            self.unwanted.remove(&number);
            self.manager.remove(number)?;
        }
        Ok(())
    }

    /// The newest good step, or `None` for a fresh start.
    pub(super) fn open_latest(&mut self) -> Result<Option<&Opened>> {
        if !self.opened.as_ref().is_some_and(|opened| opened.is_latest) {
            self.opened = self.manager.open(Pick::Latest)?.map(|found| opened(found, true)).transpose()?;
        }
        Ok(self.opened.as_ref())
    }

    pub(super) fn open(&mut self, epoch: usize) -> Result<&Opened> {
        if let Some(opened) = self.opened.take().filter(|opened| opened.epoch == epoch) {
            return Ok(self.opened.insert(opened));
        }
        let steps = self.manager.steps()?;
        let found = numbers_of(epoch, &steps).last().map(|number| self.manager.open(number)).transpose()?;
        let Some(found) = found.flatten() else {
            let epochs =
                Vec::from_iter(steps.iter().filter_map(|step| Some(*step.metrics().get(EPOCH)? as usize)));
            let message = format!("no step has epoch {epoch}; the folder has the epochs {epochs:?}");
            return Err(Error::mismatch(message).in_file(steps.first().and_then(|step| step.path().parent())));
        };
        Ok(self.opened.insert(opened(found, false)?))
    }
}

fn numbers_of(epoch: usize, steps: &[Step]) -> impl Iterator<Item = u64> {
    steps.iter().filter(move |step| step.metrics().get(EPOCH) == Some(&(epoch as f64))).map(Step::number)
}

fn opened(Restored { tree, step, skipped, .. }: Restored<Value>, is_latest: bool) -> Result<Opened> {
    for damaged in skipped {
        drop(writeln!(io::stderr(), "treepack: warning: skipped step {}: {:#}", damaged.step, damaged.cause));
    }
    let epoch = tree.get(EPOCH).and_then(Value::as_u64).and_then(|epoch| usize::try_from(epoch).ok());
    let Some(epoch) = epoch.filter(|_| step.metrics().contains_key(EPOCH)) else {
        let message = "no learner saved this step; give the learner a folder of its own";
        return Err(Error::mismatch(message).in_file(Some(step.path())));
    };
    Ok(Opened { epoch, tree, folder: step.path().to_owned(), is_latest })
}
