//! When to save: by the step, by the clock, or at a signal.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use treepack_core::parallel::lock;

use super::sharded::{Agreement, Group};
use crate::{Error, Result};

/// Whether a step is to be saved, by a manager's [`every_steps`](super::CheckpointOptions::every_steps),
/// [`every_seconds`](super::CheckpointOptions::every_seconds) and [`on_signal`](super::CheckpointOptions::on_signal).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Due {
    /// It is not.
    No,
    /// It is, and the run goes on.
    Yes,
    /// It is, and the run is to stop once the step is durable: this process or another rank has got the signal.
    Stop,
}

#[derive(Clone, Default)]
pub(super) struct Rules {
    pub steps: Option<u64>,
    pub seconds: Option<f64>,
    pub signal: Option<Arc<AtomicBool>>,
}

/// The reasons to save that come at another moment in each rank.
pub(super) struct Triggers {
    interval: Option<Duration>,
    last_save: Mutex<Instant>,
    signal: Option<Arc<AtomicBool>>,
}

impl Triggers {
    pub fn is_signalled(&self) -> bool {
        self.signal.as_ref().is_some_and(|flag| flag.load(SeqCst))
    }

    pub fn due(&self) -> Due {
        match self.interval {
            _ if self.is_signalled() => Due::Stop,
            Some(interval) if lock(&self.last_save).elapsed() >= interval => Due::Yes,
            _ => Due::No,
        }
    }

    /// Clears what has made a save due.
    pub fn reset(&self, due: Due) {
        if due != Due::No {
            *lock(&self.last_save) = Instant::now();
        }
        self.signal.iter().filter(|_| due == Due::Stop).for_each(|flag| flag.store(false, SeqCst));
    }
}

pub(super) struct Schedule {
    steps: Option<u64>,
    triggers: Arc<Triggers>,
    agreement: Option<Agreement>,
    last_asked: Option<u64>,
    /// Or restored. It is forgotten if that save fails.
    pub last_saved: Option<u64>,
}

impl Schedule {
    pub fn new(Rules { steps, seconds, signal }: Rules, group: Option<&Group>) -> Result<Self> {
        if steps == Some(0) {
            return Err(Error::invalid("`every_steps` must be at least 1"));
        } else if let Some(seconds) = seconds.filter(|seconds| seconds.is_nan() || *seconds < 0.0) {
            return Err(Error::invalid(format_args!("`every_seconds` must be 0 or more, not {seconds}")));
        }
        let interval = seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        let has_triggers = interval.is_some() || signal.is_some();
        let triggers = Arc::new(Triggers { interval, last_save: Instant::now().into(), signal });
        let agreement = group.filter(|_| has_triggers).map(|group| group.agreement(triggers.clone()));
        let steps = steps.or((!has_triggers).then_some(1));
        Ok(Self { steps, triggers, agreement: agreement.transpose()?, last_asked: None, last_saved: None })
    }

    pub fn ask(&mut self, step: u64) -> Result<Due> {
        let before = self.last_asked.replace(step);
        let triggered = match &self.agreement {
            Some(agreement) => agreement.pass(before != Some(step))?,
            None => {
                let due = self.triggers.due();
                self.triggers.reset(due);
                due
            }
        };
        // A loop that asks only now and then may never ask at a multiple.
        let is_periodic = self.steps.is_some_and(|every| {
            step.is_multiple_of(every) || before.is_some_and(|before| before / every < step / every)
        });
        Ok(match triggered {
            Due::Stop => Due::Stop,
            _ if self.last_saved == Some(step) => Due::No,
            _ if is_periodic => Due::Yes,
            due => due,
        })
    }

    /// For a step that has been saved or restored.
    pub fn note(&mut self, step: u64) {
        self.last_saved = Some(step);
        self.triggers.reset(Due::Yes);
    }
}
