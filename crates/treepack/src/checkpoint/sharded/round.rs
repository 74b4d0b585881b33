//! One try of all the ranks at saving a step.
//!
//! Rank 0 starts it. Each rank offers what it has. Rank 0 checks that it all fits together, and tells each what to write.
//! Each writes that and a receipt, and rank 0 commits.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use treepack_store::{Location, map_requests};

use super::group::Rank;
use super::merge::Merged;
use super::messages::{Mailbox, Message, poll, remove_message_folders, timed_out};
use super::offer::Holdings;
use super::orders::{Orders, Receipt};
use super::plan::Plan;
use super::resume::FOLDER_PREFIX as RESUMING;
use crate::checkpoint::files::{io_kind, is_missing, is_stale, remove_files, write_checksummed};
use crate::checkpoint::health::Health;
use crate::checkpoint::manifest::{Manifest, Metrics};
use crate::checkpoint::names::{Token, is_data_file};
use crate::checkpoint::seal::deserialize;
use crate::checkpoint::step_store::{State, StepStore};
use crate::checkpoint::writer::Writer;
use crate::save::span;
use crate::{Error, Result, SaveOptions, Value};

/// Rank 0 holds this many offers at once.
const OFFERS_AT_ONCE: usize = 32;

#[derive(Serialize, Deserialize)]
struct Offer {
    tree: Value,
}

pub(crate) struct Round {
    pub step: u64,
    /// Whether its manager has tried no save before.
    pub is_first: bool,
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
        Self {
            step,
            is_first: false,
            mailbox: Mailbox { staging: store.stage(step, Some(token)), store },
            rank,
            timeout,
        }
    }

    /// Returns when the step is durable. Rank 0 gets its manifest.
    pub fn save(&self, writer: &Writer, tree: Value, metrics: Metrics) -> Result<Option<Manifest>> {
        let _span = span(Some(self.mailbox.store.step_folder(self.step).path())).entered();
        let saved = match self.rank.index {
            0 => self.lead(writer, tree, metrics).map(Some),
            _ => self.follow(writer, tree).map(|()| None),
        };
        saved.map_err(|error| error.in_file(Some(self.mailbox.store.root().path())))
    }

    /// Tells the others that this rank has nothing to offer. If that fails too, they time out.
    pub fn abandon(&self, error: &Error) {
        let _ = match self.rank.index {
            0 => self
                .folder()
                .create_folder()
                .and_then(|()| self.mailbox.post_failure(Message::Refusal, error)),
            index => {
                self.await_start().and_then(|()| self.mailbox.post_failure(Message::Offer(index), error))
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
        let store = &self.mailbox.store;
        [store.root(), &store.step_folder(self.step)].into_iter().for_each(Location::refresh);
        let state = store.state(self.step)?;
        Ok(matches!(state, State::Whole(step) if self.owns(&step.manifest.main.name)))
    }

    fn lead(&self, writer: &Writer, tree: Value, metrics: Metrics) -> Result<Manifest> {
        writer.hold_the_folder().and_then(|()| self.start()).inspect_err(|error| self.abandon(error))?;
        let manifest = self.write_step(writer, tree, metrics).inspect_err(|error| {
            self.abandon(error);
            // The messages stay until the next commit, for any rank that is late.
            let _ = remove_files(self.folder(), |name| is_data_file(name) && self.owns(name));
        })?;
        // A commit that fails may still have happened, so the data stays. The others check for a commit first.
        writer.commit(&self.mailbox.staging, &manifest).inspect_err(|error| self.abandon(error))?;
        // Every rank has gone on from its restore.
        if self.is_first
            && let Err(error) = remove_message_folders(self.mailbox.store.root(), RESUMING, |_| true)
        {
            writer.cleanup.warn(error.about("removing leftover files failed"));
        }
        Ok(manifest)
    }

    fn start(&self) -> Result<()> {
        self.folder().create_folder()?;
        let reused =
            || Error::invalid("an earlier start of the job had the same attempt; give each a new one");
        // A mounted bucket would replace that start's message, where a bucket refuses to.
        if !self.folder().is_remote() && self.folder().list()?.iter().any(|entry| self.owns(&entry.name)) {
            return Err(reused());
        }
        // Without the nonce, a bucket would take an earlier start's message for a retry of this one.
        let content = Value::dict([("nonce", Token::random().to_string())]);
        self.mailbox.post(Message::Start, &content).map_err(|error| match io_kind(&error) {
            Some(io::ErrorKind::AlreadyExists) => reused(),
            _ => error,
        })
    }

    /// Everything up to the commit.
    fn write_step(&self, writer: &Writer, mut tree: Value, metrics: Metrics) -> Result<Manifest> {
        let (mut holdings, staging, others) =
            (Holdings::default(), &self.mailbox.staging, Vec::from_iter(1..self.rank.count));
        holdings.take_from(&mut tree)?;
        let plan = Plan::new(self.merge_offers(tree, &others)?, self.rank.count)?;
        let index = SaveOptions::new().limits(writer.options.settings.limits).to_vec(&plan.index)?;

        let (steps, mut manifest) = (writer.cleanup.good_steps()?, Manifest::now(self.step, metrics));
        manifest.health =
            Some(Health::of(self.step, plan.nans.clone(), writer.previous_step(&steps)?.as_ref()));
        let fallback = writer.cleanup.fallback(&steps, &manifest);
        let may_share = fallback.is_none_or(|step| writer.cleanup.is_still_there(step));
        let orders = |rank| Orders::new(&plan, rank, &steps, fallback, may_share);
        map_requests(self.folder(), &others, |&rank| self.mailbox.post(Message::Plan(rank), &orders(rank)))?;
        let mut receipts = vec![orders(0).carry_out(writer, staging, self.step, &self.rank, &holdings)?];
        let is_here = |rank, names: &HashSet<_>| names.contains(&self.mailbox.name(Message::Receipt(rank)));
        self.mailbox.gather((self.rank.count, self.timeout, "shard"), is_here, |ranks| {
            receipts.extend(map_requests(self.folder(), ranks, |&rank| {
                self.mailbox.take::<Receipt>(Message::Receipt(rank))
            })?);
            Ok(())
        })?;

        if let Some(first) = plan.drifted.first() {
            let advice = "all are kept, but the step restores only on as many ranks, or with one named";
            writer.cleanup.warn(Error::invalid(format_args!(
                "large arrays such as {first} differ between ranks; {advice}"
            )));
        }
        let mut files =
            Vec::from_iter(receipts.into_iter().flat_map(|receipt| receipt.accept(writer, &steps)));
        files.sort_by(|a, b| a.name.cmp(&b.name));
        self.folder().refresh();
        let index = write_checksummed(self.folder(), format!("index{}.json", staging.suffix), |sink| {
            sink.write(&index)
        })?;
        manifest.ranks = Some(self.rank.count);
        let manifest = manifest.with_arrays(index, files);
        self.check_is_all_here(&manifest).map(|()| manifest)
    }

    /// A failure that a rank has posted ends the wait at once.
    fn merge_offers(&self, own: Value, others: &[usize]) -> Result<Merged> {
        let is_here = |rank, names: &HashSet<_>| names.contains(&self.mailbox.name(Message::Offer(rank)));
        self.mailbox.gather((self.rank.count, self.timeout, "shard"), is_here, |ranks| {
            map_requests(self.folder(), ranks, |&rank| self.mailbox.check_is_no_failure(Message::Offer(rank)))
                .map(drop)
        })?;
        let mut merged = Merged::default();
        merged.add(0, own)?;
        for ranks in others.chunks(OFFERS_AT_ONCE) {
            let offers =
                map_requests(self.folder(), ranks, |&rank| self.mailbox.take::<Offer>(Message::Offer(rank)))?;
            ranks.iter().zip(offers).try_for_each(|(&rank, offer)| merged.add(rank, offer.tree))?;
        }
        Ok(merged)
    }

    /// So that a step that would not open is never committed.
    fn check_is_all_here(&self, manifest: &Manifest) -> Result<()> {
        let names = HashSet::<_>::from_iter(self.folder().list()?.into_iter().map(|entry| entry.name));
        let Some((gone, _)) = manifest.files().find(|(name, _)| !names.contains(*name)) else {
            return Ok(());
        };
        Err(Error::io("a rank's file is gone", io::ErrorKind::NotFound.into())
            .in_file(Some(self.folder().join(gone).path())))
    }

    fn follow(&self, writer: &Writer, mut tree: Value) -> Result<()> {
        let (mut holdings, rank, mailbox) = (Holdings::default(), self.rank.index, &self.mailbox);
        let taken = holdings.take_from(&mut tree);
        self.await_start()?;
        let offered = taken.and_then(|()| mailbox.post(Message::Offer(rank), &Offer { tree }));
        offered.inspect_err(|error| drop(mailbox.post_failure(Message::Offer(rank), error)))?;

        let timeout = self.timeout.saturating_mul(3);
        let late = || timed_out(format!("rank 0 has not planned the step in {timeout:?}"));
        let orders = mailbox.wait_for(Message::Plan(rank), timeout)?.ok_or_else(late)?;
        let written = deserialize::<Orders>(orders, "plan")
            .and_then(|orders| orders.carry_out(writer, &mailbox.staging, self.step, &self.rank, &holdings))
            .and_then(|receipt| mailbox.post(Message::Receipt(rank), &receipt));
        written.inspect_err(|error| drop(mailbox.post_failure(Message::Receipt(rank), error)))?;
        self.await_commit()
    }

    fn await_start(&self) -> Result<()> {
        let late = || timed_out(format!("rank 0 has not started the step in {:?}", self.timeout));
        self.mailbox.wait_for(Message::Start, self.timeout)?.map(drop).ok_or_else(late)
    }

    /// It waits three timeouts: rank 0 may finish its part one later than this rank, and wait another for others.
    fn await_commit(&self) -> Result<()> {
        let (store, timeout) = (&self.mailbox.store, self.timeout.saturating_mul(3));
        let check =
            || Ok((self.is_committed()? || self.mailbox.read(Message::Refusal)?.is_some()).then_some(()));
        let late = || timed_out(format!("rank 0 has not committed the step in {timeout:?}"));
        poll(timeout, check)?.ok_or_else(late)?;
        // The step is visible, but rank 0 may not have synced it yet. It may also have removed it again.
        match store.step_folder(self.step).sync_folder() {
            Err(error) if !is_missing(&error) && !is_stale(&error) => Err(error),
            _ => store.root().sync_folder(),
        }
    }
}
