//! A process's place in a job.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::agreement::Agreement;
use super::messages::Mailbox;
use super::resume::{FOLDER_PREFIX, Resume};
use super::round::Round;
use crate::checkpoint::names::Token;
use crate::checkpoint::options::CheckpointOptions;
use crate::checkpoint::schedule::Triggers;
use crate::checkpoint::step_store::{Staging, StepStore};
use crate::{Error, Result};

/// One of the processes that save each step together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rank {
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(super) attempt: String,
}

impl Rank {
    /// The process numbered `index`, from 0, of `count`.
    ///
    /// `attempt` must be the same in all of them, and new each time that the job starts: a random text that
    /// rank 0 has sent round, or the scheduler's job number with its count of restarts. It keeps a straggler
    /// of an earlier start out of this one's steps.
    pub fn new(index: usize, count: usize, attempt: impl Into<String>) -> Self {
        Self { index, count, attempt: attempt.into() }
    }
}

/// This rank's view of the processes that save together.
pub(crate) struct Group {
    store: Arc<dyn StepStore>,
    rank: Rank,
    timeout: Duration,
    /// How often each step has been saved, which is the same in every rank.
    tries: HashMap<u64, u64>,
    /// So is this.
    resumes: u64,
}

impl Group {
    pub fn of(options: &CheckpointOptions, store: &Arc<dyn StepStore>) -> Result<Option<Self>> {
        let Some(rank @ Rank { index, count, .. }) = &options.rank else { return Ok(None) };
        if index >= count {
            return Err(Error::invalid(format_args!(
                "there is no rank {index} among {count}, which count from 0"
            )));
        }
        Ok(Some(Self {
            store: store.clone(),
            rank: rank.clone(),
            timeout: options.rank_timeout,
            tries: HashMap::new(),
            resumes: 0,
        }))
    }

    pub fn is_leader(&self) -> bool {
        self.rank.index == 0
    }

    pub(in crate::checkpoint) fn agreement(&self, triggers: Arc<Triggers>) -> Result<Agreement> {
        Agreement::start(self.store.clone(), self.rank.clone(), self.timeout, triggers)
    }

    pub fn next_round(&mut self, step: u64) -> Round {
        let is_first = self.tries.is_empty();
        *self.tries.entry(step).or_default() += 1;
        let mut round = self.last_round(step);
        round.is_first = is_first;
        round
    }

    /// `None` once it has saved: a restore in the middle of a run may be one rank's alone.
    pub fn next_resume(&mut self) -> Option<Resume<impl Fn(usize) -> Mailbox + use<>>> {
        self.resumes += 1;
        let (store, resumes, Rank { count, attempt, .. }) =
            (self.store.clone(), self.resumes, self.rank.clone());
        let mailbox = move |round| {
            let folder = store.root().join(format!("{FOLDER_PREFIX}{}", Token::of(&attempt)));
            let suffix = format!("-{}", Token::of(&format!("{resumes} {round} {count} {attempt}")));
            Mailbox { store: store.clone(), staging: Staging { folder, suffix } }
        };
        self.tries.is_empty().then(|| Resume { mailbox, rank: self.rank.clone(), timeout: self.timeout })
    }

    pub fn last_round(&self, step: u64) -> Round {
        let tries = self.tries.get(&step).unwrap_or(&0);
        let token = Token::of(&format!("{step} {tries} {} {}", self.rank.count, self.rank.attempt));
        Round::new(self.store.clone(), step, token, self.rank.clone(), self.timeout)
    }
}
