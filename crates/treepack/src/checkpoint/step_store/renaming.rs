//! The protocol for a file system: a step is written under a hidden name, and its folder is then renamed.
//!
//! A step's folder that also holds someone else's files cannot be renamed, and some file systems refuse to rename
//! one. There the manifest is renamed instead, and the data comes or goes while the manifest has its hidden name.

use std::io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory, NotFound, ResourceBusy};
use std::path::PathBuf;
use std::sync::Mutex;

use treepack_core::parallel::lock;
use treepack_store::{Location, WriteMode};

use super::{Occasion, Scan, Staging, StepStore, is_refused_rename};
use crate::checkpoint::files::{io_kind, is_damage, is_missing, is_stale, list_if_present, remove_files};
use crate::checkpoint::manifest::Manifest;
use crate::checkpoint::names::{
    MANIFEST, REMOVED_MANIFEST, Token, is_message, is_removed_but_open, is_step_file, step_name,
};
use crate::{Error, Result};

/// Where a step is written. It has `-TOKEN` after this for a sharded step, and where there is no lock.
const STAGING: &str = ".treepack-saving";
/// What a step's folder is renamed to before it is emptied.
const REMOVING_PREFIX: &str = ".treepack-removing-";

#[derive(Debug)]
pub(super) struct Renaming {
    pub root: Location,
    /// Hidden folders that NFS has kept for a file that was still open. Each later removal tries them again.
    pub busy: Mutex<Vec<Location>>,
}

impl StepStore for Renaming {
    fn root(&self) -> &Location {
        &self.root
    }

    fn trusts_locks(&self) -> bool {
        true
    }

    fn stage(&self, _: u64, token: Option<Token>) -> Staging {
        let suffix = token.map_or(String::new(), |token| format!("-{token}"));
        Staging { folder: self.root.join(format!("{STAGING}{suffix}")), suffix }
    }

    fn discard(&self, staging: &Staging) -> Result<()> {
        clear(&staging.folder)
    }

    fn commit(&self, Staging { folder, .. }: &Staging, manifest: &Manifest) -> Result<()> {
        folder.join(MANIFEST).write(&manifest.to_bytes()?, WriteMode::InPlace)?;
        folder.sync_folder()?;
        let step = self.root.join(step_name(manifest.step));
        match folder.rename_to(&step) {
            Err(error) if matches!(io_kind(&error), Some(DirectoryNotEmpty | AlreadyExists)) => {
                move_files(folder, &step, manifest)
            }
            Err(error) if is_refused_rename(&error) => {
                step.create_folder().and_then(|()| move_files(folder, &step, manifest))
            }
            renamed => renamed,
        }?;
        self.root.sync_folder()
    }

    fn remove_leftovers(&self, manifest: &Manifest) -> Result<()> {
        remove_files(&self.root.join(step_name(manifest.step)), is_message)?;
        if !manifest.is_sharded() {
            return Ok(());
        }
        let mut entries = self.root.list()?;
        entries.retain(|entry| entry.is_folder && is_staging_with_token(&entry.name));
        entries.iter().try_for_each(|entry| clear(&self.root.join(&entry.name)))
    }

    fn remove(&self, step: u64) -> Result<()> {
        let busy = std::mem::take(&mut *lock(&self.busy));
        busy.into_iter().try_for_each(|folder| self.clear_or_retry(folder))?;
        let folder = self.root.join(step_name(step));
        match folder.join(MANIFEST).rename_to(&folder.join(REMOVED_MANIFEST)) {
            Err(error) if !is_missing(&error) => Err(error),
            _ => self.finish_removal(step),
        }
    }

    fn move_aside(&self, step: &Location, to: &Location) -> Result<PathBuf> {
        match step.rename_to(to) {
            Err(error) if is_refused_rename(&error) => {
                to.create_folder()?;
                step.list()?
                    .iter()
                    .try_for_each(|entry| step.join(&entry.name).rename_to(&to.join(&entry.name)))?;
                to.sync_folder().and_then(|()| self.root.sync_folder()).and_then(|()| step.remove_folder())
            }
            renamed => renamed,
        }?;
        self.root.sync_folder().map(|()| to.path().to_owned())
    }

    fn recover(&self, scan: &Scan, occasion: Occasion) -> Vec<Error> {
        let is_leftover = |name: &&String| {
            // At any other time, a rank may be waiting in a sharded save's folder.
            let is_abandoned = occasion == Occasion::Start && is_staging_with_token(name);
            is_abandoned || *name == STAGING || name.starts_with(REMOVING_PREFIX)
        };
        let cleared =
            scan.names.iter().filter(is_leftover).map(|name| self.clear_or_retry(self.root.join(name)));
        cleared
            .chain(scan.unfinished.iter().map(|&step| self.finish_removal(step)))
            .filter_map(Result::err)
            .collect()
    }

    fn has_lost_manifest(&self, step: &Location) -> Result<bool> {
        match step.list() {
            Ok(entries) => Ok(entries.iter().all(|entry| entry.name != REMOVED_MANIFEST)),
            // The name is still listed if it is a link to a step that has gone.
            Err(error) if io_kind(&error) == Some(NotFound) || is_stale(&error) => Ok(self
                .root
                .list()?
                .iter()
                .any(|entry| !entry.is_folder && step.path().ends_with(&entry.name))),
            Err(error) if io_kind(&error) == Some(NotADirectory) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Renaming {
    fn clear_or_retry(&self, folder: Location) -> Result<()> {
        clear(&folder)?;
        let left = list_if_present(&folder)?.unwrap_or_default();
        let is_busy = left.iter().any(|entry| is_removed_but_open(&entry.name));
        lock(&self.busy).extend((is_busy && !folder.path().ends_with(STAGING)).then_some(folder));
        Ok(())
    }

    /// The hidden manifest stays as long as the folder has the step's name, or it would look like a damaged step.
    fn finish_removal(&self, step: u64) -> Result<()> {
        let folder = self.root.join(step_name(step));
        let manifest = match Manifest::read(&folder.join(REMOVED_MANIFEST)) {
            Err(error) if is_damage(&error) => return Ok(()),
            manifest => manifest?,
        };
        // A kill just after the commit has left the ranks' messages.
        let files = manifest.names();
        let is_data = |name: &str| files.contains(name) || is_message(name);
        let entries = folder.list()?;
        let is_all_ours = entries.iter().all(|entry| is_data(&entry.name) || entry.name == REMOVED_MANIFEST);
        if is_all_ours {
            let hidden = self.root.join(format!("{REMOVING_PREFIX}{step}-{}", Token::random()));
            match folder.rename_to(&hidden) {
                Err(error) if is_refused_rename(&error) => {}
                renamed => {
                    return renamed
                        .and_then(|()| self.root.sync_folder())
                        .and_then(|()| self.clear_or_retry(hidden));
                }
            }
        }
        if entries.iter().any(|entry| is_data(&entry.name)) {
            folder.sync_folder()?;
            remove_files(&folder, is_data)?;
        }
        if is_all_ours && folder.list()?.len() == 1 {
            folder.sync_folder().and_then(|()| folder.join(REMOVED_MANIFEST).remove_file())?;
            folder.remove_folder().and_then(|()| self.root.sync_folder())?;
        }
        Ok(())
    }
}

fn is_staging_with_token(name: &str) -> bool {
    name.strip_prefix(STAGING).is_some_and(|suffix| suffix.starts_with('-'))
}

/// Commits into a folder that has other files. Until the last rename, it looks like a step that is being removed.
fn move_files(staging: &Location, step: &Location, manifest: &Manifest) -> Result<()> {
    let entries = step.list()?;
    if let Some(taken) = entries.iter().find(|entry| entry.name == MANIFEST || manifest.has_file(&entry.name))
    {
        let error = Error::io("cannot put the step's file there", AlreadyExists.into());
        return Err(error.in_file(Some(step.join(&taken.name).path())));
    }
    let move_in =
        |from: Location, name: &str| from.rename_to(&step.join(name)).and_then(|()| step.sync_folder());
    move_in(staging.join(MANIFEST), REMOVED_MANIFEST)?;
    manifest.files().try_for_each(|(name, _)| move_in(staging.join(name), name))?;
    move_in(step.join(REMOVED_MANIFEST), MANIFEST)?;
    clear(staging)
}

/// Removes one of our hidden folders. It stays if someone else has put a file in it.
fn clear(folder: &Location) -> Result<()> {
    let Some(entries) = list_if_present(folder)? else { return Ok(()) };
    let (ours, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| is_step_file(&entry.name));
    ours.iter().try_for_each(|entry| folder.join(&entry.name).remove_file())?;
    if others.is_empty() { remove_unless_busy(folder) } else { Ok(()) }
}

/// On NFS, a removed file that is still open stays in its folder.
fn remove_unless_busy(folder: &Location) -> Result<()> {
    match folder.remove_folder() {
        Err(error) if matches!(io_kind(&error), Some(DirectoryNotEmpty | ResourceBusy)) => Ok(()),
        removed => removed,
    }
}
