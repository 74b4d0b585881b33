//! The small files by which the ranks of one round tell each other how it goes.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use treepack_codec::internal::check_interrupt;

use crate::checkpoint::folder::{Folder, cannot, is_missing};
use crate::checkpoint::names::{PART_SUFFIX, STAGING, Token};
use crate::checkpoint::seal::{seal, unseal};
use crate::{Error, Result, Value};

/// A wait looks again after an eighth of its length so far, but within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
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

pub(super) struct Board {
    pub folder: Folder,
    pub path: PathBuf,
    pub token: Token,
}

impl Board {
    pub fn new(folder: Folder, step: u64, token: Token) -> Self {
        Self { path: folder.staging(step, &format!("{STAGING}-{token}")), folder, token }
    }

    pub fn name(&self, message: Message) -> String {
        match message {
            Message::Start => format!("start-{}.json", self.token),
            Message::Receipt(rank) => format!("receipt-{}-{rank:05}.json", self.token),
            Message::Refusal => format!("refusal-{}.json", self.token),
        }
    }

    /// It appears whole or not at all.
    pub fn post<'a>(
        &self,
        message: Message,
        entries: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<()> {
        let (name, text) = (self.name(message), seal(entries)?);
        let (file, part) = (self.path.join(&name), self.path.join(name + PART_SUFFIX));
        if !self.folder.storage.has_renames() {
            return self.folder.write_file(&file, &text);
        }
        self.folder.write_file(&part, &text)?;
        self.folder.storage.rename(&part, &file).map_err(cannot("write", &file))
    }

    pub fn post_failure(&self, message: Message, error: &Error) -> Result<()> {
        let is_timeout = error.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::TimedOut);
        self.post(message, [("error", format!("{error:#}").into()), ("is_timeout", is_timeout.into())])
    }

    /// `None` if it is not there. A failure that it tells of is the error.
    pub fn read(&self, message: Message) -> Result<Option<Value>> {
        let file = self.path.join(self.name(message));
        let content = match self.folder.read_file(&file, u64::MAX) {
            Err(error) if error.io_error().is_some_and(is_missing) => return Ok(None),
            text => unseal(&text?, "message").map_err(|error| error.in_file(Some(&file)))?,
        };
        let Some(failure) = content.get("error").and_then(Value::as_str) else { return Ok(Some(content)) };
        let text =
            format!("rank {} says: {failure}", if let Message::Receipt(rank) = message { rank } else { 0 });
        let is_timeout = content.get("is_timeout").and_then(Value::as_bool) == Some(true);
        Err(if is_timeout { timed_out(text) } else { Error::invalid(text) })
    }
}

pub(super) fn timed_out(text: String) -> Error {
    Error::io(text, io::ErrorKind::TimedOut.into())
}

/// `None` if `look` has found nothing by the end of `patience`.
pub(super) fn poll<T>(patience: Duration, mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        // Taken first, so that a process that was stopped meanwhile looks once more.
        let waited = start.elapsed();
        let found = look()?;
        if found.is_some() || waited >= patience {
            return Ok(found);
        }
        let next = Instant::now() + (waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(patience - waited);
        while let Some(left) = next.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
            check_interrupt()?;
            std::thread::sleep(left.min(INTERRUPT_INTERVAL));
        }
    }
}
