//! Finding the steps of a folder, whatever its protocol, while a writer may be changing them.

use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
use std::path::PathBuf;

use treepack_store::{Location, map_requests};

use super::StepStore;
use crate::checkpoint::files::{io_kind, is_damage, is_stale, list_if_present};
use crate::checkpoint::manifest::Manifest;
use crate::checkpoint::names::{
    MANIFEST, SET_ASIDE_PREFIX, is_step_file, set_aside_number, step_name, step_number,
};
use crate::checkpoint::step::Step;
use crate::{Error, ErrorKind, Result};

/// What is at a step's name.
pub(crate) enum State {
    Whole(Step),
    Damaged(Error),
    /// No step, or one that is being saved or removed.
    Absent,
}

/// The folders in the root. A link to a step is someone else's step, and is left out.
#[derive(Default)]
pub(crate) struct Scan {
    pub names: Vec<String>,
    /// In order.
    pub whole: Vec<Step>,
    /// The numbers of those whose save or removal has not finished.
    pub unfinished: Vec<u64>,
    /// Manifests that could not be read, and leftovers that could not be cleared.
    pub problems: Vec<Error>,
}

/// Why the folder is being tidied.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    /// A manager starts, so no rank of its job is saving yet.
    Start,
    /// The caller is removing a step, or saving a number again.
    Request,
    /// A new step is durable, and the retention rules are about to be applied.
    Retention,
}

impl dyn StepStore {
    /// Makes the folder of steps, durably. It syncs every ancestor even if the folder exists, since whoever made it may not have.
    pub fn create(&self) -> Result<()> {
        if self.root().is_remote() {
            return Ok(());
        }
        let ancestors =
            || self.root().path().ancestors().map(|path| Location::new(self.root().storage().clone(), path));
        let mut absent = Vec::new();
        for folder in ancestors() {
            match folder.list() {
                Err(error) if io_kind(&error) == Some(NotFound) => absent.push(folder),
                Err(error) if io_kind(&error) != Some(PermissionDenied) => return Err(error),
                _ => break,
            }
        }
        absent.iter().rev().try_for_each(Location::create_folder)?;
        ancestors().try_for_each(|folder| match folder.sync_folder() {
            Err(error) if matches!(io_kind(&error), Some(PermissionDenied | ReadOnlyFilesystem)) => Ok(()),
            synced => synced,
        })
    }

    pub fn step_folder(&self, number: u64) -> Location {
        self.root().join(step_name(number))
    }

    /// The numbers of everything that is named like a step, in order.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        let mut numbers: Vec<_> =
            self.root().list()?.iter().filter_map(|entry| step_number(&entry.name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn set_aside_folders(&self) -> Result<Vec<PathBuf>> {
        let mut names: Vec<_> = self.root().list()?.into_iter().map(|entry| entry.name).collect();
        names.retain(|name| set_aside_number(name).is_some());
        names.sort();
        Ok(names.iter().map(|name| self.root().path().join(name)).collect())
    }

    /// Judges by the manifest alone.
    pub fn state(&self, number: u64) -> Result<State> {
        let folder = self.step_folder(number);
        let mut state = self.state_at(&folder);
        // A writer may have changed it between two of our reads, or NFS may remember how it was, so read again.
        if matches!(state, Ok(State::Damaged(_))) || state.as_ref().is_err_and(is_stale) {
            [self.root(), &folder].into_iter().for_each(Location::refresh);
            state = self.state_at(&folder);
        }
        let state = state?;
        Ok(match state {
            State::Whole(step) if step.number() != number => {
                let error = Error::malformed(format_args!("the manifest is that of step {}", step.number()));
                State::Damaged(error.in_file(Some(folder.path())))
            }
            state => state,
        })
    }

    pub fn state_at(&self, folder: &Location) -> Result<State> {
        match self.read_when_closed(|| Manifest::read(&folder.join(MANIFEST))) {
            Ok(manifest) => Ok(State::Whole(Step { folder: folder.clone(), manifest: manifest.into() })),
            Err(error) if !is_damage(&error) => Err(error),
            Err(error) if error.io_error().is_none() || self.has_lost_manifest(folder)? => {
                Ok(State::Damaged(error))
            }
            Err(_) => Ok(State::Absent),
        }
    }

    /// Finds the steps, and clears what a kill has left. Fails if the root cannot be listed, or if a
    /// manager starts beside a step of a later version.
    pub fn tidy(&self, occasion: Occasion) -> Result<Scan> {
        let folders = self.root().list()?.into_iter().filter(|entry| entry.is_folder);
        let mut scan = Scan { names: folders.map(|entry| entry.name).collect(), ..Scan::default() };
        let mut numbers: Vec<_> = scan.names.iter().filter_map(|name| step_number(name)).collect();
        numbers.sort_unstable();
        for (state, number) in
            map_requests(self.root(), &numbers, |&number| Ok(self.state(number)))?.into_iter().zip(numbers)
        {
            match state {
                Ok(State::Whole(step)) => scan.whole.push(step),
                Ok(State::Absent) => scan.unfinished.push(number),
                Ok(State::Damaged(_)) => {}
                // A later version may keep rules for the folder that this one would break.
                Err(later) if later.kind() == ErrorKind::Unsupported && occasion == Occasion::Start => {
                    return Err(later);
                }
                Err(problem) => scan.problems.push(problem),
            }
        }
        let failures = self.recover(&scan, occasion);
        scan.problems.extend(failures);
        Ok(scan)
    }

    /// Moves a damaged step out of the way, and returns where it is. A folder with only others' files stays.
    pub fn set_aside(&self, number: u64) -> Result<PathBuf> {
        let folder = self.step_folder(number);
        let inside = list_if_present(&folder)?.unwrap_or_default();
        if !inside.is_empty() && !inside.iter().any(|entry| is_step_file(&entry.name)) {
            return Ok(folder.path().to_owned());
        }
        let (taken, first) = (self.root().list()?, format!("{SET_ASIDE_PREFIX}{}", step_name(number)));
        let mut names =
            std::iter::once(first.clone()).chain((2u64..).map(|count| format!("{first}-{count}")));
        let free = names.find(|name| taken.iter().all(|entry| entry.name != *name)).unwrap_or_default();
        self.move_aside(&folder, &self.root().join(free))
    }
}
