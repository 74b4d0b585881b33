//! Agreeing on the step at which to save, for a time or a signal, which no two ranks see at the same step.
//!
//! A thread in each rank does it, so nothing depends on a peer's training loop, which may be in a collective. When a
//! save is wanted, each thread promises a step a little ahead, which its loop will not pass without the decision.
//! Rank 0 decides on the latest of those. A loop waits only if it gets there before the threads have finished.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use treepack_core::parallel::{check_interrupt, lock};
use treepack_store::{Location, map_requests};

use super::group::Rank;
use super::messages::{INTERRUPT_INTERVAL, Mailbox, Message, remove_message_folders, timed_out};
use crate::checkpoint::files::{is_there_already, list_if_present, remove_files};
use crate::checkpoint::names::{Token, is_message};
use crate::checkpoint::schedule::{Due, Triggers};
use crate::checkpoint::seal::deserialize;
use crate::checkpoint::step_store::{Staging, StepStore};
use crate::{Error, Result, Value};

const FOLDER_PREFIX: &str = ".treepack-agreeing-";
/// How often a rank looks for a request: on a disk, in a bucket, and in the largest jobs.
const POLL: Duration = Duration::from_millis(200);
const REMOTE_POLL: Duration = Duration::from_secs(1);
const MAX_POLL: Duration = Duration::from_secs(2);
const POLL_FOR_A_RANK: Duration = Duration::from_millis(2);
/// A promise is as many steps ahead as the loop has made in this many polls. An agreement takes up to two.
const LEAD: usize = 3;
/// A burst of quick steps must not put the save off for long, if slow ones follow.
const MAX_LEAD: u64 = 50;

/// A rank's promise, or the decision. It counts the steps that were asked about, whatever their numbers.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Point {
    steps: u64,
    is_stop: bool,
}

#[derive(Default)]
struct State {
    steps: u64,
    round: u64,
    promise: Option<Point>,
    decision: Option<Point>,
    /// A rank has closed its manager, so there will be no further decision.
    is_over: bool,
    is_closing: bool,
    /// Of the latest poll, which the next tries again.
    error: Option<Error>,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    triggers: Arc<Triggers>,
}

impl Shared {
    fn wait<'a>(&self, state: MutexGuard<'a, State>, timeout: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0
    }
}

/// The training loop's side.
pub(crate) struct Agreement {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    timeout: Duration,
    process: u32,
}

impl Agreement {
    pub(super) fn start(
        store: Arc<dyn StepStore>,
        rank: Rank,
        timeout: Duration,
        triggers: Arc<Triggers>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared { state: Mutex::default(), changed: Condvar::new(), triggers });
        let folder = store.root().join(format!("{FOLDER_PREFIX}{}", Token::of(&rank.attempt)));
        let agent = Agent { shared: shared.clone(), store, folder, rank, lead: 0, posted: None };
        let thread = std::thread::Builder::new().name("treepack-agreement".into()).spawn(|| agent.run());
        let thread = Some(thread.map_err(|cause| Error::io("cannot start a thread", cause))?);
        Ok(Self { shared, thread, timeout, process: std::process::id() })
    }

    /// Gives the same answer in every rank.
    pub fn pass(&self, is_new_step: bool) -> Result<Due> {
        let (mut state, start) = (lock(&self.shared.state), Instant::now());
        state.steps += u64::from(is_new_step);
        while state.decision.is_none()
            && !state.is_over
            && state.promise.is_some_and(|promise| state.steps >= promise.steps)
        {
            if start.elapsed() > self.timeout {
                let late = format!("the ranks have not agreed on a step to save in {:?}", self.timeout);
                return Err(match state.error.take() {
                    Some(cause) => cause.about(late),
                    None => timed_out(late + "; each needs the same `every_seconds` and `on_signal`"),
                });
            }
            drop(self.shared.wait(state, INTERRUPT_INTERVAL));
            check_interrupt()?;
            state = lock(&self.shared.state);
        }
        let steps = state.steps;
        let Some(decision) = state.decision.take_if(|decision| steps >= decision.steps) else {
            return Ok(Due::No);
        };
        let due = if decision.is_stop { Due::Stop } else { Due::Yes };
        self.shared.triggers.reset(due);
        (state.round, state.promise) = (state.round + 1, None);
        Ok(due)
    }
}

impl Drop for Agreement {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.process != std::process::id() {
            return std::mem::forget(thread);
        }
        lock(&self.shared.state).is_closing = true;
        self.shared.changed.notify_all();
        let _ = thread.map(JoinHandle::join);
    }
}

/// The thread's side. An offer is a promise, `start` asks for them, a plan is the decision, and a receipt says that
/// its rank has left.
struct Agent {
    shared: Arc<Shared>,
    store: Arc<dyn StepStore>,
    folder: Location,
    rank: Rank,
    lead: u64,
    /// The last round for which its offer, or rank 0's `start`, is written.
    posted: Option<u64>,
}

impl Agent {
    fn run(mut self) {
        if self.rank.index == 0 {
            let is_old = |folder: &Location| folder.path() != self.folder.path();
            let _ = remove_message_folders(self.store.root(), FOLDER_PREFIX, is_old);
        }
        let poll = (POLL_FOR_A_RANK * self.rank.count.try_into().unwrap_or(u32::MAX))
            .clamp(if self.folder.is_remote() { REMOTE_POLL } else { POLL }, MAX_POLL);
        let (shared, mut history) = (self.shared.clone(), VecDeque::from([0; LEAD]));
        let mut state = lock(&shared.state);
        while !state.is_over && !state.is_closing {
            history.push_back(state.steps);
            self.lead = MAX_LEAD.min(state.steps - history.pop_front().unwrap_or(0));
            if state.decision.is_none() {
                let mailbox = (self.mailbox(Some(state.round)), state.round);
                drop(state);
                let polled = if self.rank.index == 0 { self.decide(mailbox) } else { self.follow(mailbox) };
                state = lock(&shared.state);
                state.error = polled.err();
                shared.changed.notify_all();
            }
            if !state.is_over && !state.is_closing {
                let is_agreeing = state.promise.is_some() && state.decision.is_none();
                state = shared.wait(state, if is_agreeing { poll / 4 } else { poll });
            }
        }
        drop(state);
        // If this fails, a peer that waits times out, and the next start removes the folder.
        let _ = self.leave();
    }

    fn mailbox(&self, round: Option<u64>) -> Mailbox {
        let suffix = format!("-{}", Token::of(&format!("{round:?} {}", self.rank.count)));
        Mailbox { store: self.store.clone(), staging: Staging { folder: self.folder.clone(), suffix } }
    }

    fn names(&self) -> Result<HashSet<String>> {
        self.store.root().refresh();
        Ok(list_if_present(&self.folder)?.into_iter().flatten().map(|entry| entry.name).collect())
    }

    fn count_left(&self, names: &HashSet<String>) -> usize {
        let mailbox = self.mailbox(None);
        (0..self.rank.count).filter(|&rank| names.contains(&mailbox.name(Message::Receipt(rank)))).count()
    }

    /// It is there already if only the answer to an earlier try was lost.
    fn post(&self, mailbox: &Mailbox, message: Message, content: &impl Serialize) -> Result<()> {
        self.folder.create_folder().and_then(|()| mailbox.post(message, content)).or_else(is_there_already)
    }

    fn promise(&mut self, mailbox: &Mailbox, round: u64, message: Message) -> Result<Point> {
        let promise = {
            let mut state = lock(&self.shared.state);
            let (steps, is_stop) = (state.steps + 1 + self.lead, self.shared.triggers.is_signalled());
            *state.promise.get_or_insert(Point { steps, is_stop })
        };
        if self.posted != Some(round) {
            self.post(mailbox, message, &promise)?;
            self.posted = Some(round);
        }
        Ok(promise)
    }

    fn has_promised(&self) -> bool {
        lock(&self.shared.state).promise.is_some()
    }

    fn decide(&mut self, (mailbox, round): (Mailbox, u64)) -> Result<()> {
        let (names, others) = (self.names()?, Vec::from_iter(1..self.rank.count));
        if self.count_left(&names) > 0 {
            lock(&self.shared.state).is_over = true;
            return Ok(());
        }
        let offers =
            others.iter().filter(|&&rank| names.contains(&mailbox.name(Message::Offer(rank)))).count();
        if offers == 0 && !self.has_promised() && self.shared.triggers.due() == Due::No {
            return Ok(());
        }
        let own = self.promise(&mailbox, round, Message::Start)?;
        if offers < others.len() {
            return Ok(());
        }
        let promises =
            map_requests(&self.folder, &others, |&rank| mailbox.take::<Point>(Message::Offer(rank)))?;
        let decision = promises.into_iter().fold(own, |all, one| Point {
            steps: all.steps.max(one.steps),
            is_stop: all.is_stop || one.is_stop,
        });
        // Every rank is past the earlier rounds.
        remove_files(&self.folder, |name| {
            names.contains(name)
                && is_message(name)
                && !name.contains(&mailbox.staging.suffix)
                && !name.starts_with("receipt")
        })?;
        self.post(&mailbox, Message::Plan(0), &decision)?;
        lock(&self.shared.state).decision = Some(decision);
        Ok(())
    }

    fn follow(&mut self, (mailbox, round): (Mailbox, u64)) -> Result<()> {
        if !self.has_promised()
            && !self.shared.triggers.is_signalled()
            && mailbox.read(Message::Start)?.is_none()
        {
            return Ok(());
        }
        self.promise(&mailbox, round, Message::Offer(self.rank.index))?;
        // In this order, since rank 0 may decide and then leave.
        let is_over = self.mailbox(None).read(Message::Receipt(0))?.is_some();
        let decision =
            mailbox.read(Message::Plan(0))?.map(|plan| deserialize(plan, "message")).transpose()?;
        let mut state = lock(&self.shared.state);
        (state.decision, state.is_over) = (decision, is_over);
        Ok(())
    }

    /// The last to leave removes the folder.
    fn leave(&self) -> Result<()> {
        self.post(
            &self.mailbox(None),
            Message::Receipt(self.rank.index),
            &Value::dict([("has_left", true)]),
        )?;
        if self.count_left(&self.names()?) < self.rank.count {
            return Ok(());
        }
        remove_files(&self.folder, is_message).and_then(|()| self.folder.remove_folder())
    }
}
