//! The small files by which the ranks of one round report to each other.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use treepack_core::parallel::check_interrupt;

use crate::checkpoint::files::{io_kind, is_missing};
use crate::checkpoint::manifest::FileEntry;
use crate::checkpoint::seal::{deserialize, seal, unseal};
use crate::checkpoint::step_store::{Staging, StepStore};
use crate::{Error, Result, Value, to_value};

/// A poll pauses for an eighth of the time that it has waited so far, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) enum Message {
    /// From rank 0: the others may write.
    Start,
    /// From each rank: its shard is written, or cannot be.
    Receipt(usize),
    /// From rank 0: there will be no commit, or, if it has no error, the step was committed and is being removed.
    Refusal,
}

/// What a rank says of the shard that it has written.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub shard: FileEntry,
    pub skeleton: Value,
}

/// Stands in the place of any message's usual content.
#[derive(Serialize, Deserialize)]
struct Failure {
    error: String,
    is_timeout: bool,
}

/// The messages of one round, which lie beside its shards.
pub(super) struct Mailbox {
    pub store: Arc<dyn StepStore>,
    pub staging: Staging,
}

impl Mailbox {
    pub fn name(&self, message: Message) -> String {
        let suffix = &self.staging.suffix;
        match message {
            Message::Start => format!("start{suffix}.json"),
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
        let content = match file.read(u64::MAX) {
            Err(error) if is_missing(&error) => return Ok(None),
            text => unseal(&text?, "message").map_err(|error| error.in_file(Some(file.path())))?,
        };
        if content.get("error").is_none() {
            return Ok(Some(content));
        }
        let Failure { error, is_timeout } = deserialize(content, "message")?;
        let text =
            format!("rank {} says: {error}", if let Message::Receipt(rank) = message { rank } else { 0 });
        Err(if is_timeout { timed_out(text) } else { Error::invalid(text) })
    }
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
