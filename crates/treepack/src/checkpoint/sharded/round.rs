//! One try of all the ranks at saving a step.
//!
//! Rank 0 starts it. Each rank writes its shard and a receipt. Rank 0 checks that they fit together, and commits.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use treepack_codec::internal::{ReadSettings, Sink};

use super::index::Shards;
use super::messages::{Board, Message, poll, timed_out};
use super::outline::{Outline, Outlining};
use super::shard::cut_up;
use super::team::Rank;
use crate::checkpoint::folder::{Folder, State, is_missing};
use crate::checkpoint::manifest::{FileEntry, Manifest};
use crate::checkpoint::names::{Token, is_data_file, is_message};
use crate::checkpoint::writer::Metrics;
use crate::save::span;
use crate::{Error, Format, Result, SaveOptions, Value};

const MOST_RANKS_NAMED: usize = 20;

type Receipt = (FileEntry, Value);

pub(crate) struct Round {
    pub step: u64,
    board: Board,
    rank: Rank,
    timeout: Duration,
}

impl Round {
    pub(super) fn new(folder: Folder, step: u64, token: Token, rank: Rank, timeout: Duration) -> Self {
        Self { step, board: Board::new(folder, step, token), rank, timeout }
    }

    /// Returns when the step is durable: with its manifest, for rank 0.
    pub(in crate::checkpoint) fn save(
        &self,
        options: &SaveOptions,
        tree: Value,
        metrics: Metrics,
    ) -> Result<Option<Manifest>> {
        let saved = match self.rank.index {
            0 => self.lead(options, tree, metrics).map(Some),
            _ => self.follow(options, tree).map(|()| None),
        };
        saved.map_err(|error| error.in_file(Some(&self.board.folder.path)))
    }

    /// Tells the others that this rank has no shard. If that fails too, they have their timeout.
    pub fn withdraw(&self, error: &Error) {
        let _ = match self.rank.index {
            0 => self
                .board
                .folder
                .make(&self.board.path)
                .and_then(|()| self.board.post_failure(Message::Refusal, error)),
            index => {
                self.await_start().and_then(|()| self.board.post_failure(Message::Receipt(index), error))
            }
        };
    }

    /// After a commit on a disk, rank 0 removes the messages. In a bucket they go with the other leftovers.
    pub fn clear(&self) -> Result<()> {
        let folder = &self.board.folder;
        if self.rank.index != 0 || !folder.storage.has_renames() {
            return Ok(());
        }
        folder.remove_files(&folder.step_path(self.step), |name| is_message(name) && self.owns(name))?;
        folder.clear_rounds()
    }

    /// For rank 0, before it removes the step: a rank that has not seen the commit yet would wait for it.
    pub fn announce_removal(&self) -> Result<()> {
        if !self.is_committed()? {
            return Ok(());
        }
        self.board.folder.make(&self.board.path)?;
        self.board.post(Message::Refusal, [("was_committed", true.into())])
    }

    fn owns(&self, name: &str) -> bool {
        name.contains(&self.board.token.to_string())
    }

    fn is_committed(&self) -> Result<bool> {
        let state = self.board.folder.state(self.step)?;
        Ok(matches!(state, State::Whole(step) if self.owns(&step.manifest.main.name)))
    }

    fn lead(&self, options: &SaveOptions, tree: Value, metrics: Metrics) -> Result<Manifest> {
        let Board { folder, path, .. } = &self.board;
        self.start().inspect_err(|error| self.withdraw(error))?;
        let gathered = self.write_shard(options, tree).and_then(|own| self.gather(own));
        let manifest = gathered.and_then(|receipts| self.write_index(receipts, options, metrics));
        let manifest = manifest.inspect_err(|error| {
            self.withdraw(error);
            // The messages stay until the next commit, for any rank that is late.
            let _ = folder.remove_files(path, |name| is_data_file(name) && self.owns(name));
        })?;
        if let Err(error) = folder.commit(path, &manifest) {
            // In a bucket it may have happened even so, and the others then see that first.
            self.withdraw(&error);
            return Err(error);
        }
        Ok(manifest)
    }

    fn start(&self) -> Result<()> {
        let Board { folder, path, .. } = &self.board;
        folder.make(path)?;
        self.board.post(Message::Start, [("nonce", Token::random().to_string().into())]).map_err(|error| {
            match error.io_error().map(io::Error::kind) {
                Some(io::ErrorKind::AlreadyExists) => {
                    Error::invalid("an earlier start of the job had the same attempt; give each a new one")
                }
                _ => error,
            }
        })
    }

    fn write_shard(&self, options: &SaveOptions, mut tree: Value) -> Result<Receipt> {
        let Board { folder, path, token } = &self.board;
        let span = span(Some(&folder.step_path(self.step))).entered();
        cut_up(&mut tree, self.rank.index == 0)?;
        let (name, mut outline) = (format!("shard-{token}-{:05}.json", self.rank.index), Outline::default());
        let file = folder.write_summed(path, name, |sink| {
            let encode = |sink: &mut dyn Sink| options.encode(Format::Json, &tree, sink);
            options.write(None, Format::Json, &mut Outlining::new(sink, &mut outline), &span, encode)
        })?;
        Ok((file, outline.into_value()?))
    }

    fn gather(&self, own: Receipt) -> Result<Vec<Receipt>> {
        let Board { folder, path, .. } = &self.board;
        let (mut receipts, mut awaited) = (vec![(0, own)], Vec::from_iter(1..self.rank.count));
        let all_here = poll(self.timeout, || {
            let names: HashSet<_> = folder.list(path)?.into_iter().map(|entry| entry.name).collect();
            let is_here = |rank: &mut usize| names.contains(&self.board.name(Message::Receipt(*rank)));
            let here: Vec<_> = awaited.extract_if(.., is_here).collect();
            receipts.extend(folder.each(&here, |&rank| Ok((rank, self.read_receipt(rank)?)))?);
            Ok(awaited.is_empty().then_some(()))
        })?;
        all_here
            .ok_or_else(|| timed_out(format!("no shard from {} in {:?}", named(&awaited), self.timeout)))?;
        receipts.sort_by_key(|(rank, _)| *rank);
        Ok(receipts.into_iter().map(|(_, receipt)| receipt).collect())
    }

    fn read_receipt(&self, rank: usize) -> Result<Receipt> {
        let parse = |mut receipt: Value| {
            Some((FileEntry::of_value(receipt.get("shard")?)?, std::mem::take(receipt.get_mut("outline")?)))
        };
        let receipt = self.board.read(Message::Receipt(rank))?.and_then(parse);
        receipt.ok_or_else(|| Error::malformed(format_args!("the receipt of rank {rank} is gone or damaged")))
    }

    /// Only if the step would open, which is tried as a reader does it.
    fn write_index(
        &self,
        receipts: Vec<Receipt>,
        options: &SaveOptions,
        metrics: Metrics,
    ) -> Result<Manifest> {
        let Board { folder, path, token } = &self.board;
        let (files, outlines): (Vec<_>, Vec<_>) = receipts.into_iter().unzip();
        let shards = Shards::new(folder, path, &files, &outlines)?;
        shards.check_sizes(folder, &files)?;
        shards.merged(&ReadSettings { limits: options.settings.limits, ..ReadSettings::default() })?;
        let text = crate::to_vec(&Value::List(outlines))?;
        let index = folder.write_summed(path, format!("index-{token}.json"), |sink| sink.write(&text))?;
        Ok(Manifest::now(self.step, metrics, index, files))
    }

    fn follow(&self, options: &SaveOptions, tree: Value) -> Result<()> {
        self.await_start()?;
        let receipt = Message::Receipt(self.rank.index);
        let written = self.write_shard(options, tree);
        let posted = written.and_then(|(file, outline)| {
            self.board.post(receipt, [("shard", file.to_value()), ("outline", outline)])
        });
        posted.inspect_err(|error| drop(self.board.post_failure(receipt, error)))?;
        self.await_commit()
    }

    fn await_start(&self) -> Result<()> {
        let look = || self.board.read(Message::Refusal).and_then(|_| self.board.read(Message::Start));
        let late = || timed_out(format!("rank 0 has not started the step in {:?}", self.timeout));
        poll(self.timeout, look)?.map(drop).ok_or_else(late)
    }

    /// Rank 0 may itself end a timeout later than this rank, and then wait as long for another.
    fn await_commit(&self) -> Result<()> {
        let (folder, patience) = (&self.board.folder, self.timeout.saturating_mul(3));
        let look =
            || Ok((self.is_committed()? || self.board.read(Message::Refusal)?.is_some()).then_some(()));
        let late = || timed_out(format!("rank 0 has not committed the step in {patience:?}"));
        poll(patience, look)?.ok_or_else(late)?;
        // Rank 0 may not have got to this yet, or may have removed the step again.
        match folder.sync(&folder.step_path(self.step)) {
            Err(error) if !error.io_error().is_some_and(is_missing) => Err(error),
            _ => folder.sync(&folder.path),
        }
    }
}

fn named(ranks: &[usize]) -> String {
    let shown: Vec<_> = ranks.iter().take(MOST_RANKS_NAMED).map(usize::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", shown[0]),
        count if count <= MOST_RANKS_NAMED => format!("ranks {}", shown.join(", ")),
        count => format!("ranks {} and {} more", shown.join(", "), count - MOST_RANKS_NAMED),
    }
}
