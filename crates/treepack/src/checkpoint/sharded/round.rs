//! One try of all the ranks at saving a step.
//!
//! Rank 0 starts it. Each rank writes its shard and a receipt. Rank 0 checks that they fit together, and commits.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use treepack_codec::format::ReadSettings;
use treepack_core::io::Sink;
use treepack_store::{Location, map_requests};

use super::group::Rank;
use super::index::Shards;
use super::messages::{Mailbox, Message, Receipt, poll, timed_out};
use super::shard::split_into_tiles;
use super::skeleton::{Skeleton, SkeletonSink};
use crate::checkpoint::files::{io_kind, is_missing, remove_files, write_checksummed};
use crate::checkpoint::manifest::{Manifest, Metrics};
use crate::checkpoint::names::{Token, is_data_file};
use crate::checkpoint::seal::deserialize;
use crate::checkpoint::step_store::{State, StepStore};
use crate::save::span;
use crate::{Error, Format, Result, SaveOptions, Value};

const MAX_RANKS_NAMED: usize = 20;

pub(crate) struct Round {
    pub step: u64,
    mailbox: Mailbox,
    rank: Rank,
    timeout: Duration,
}

impl Round {
    pub(super) fn new(
        store: Arc<dyn StepStore>,
        step: u64,
        token: Token,
        rank: Rank,
        timeout: Duration,
    ) -> Self {
        Self { step, mailbox: Mailbox { staging: store.stage(step, Some(token)), store }, rank, timeout }
    }

    /// Returns when the step is durable. Rank 0 gets its manifest.
    pub fn save(&self, options: &SaveOptions, tree: Value, metrics: Metrics) -> Result<Option<Manifest>> {
        let saved = match self.rank.index {
            0 => self.lead(options, tree, metrics).map(Some),
            _ => self.follow(options, tree).map(|()| None),
        };
        saved.map_err(|error| error.in_file(Some(self.mailbox.store.root().path())))
    }

    /// Tells the others that this rank will write no shard. If that fails too, they time out.
    pub fn abandon(&self, error: &Error) {
        let _ = match self.rank.index {
            0 => self
                .folder()
                .create_folder()
                .and_then(|()| self.mailbox.post_failure(Message::Refusal, error)),
            index => {
                self.await_start().and_then(|()| self.mailbox.post_failure(Message::Receipt(index), error))
            }
        };
    }

    /// Rank 0 calls this before it removes the step, or a rank that has not seen the commit would wait for it.
    pub fn announce_removal(&self) -> Result<()> {
        if !self.is_committed()? {
            return Ok(());
        }
        self.folder().create_folder()?;
        self.mailbox.post(Message::Refusal, &Value::dict([("was_committed", true)]))
    }

    fn folder(&self) -> &Location {
        &self.mailbox.staging.folder
    }

    /// Whether a file is of this round, and not of another try at the step.
    fn owns(&self, name: &str) -> bool {
        name.contains(&self.mailbox.staging.suffix)
    }

    fn is_committed(&self) -> Result<bool> {
        let state = self.mailbox.store.state(self.step)?;
        Ok(matches!(state, State::Whole(step) if self.owns(&step.manifest.main.name)))
    }

    fn lead(&self, options: &SaveOptions, tree: Value, metrics: Metrics) -> Result<Manifest> {
        self.start().inspect_err(|error| self.abandon(error))?;
        let gathered = self.write_shard(options, tree).and_then(|own| self.gather(own));
        let manifest = gathered.and_then(|receipts| self.write_index(receipts, options, metrics));
        let manifest = manifest.inspect_err(|error| {
            self.abandon(error);
            // The messages stay until the next commit, for any rank that is late.
            let _ = remove_files(self.folder(), |name| is_data_file(name) && self.owns(name));
        })?;
        // A commit that fails may still have happened, so the data stays. The others check for a commit first.
        self.mailbox
            .store
            .commit(&self.mailbox.staging, &manifest)
            .inspect_err(|error| self.abandon(error))?;
        Ok(manifest)
    }

    fn start(&self) -> Result<()> {
        self.folder().create_folder()?;
        // Without the nonce, a bucket would take an earlier start's message for a retry of this one.
        let content = Value::dict([("nonce", Token::random().to_string())]);
        self.mailbox.post(Message::Start, &content).map_err(|error| match io_kind(&error) {
            Some(io::ErrorKind::AlreadyExists) => {
                Error::invalid("an earlier start of the job had the same attempt; give each a new one")
            }
            _ => error,
        })
    }

    fn write_shard(&self, options: &SaveOptions, mut tree: Value) -> Result<Receipt> {
        let Mailbox { store, staging } = &self.mailbox;
        let span = span(Some(store.step_folder(self.step).path())).entered();
        split_into_tiles(&mut tree, self.rank.index == 0)?;
        let (name, mut skeleton) =
            (format!("shard{}-{:05}.json", staging.suffix, self.rank.index), Skeleton::default());
        let shard = write_checksummed(&staging.folder, name, |sink| {
            let encode = |sink: &mut dyn Sink| options.encode(Format::Json, &tree, sink);
            options.write(None, Format::Json, &mut SkeletonSink::new(sink, &mut skeleton), &span, encode)
        })?;
        Ok(Receipt { shard, skeleton: skeleton.into_value()? })
    }

    /// Waits for the other ranks' receipts, and returns them all by rank.
    fn gather(&self, own: Receipt) -> Result<Vec<Receipt>> {
        let (mut receipts, mut awaited) = (vec![(0, own)], Vec::from_iter(1..self.rank.count));
        let all_here = poll(self.timeout, || {
            let names: HashSet<_> = self.folder().list()?.into_iter().map(|entry| entry.name).collect();
            let is_here = |rank: &mut usize| names.contains(&self.mailbox.name(Message::Receipt(*rank)));
            let here: Vec<_> = awaited.extract_if(.., is_here).collect();
            receipts
                .extend(map_requests(self.folder(), &here, |&rank| Ok((rank, self.read_receipt(rank)?)))?);
            Ok(awaited.is_empty().then_some(()))
        })?;
        all_here
            .ok_or_else(|| timed_out(format!("no shard from {} in {:?}", named(&awaited), self.timeout)))?;
        receipts.sort_by_key(|(rank, _)| *rank);
        Ok(receipts.into_iter().map(|(_, receipt)| receipt).collect())
    }

    fn read_receipt(&self, rank: usize) -> Result<Receipt> {
        let gone = || Error::malformed(format_args!("the receipt of rank {rank} is gone"));
        deserialize(
            self.mailbox.read(Message::Receipt(rank))?.ok_or_else(gone)?,
            &format!("receipt of rank {rank}"),
        )
    }

    /// First merges the shards as a reader would, so that a step that would not open is never committed.
    fn write_index(
        &self,
        receipts: Vec<Receipt>,
        options: &SaveOptions,
        metrics: Metrics,
    ) -> Result<Manifest> {
        let (files, skeletons): (Vec<_>, Vec<_>) =
            receipts.into_iter().map(|receipt| (receipt.shard, receipt.skeleton)).unzip();
        let shards = Shards::new(self.folder(), &files, &skeletons)?;
        shards.check_sizes(&files)?;
        shards.merged(&ReadSettings { limits: options.settings.limits, ..ReadSettings::default() })?;
        let (name, text) =
            (format!("index{}.json", self.mailbox.staging.suffix), crate::to_vec(&Value::List(skeletons))?);
        let index = write_checksummed(self.folder(), name, |sink| sink.write(&text))?;
        Ok(Manifest::now(self.step, metrics).with_shards(index, files))
    }

    fn follow(&self, options: &SaveOptions, tree: Value) -> Result<()> {
        self.await_start()?;
        let message = Message::Receipt(self.rank.index);
        let posted = self.write_shard(options, tree).and_then(|receipt| self.mailbox.post(message, &receipt));
        posted.inspect_err(|error| drop(self.mailbox.post_failure(message, error)))?;
        self.await_commit()
    }

    fn await_start(&self) -> Result<()> {
        let check = || self.mailbox.read(Message::Refusal).and_then(|_| self.mailbox.read(Message::Start));
        let late = || timed_out(format!("rank 0 has not started the step in {:?}", self.timeout));
        poll(self.timeout, check)?.map(drop).ok_or_else(late)
    }

    /// It waits three timeouts: rank 0 may finish its shard one later than this rank, and wait another for others.
    fn await_commit(&self) -> Result<()> {
        let (store, timeout) = (&self.mailbox.store, self.timeout.saturating_mul(3));
        let check =
            || Ok((self.is_committed()? || self.mailbox.read(Message::Refusal)?.is_some()).then_some(()));
        let late = || timed_out(format!("rank 0 has not committed the step in {timeout:?}"));
        poll(timeout, check)?.ok_or_else(late)?;
        // The step is visible, but rank 0 may not have synced it yet. It may also have removed it again.
        match store.step_folder(self.step).sync_folder() {
            Err(error) if !is_missing(&error) => Err(error),
            _ => store.root().sync_folder(),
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
