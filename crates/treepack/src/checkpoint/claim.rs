//! Keeping to one writer where the folder cannot be locked.
//!
//! A writer puts a file in the folder of claims, with a number above any that is there. The highest holds the folder,
//! and checks that it still does before and after each commit. Everything is in the names, so a listing tells it all.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use treepack_core::parallel::{check_interrupt, lock};
use treepack_store::{Location, WriteMode};

use super::files::{is_there_already, list_if_present};
use super::manifest::Manifest;
use super::names::Token;
use super::step_store::{Staging, State, StepStore};
use crate::{Error, Result};

const FOLDER: &str = ".treepack-writers";
const BEAT: Duration = Duration::from_secs(2);
/// A lease that has not beaten for this long is a dead writer's.
const SILENCE: Duration = Duration::from_secs(12);

/// A file in the folder of claims. The greatest is the holder's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    number: u64,
    token: String,
    beat: u64,
}

impl Ticket {
    fn name(&self) -> String {
        format!("{}-{}-{}", self.number, self.token, self.beat)
    }

    fn parse(name: &str) -> Option<Self> {
        let [number, token, beat] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        Some(Self { number: number.parse().ok()?, token: token.to_owned(), beat: beat.parse().ok()? })
    }
}

/// In order.
fn tickets(root: &Location) -> Result<Vec<Ticket>> {
    let entries = list_if_present(&root.join(FOLDER))?.unwrap_or_default();
    let mut tickets = Vec::from_iter(entries.iter().filter_map(|entry| Ticket::parse(&entry.name)));
    tickets.sort();
    Ok(tickets)
}

/// The names of the files by which a displaced writer would say that it is in the middle of a commit.
pub(super) fn marks_of_the_displaced(root: &Location) -> Result<Vec<String>> {
    Ok(tickets(root)?.iter().rev().skip(1).map(mark_of).collect())
}

fn mark_of(ticket: &Ticket) -> String {
    format!("commit-{}.json", ticket.token)
}

pub(super) fn another_writer(what: &str) -> Error {
    let advice = "stop one of them, or read the folder with a `CheckpointReader`";
    Error::io(format_args!("another manager {what}; {advice}"), io::ErrorKind::WouldBlock.into())
}

/// Dropping it gives the folder up.
pub(super) struct Claim {
    store: Arc<dyn StepStore>,
    own: Mutex<Option<Ticket>>,
    /// Until it holds the folder: the newest step that its manager knows of.
    newest_known: Mutex<Option<u64>>,
    process: u32,
}

impl Claim {
    /// One that takes the folder at its first write, from whoever has it. A bucket cannot tell a killed writer from a
    /// live one, and a manager that only restores must disturb neither.
    pub fn for_later(store: &Arc<dyn StepStore>, newest_known: Option<u64>) -> Arc<Self> {
        let (store, process) = (store.clone(), std::process::id());
        Arc::new(Self { store, own: Mutex::default(), newest_known: newest_known.into(), process })
    }

    /// One that takes the folder now, unless its holder shows signs of life, and then shows them itself.
    pub fn lease(store: &Arc<dyn StepStore>) -> Result<Arc<Self>> {
        let (root, start) = (store.root(), Instant::now());
        let (found, refusal) =
            (tickets(root)?, || another_writer("is writing to this folder").in_file(Some(root.path())));
        while !found.is_empty() && start.elapsed() < SILENCE {
            check_interrupt()?;
            std::thread::sleep(BEAT / 20);
            match &tickets(root)?[..] {
                [] => break,
                now if now.iter().any(|ticket| !found.contains(ticket)) => return Err(refusal()),
                _ => {}
            }
        }
        let claim = Self::for_later(store, None);
        let own = claim.post()?;
        if tickets(root)?.iter().any(|ticket| *ticket != own && !found.contains(ticket)) {
            return claim.file(&own).remove_file().and(Err(refusal()));
        }
        claim.settle(own, &mut lock(&claim.own))?;
        let weak = Arc::downgrade(&claim);
        let spawned = std::thread::Builder::new().name("treepack-lease".into()).spawn(move || beat(&weak));
        spawned.map(|_| claim).map_err(|cause| Error::io("cannot start a thread", cause))
    }

    /// For a step that its manager has restored, or has found damaged.
    pub fn note_step(&self, number: u64) {
        let mut known = lock(&self.newest_known);
        *known = Some(number).max(*known);
    }

    /// Takes the folder, or checks that it still has it. Call it before any change.
    pub fn hold(&self) -> Result<()> {
        let mut own = lock(&self.own);
        if let Some(own) = &*own {
            return self.check(own);
        }
        // Before, so as not to displace a writer that is ahead. After, since it may have committed in between.
        self.check_is_not_behind()?;
        let ticket = self.post()?;
        match self.check_is_not_behind().and_then(|()| self.check(&ticket)) {
            Ok(()) => self.settle(ticket, &mut own),
            Err(error) => self.file(&ticket).remove_file().and(Err(error)),
        }
    }

    /// A step is reported durable only if no other writer had started by the end of its commit.
    pub fn commit(&self, staging: &Staging, manifest: &Manifest) -> Result<()> {
        let mark = lock(&self.own).as_ref().map(mark_of);
        // Whoever takes over after the next check finds the mark, and leaves the files.
        mark.iter()
            .try_for_each(|mark| self.store.write_message(staging, mark, b"{}").or_else(is_there_already))?;
        self.hold()?;
        self.store.commit(staging, manifest)?;
        self.hold()
    }

    fn file(&self, ticket: &Ticket) -> Location {
        self.store.root().join(FOLDER).join(ticket.name())
    }

    fn post(&self) -> Result<Ticket> {
        let root = self.store.root();
        let number = tickets(root)?.last().map_or(1, |last| last.number.saturating_add(1));
        let ticket = Ticket { number, token: Token::random().to_string(), beat: 0 };
        root.join(FOLDER).create_folder()?;
        self.file(&ticket).write(b"", WriteMode::InPlace).map(|()| ticket)
    }

    /// The last holder's file stays, since that one may be in the middle of a commit.
    fn settle(&self, ticket: Ticket, own: &mut Option<Ticket>) -> Result<()> {
        let mut older = tickets(self.store.root())?;
        older.retain(|other| *other < ticket);
        *own = Some(ticket);
        older.iter().rev().skip(1).try_for_each(|ticket| self.file(ticket).remove_file())
    }

    fn check(&self, own: &Ticket) -> Result<()> {
        match tickets(self.store.root())?.last() {
            Some(holder) if holder.token == own.token => Ok(()),
            _ => Err(another_writer("has taken over this folder").in_file(Some(self.store.root().path()))),
        }
    }

    fn check_is_not_behind(&self) -> Result<()> {
        let known = *lock(&self.newest_known);
        for number in self.store.numbers()?.into_iter().rev().take_while(|&number| Some(number) > known) {
            if let State::Whole(_) = self.store.state(number)? {
                let error = another_writer(&format!("has saved step {number} since this one started"));
                return Err(error.in_file(Some(self.store.root().path())));
            }
        }
        Ok(())
    }
}

/// A beat that fails is left for the next, or for the next save, to tell of.
fn beat(claim: &Weak<Claim>) {
    loop {
        std::thread::sleep(BEAT);
        let Some(claim) = claim.upgrade() else { return };
        let mut own = lock(&claim.own);
        let Some(old) = own.clone().filter(|own| claim.check(own).is_ok()) else { continue };
        let new = Ticket { beat: old.beat + 1, ..old.clone() };
        if claim.file(&new).write(b"", WriteMode::InPlace).is_ok() {
            *own = Some(new);
            let _ = claim.file(&old).remove_file();
        }
    }
}

/// The lower files go first, or a writer that was displaced would find itself the holder again.
impl Drop for Claim {
    fn drop(&mut self) {
        let Some(own) = lock(&self.own).take().filter(|_| self.process == std::process::id()) else { return };
        let mut ours = tickets(self.store.root()).unwrap_or_default();
        ours.retain(|ticket| *ticket < own || ticket.token == own.token);
        let _ = ours.iter().try_for_each(|ticket| self.file(ticket).remove_file());
    }
}
