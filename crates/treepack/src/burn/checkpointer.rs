//! Gathering a learner's three records, which come on three threads, into one step.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn_core::store::ModuleRecord;
use burn_optim::OptimizerRecord;
use burn_optim::lr_scheduler::LrSchedulerRecord;
use burn_train::checkpoint::{Checkpoint, Checkpointer, CheckpointerError};
use burn_train::{Learner, LearnerModel, SupervisedTraining};

use super::fit::differences;
use super::record::{self, Record};
use super::steps::{State, Steps};
use crate::{CheckpointManager, Error, Result};

/// A learner hands a record to each thread in turn, so one thread is at most a save ahead of another.
const MAX_PENDING: usize = 2;

const ADVICE: &str = "save the model, the optimizer and the scheduler of each epoch through clones of one \
                      `LearnerCheckpointer`, as `attach` does";

#[derive(Clone, Copy)]
enum Part {
    Model,
    Optimizer,
    Scheduler,
}

impl Part {
    fn path(self) -> &'static str {
        match self {
            Self::Model => "/model",
            Self::Optimizer => "/optimizer",
            Self::Scheduler => "/scheduler",
        }
    }
}

/// burn's `Checkpointer` for a model, an optimizer and a scheduler, which saves the three as one atomic step.
///
/// Clones share the manager. The first two of an epoch's `save`s only keep their records, and the third returns when
/// the step is durable. The [module's page](super#checkpoint-a-learner) has an example and the rules.
#[derive(Clone)]
pub struct LearnerCheckpointer(Arc<Mutex<Shared>>);

struct Shared {
    steps: Steps,
    /// For each part, the epochs that wait for the other parts, in order. `None` is a record that failed to convert.
    pending: [VecDeque<(usize, Option<Record>)>; 3],
}

impl LearnerCheckpointer {
    /// Saves through this manager, with its options.
    pub fn new(manager: CheckpointManager) -> Self {
        Self(Arc::new(Mutex::new(Shared { steps: Steps::new(manager), pending: Default::default() })))
    }

    /// Makes this the three checkpointers of `training`, and has it resume from the newest good step if there is one.
    ///
    /// It fails as [`latest_epoch`](Self::latest_epoch) does, or with every [mismatch](Error::mismatches) between
    /// that step and the learner's model. burn would panic at those, or change a dtype.
    pub fn attach<M: LearnerModel>(
        &self,
        training: SupervisedTraining<M>,
        learner: &Learner<M>,
    ) -> Result<SupervisedTraining<M>> {
        let training = training.with_custom_checkpointers(self.clone(), self.clone(), self.clone());
        let mut shared = self.lock();
        let Some(opened) = shared.steps.open_latest()? else { return Ok(training) };
        let in_step = |error: Error| error.in_file(Some(&opened.folder));
        let saved = record::tensors(&opened.tree, Part::Model.path()).map_err(in_step)?;
        let differences = differences(&learner.model(), &saved, "/model/tensors");
        if !differences.is_empty() {
            let message =
                "the step does not fit the model; build the one that was saved, or use another folder:";
            return Err(in_step(Error::listing(message, differences)));
        }
        Ok(training.checkpoint(opened.epoch))
    }

    /// The epoch of the newest good step, or `None` if the folder has no step.
    ///
    /// It checks every byte of the step. A damaged one is set aside, with a warning on standard error. It fails if
    /// all are damaged, or if no learner saved the step.
    pub fn latest_epoch(&self) -> Result<Option<usize>> {
        Ok(self.lock().steps.open_latest()?.map(|opened| opened.epoch))
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn save_part(&self, part: Part, epoch: usize, record: impl Checkpoint) -> Result<()> {
        match Record::of(record) {
            Ok(record) => self.lock().add(part, epoch, Some(record)),
            // It still takes its turn, so that the other two are not left to join a later record.
            Err(error) => self.lock().add(part, epoch, None).and(Err(error.at(part.path()))),
        }
    }

    fn restore_part<R: Checkpoint>(&self, part: Part, epoch: usize) -> Result<R> {
        let mut shared = self.lock();
        let opened = shared.steps.open(epoch)?;
        record::read(&opened.tree, part.path()).map_err(|error| error.in_file(Some(&opened.folder)))
    }

    fn delete_epoch(&self, epoch: usize) -> Result<()> {
        let mut shared = self.lock();
        shared.steps.mark_unwanted(epoch)?;
        shared.remove_unwanted()
    }
}

impl Shared {
    fn add(&mut self, part: Part, epoch: usize, record: Option<Record>) -> Result<()> {
        self.pending[part as usize].push_back((epoch, record));
        let mut heads = self.pending.iter().filter_map(|queue| Some(queue.front()?.0));
        let first = heads.next().unwrap_or(epoch);
        if heads.any(|other| other != first) || self.pending[part as usize].len() > MAX_PENDING {
            self.steps.hold_removals();
            return Err(self.give_up());
        } else if self.pending.iter().any(VecDeque::is_empty) {
            return Ok(());
        }
        match self.pending.each_mut().map(|queue| queue.pop_front()?.1) {
            [Some(model), Some(optimizer), Some(scheduler)] => {
                self.steps.save(&State { epoch: first, model, optimizer, scheduler })?
            }
            _ => self.steps.hold_removals(),
        }
        self.remove_unwanted()
    }

    /// One thread's `delete` may overtake another's `save`, which could still fail.
    fn remove_unwanted(&mut self) -> Result<()> {
        if self.pending.iter().all(VecDeque::is_empty) { self.steps.remove_unwanted() } else { Ok(()) }
    }

    fn give_up(&mut self) -> Error {
        let [model, optimizer, scheduler] =
            self.pending.each_mut().map(|queue| Vec::from_iter(queue.drain(..).map(|(epoch, _)| epoch)));
        Error::invalid(format_args!(
            "no step was saved of the model's epochs {model:?}, the optimizer's {optimizer:?} and the scheduler's \
             {scheduler:?}; {ADVICE}"
        ))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.pending.iter().any(|queue| !queue.is_empty()) {
            drop(writeln!(io::stderr(), "treepack: {}", self.give_up()));
        }
    }
}

macro_rules! checkpointer {
    ($record:ty, $part:expr) => {
        impl Checkpointer<$record> for LearnerCheckpointer {
            fn save(&self, epoch: usize, record: $record) -> Result<(), CheckpointerError> {
                self.save_part($part, epoch, record).map_err(to_burn)
            }

            fn delete(&self, epoch: usize) -> Result<(), CheckpointerError> {
                self.delete_epoch(epoch).map_err(to_burn)
            }

            fn restore(&self, epoch: usize) -> Result<$record, CheckpointerError> {
                self.restore_part($part, epoch).map_err(to_burn)
            }
        }
    };
}

checkpointer!(ModuleRecord, Part::Model);
checkpointer!(OptimizerRecord, Part::Optimizer);
checkpointer!(LrSchedulerRecord, Part::Scheduler);

fn to_burn(error: Error) -> CheckpointerError {
    let text = format!("{error:#}");
    match error.io_error() {
        Some(cause) => CheckpointerError::IOError(io::Error::new(cause.kind(), text)),
        None => CheckpointerError::Unknown(text),
    }
}

impl fmt::Debug for LearnerCheckpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LearnerCheckpointer").finish_non_exhaustive()
    }
}
