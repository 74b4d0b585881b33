//! The small files by which the ranks of one round report to each other.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treepack_core::parallel::check_interrupt;
use treepack_store::Location;

use crate::checkpoint::files::{io_kind, is_missing, is_stale, list_if_present, remove_files};
use crate::checkpoint::names::is_message;
use crate::checkpoint::seal::{deserialize, seal, unseal};
use crate::checkpoint::step_store::{Staging, StepStore};
use crate::{Error, Result, Value, to_value};

/// A poll pauses for an eighth of the time that it has waited so far, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A failure has its first key within this many bytes.
const MAX_FAILURE_START: u64 = 256;
const MAX_RANKS_NAMED: usize = 20;
pub(super) const INTERRUPT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) enum Message {
    /// From rank 0: the others may write.
    Start,
    /// From each rank: what it has.
    Offer(usize),
    /// To each rank: what it is to do.
    Plan(usize),
    /// From each rank: it has done that.
    Receipt(usize),
    /// From rank 0: there will be no commit, or, if it has no error, the step was committed and is being removed.
    Refusal,
}

/// Stands in the place of any message's usual content.
#[derive(Serialize, Deserialize)]
struct Failure {
    error: String,
    is_timeout: bool,
}

/// The messages of one round, which lie beside its shards.
pub(crate) struct Mailbox {
    pub store: Arc<dyn StepStore>,
    pub staging: Staging,
}

impl Mailbox {
    pub fn name(&self, message: Message) -> String {
        let suffix = &self.staging.suffix;
        match message {
            Message::Start => format!("start{suffix}.json"),
            Message::Offer(rank) => format!("offer{suffix}-{rank:05}.json"),
            Message::Plan(rank) => format!("plan{suffix}-{rank:05}.json"),
            Message::Receipt(rank) => format!("receipt{suffix}-{rank:05}.json"),
            Message::Refusal => format!("refusal{suffix}.json"),
        }
    }

    /// `content` is a struct or a dict.
    pub fn post(&self, message: Message, content: &impl Serialize) -> Result<()> {
        self.store.write_message(&self.staging, &self.name(message), &seal(to_value(content)?)?)
    }

    pub fn post_failure(&self, message: Message, error: &Error) -> Result<()> {
        let is_timeout = io_kind(error) == Some(io::ErrorKind::TimedOut);
        self.post(message, &Failure { error: format!("{error:#}"), is_timeout })
    }

    /// `None` if it is not there. If it reports a failure, that is the error.
    pub fn read(&self, message: Message) -> Result<Option<Value>> {
        let file = self.staging.folder.join(self.name(message));
        self.refresh();
        let content = match self.store.read_when_closed(|| file.read(u64::MAX)) {
            Err(error) if is_missing(&error) || is_stale(&error) => return Ok(None),
            text => unseal(&text?, "message").map_err(|error| error.in_file(Some(file.path())))?,
        };
        if content.get("error").is_none() {
            return Ok(Some(content));
        }
        let Failure { error, is_timeout } = deserialize(content, "message")?;
        let text = format!(
            "rank {} says: {error}",
            if let Message::Offer(rank) | Message::Receipt(rank) = message { rank } else { 0 }
        );
        Err(if is_timeout { timed_out(text) } else { Error::invalid(text) })
    }

    /// Reads only the start of a message that is not one.
    pub fn check_is_no_failure(&self, message: Message) -> Result<()> {
        let file = self.staging.folder.join(self.name(message));
        let start = self.store.read_when_closed(|| file.read(MAX_FAILURE_START))?;
        if start.windows(8).any(|word| word == b"\"error\":") { self.read(message).map(drop) } else { Ok(()) }
    }

    /// For a message that has been listed.
    pub fn take<T: DeserializeOwned>(&self, message: Message) -> Result<T> {
        let gone = || Error::malformed(format_args!("the message {} is gone", self.name(message)));
        deserialize(self.read(message)?.ok_or_else(gone)?, "message")
    }

    /// NFS remembers for up to a minute that a name was not there.
    pub fn refresh(&self) {
        self.store.root().refresh();
        self.staging.folder.refresh();
    }

    /// Waits for a message from each rank but 0, of `count`. It passes each rank's to `take` as it comes.
    ///
    /// `is_new(rank, names)` says whether a rank's is among the folder's. `what` names the message for an error.
    pub fn gather(
        &self,
        (count, timeout, what): (usize, Duration, &str),
        is_new: impl Fn(usize, &HashSet<String>) -> bool,
        mut take: impl FnMut(&[usize]) -> Result<()>,
    ) -> Result<()> {
        let mut awaited = Vec::from_iter(1..count);
        let all_here = poll(timeout, || {
            self.store.root().refresh();
            let names = list_if_present(&self.staging.folder)?
                .into_iter()
                .flatten()
                .map(|entry| entry.name)
                .collect();
            take(&Vec::from_iter(awaited.extract_if(.., |rank| is_new(*rank, &names))))?;
            Ok(awaited.is_empty().then_some(()))
        })?;
        all_here.ok_or_else(|| timed_out(format!("no {what} from {} in {timeout:?}", named(&awaited))))
    }

    /// Waits for a message from rank 0, or fails with its refusal. `None` after `timeout`.
    pub fn wait_for(&self, message: Message, timeout: Duration) -> Result<Option<Value>> {
        poll(timeout, || self.read(Message::Refusal).and_then(|_| self.read(message)))
    }
}

pub(super) fn remove_message_folders(
    root: &Location,
    prefix: &str,
    is_unwanted: impl Fn(&Location) -> bool,
) -> Result<()> {
    let entries = root.list()?.into_iter().filter(|entry| entry.is_folder && entry.name.starts_with(prefix));
    for folder in entries.map(|entry| root.join(entry.name)).filter(is_unwanted) {
        remove_files(&folder, is_message)?;
        // A mount may have dropped it with its last file.
        let _ = folder.remove_folder();
    }
    Ok(())
}

pub(super) fn timed_out(text: String) -> Error {
    Error::io(text, io::ErrorKind::TimedOut.into())
}

/// Calls `check` until it finds something. `None` after `timeout`.
pub(super) fn poll<T>(timeout: Duration, mut check: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        // Taken first, so that a process that was suspended meanwhile checks once more.
        let waited = start.elapsed();
        let found = check()?;
        if found.is_some() || waited >= timeout {
            return Ok(found);
        }
        let next = Instant::now() + (waited / 8).clamp(MIN_PAUSE, MAX_PAUSE).min(timeout - waited);
        while let Some(left) = next.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
            check_interrupt()?;
            std::thread::sleep(left.min(INTERRUPT_INTERVAL));
        }
    }
}

fn named(ranks: &[usize]) -> String {
    let shown: Vec<_> = ranks.iter().take(MAX_RANKS_NAMED).map(usize::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", shown[0]),
        count if count <= MAX_RANKS_NAMED => format!("ranks {}", shown.join(", ")),
        count => format!("ranks {} and {} more", shown.join(", "), count - MAX_RANKS_NAMED),
    }
}
