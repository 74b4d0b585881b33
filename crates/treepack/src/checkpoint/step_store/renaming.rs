//! The protocol for a file system: a step is written under a hidden name, and its folder is then renamed.
//!
//! A step's folder that also holds someone else's files cannot be renamed. There the manifest is renamed instead,
//! and the data comes or goes while the manifest has its hidden name.

use std::io::ErrorKind::{
    AlreadyExists, DirectoryNotEmpty, NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem,
};
use std::path::PathBuf;

use treepack_store::{Location, WriteMode};

use super::{Occasion, Scan, Staging, StepStore};
use crate::checkpoint::files::{io_kind, is_damage, is_missing, list_if_present, remove_files};
use crate::checkpoint::manifest::Manifest;
use crate::checkpoint::names::{
    MANIFEST, PARTIAL_SUFFIX, REMOVED_MANIFEST, Token, is_message, is_step_file, step_name,
};
use crate::{Error, Result};

/// Where a step is written. A sharded step's folder has `-TOKEN` after this.
const STAGING: &str = ".treepack-saving";
/// What a step's folder is renamed to before it is emptied.
const REMOVING_PREFIX: &str = ".treepack-removing-";

#[derive(Debug)]
pub(super) struct Renaming {
    pub root: Location,
}

impl StepStore for Renaming {
    fn root(&self) -> &Location {
        &self.root
    }

    /// Syncs every ancestor even if the folder exists, since whoever made it may not have.
    fn create(&self) -> Result<()> {
        let ancestors =
            || self.root.path().ancestors().map(|path| Location::new(self.root.storage().clone(), path));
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

    fn stage(&self, _: u64, token: Option<Token>) -> Staging {
        let suffix = token.map_or(String::new(), |token| format!("-{token}"));
        Staging { folder: self.root.join(format!("{STAGING}{suffix}")), suffix }
    }

    fn discard(&self, staging: &Staging) -> Result<()> {
        clear(&staging.folder)
    }

    fn write_message(&self, staging: &Staging, name: &str, text: &[u8]) -> Result<()> {
        let partial = staging.folder.join(format!("{name}{PARTIAL_SUFFIX}"));
        partial.write(text, WriteMode::InPlace)?;
        partial.rename_to(&staging.folder.join(name))
    }

    fn commit(&self, Staging { folder, .. }: &Staging, manifest: &Manifest) -> Result<()> {
        folder.join(MANIFEST).write(&manifest.to_bytes()?, WriteMode::InPlace)?;
        folder.sync_folder()?;
        let step = self.root.join(step_name(manifest.step));
        match folder.rename_to(&step) {
            Err(error) if matches!(io_kind(&error), Some(DirectoryNotEmpty | AlreadyExists)) => {
                move_files(folder, &step, manifest)
            }
            renamed => renamed,
        }?;
        self.root.sync_folder()
    }

    fn remove_leftovers(&self, manifest: &Manifest) -> Result<()> {
        if !manifest.is_sharded() {
            return Ok(());
        }
        remove_files(&self.root.join(step_name(manifest.step)), is_message)?;
        let mut entries = self.root.list()?;
        entries.retain(|entry| entry.is_folder && is_sharded_staging(&entry.name));
        entries.iter().try_for_each(|entry| clear(&self.root.join(&entry.name)))
    }

    fn remove(&self, step: u64) -> Result<()> {
        let folder = self.root.join(step_name(step));
        match folder.join(MANIFEST).rename_to(&folder.join(REMOVED_MANIFEST)) {
            Err(error) if !is_missing(&error) => Err(error),
            _ => self.finish_removal(step),
        }
    }

    fn move_aside(&self, step: &Location, to: &Location) -> Result<PathBuf> {
        step.rename_to(to)?;
        self.root.sync_folder().map(|()| to.path().to_owned())
    }

    fn recover(&self, scan: &Scan, occasion: Occasion) -> Vec<Error> {
        let is_leftover = |name: &&String| {
            // At any other time, a rank may be waiting in a sharded save's folder.
            let is_abandoned = occasion == Occasion::Start && is_sharded_staging(name);
            is_abandoned || *name == STAGING || name.starts_with(REMOVING_PREFIX)
        };
        let cleared = scan.names.iter().filter(is_leftover).map(|name| clear(&self.root.join(name)));
        cleared
            .chain(scan.unfinished.iter().map(|&step| self.finish_removal(step)))
            .filter_map(Result::err)
            .collect()
    }

    fn has_lost_manifest(&self, step: &Location) -> Result<bool> {
        match step.list() {
            Ok(entries) => Ok(entries.iter().all(|entry| entry.name != REMOVED_MANIFEST)),
            // The name is still listed if it is a link to a step that has gone.
            Err(error) if io_kind(&error) == Some(NotFound) => Ok(self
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
    /// The hidden manifest stays as long as the folder has the step's name, or it would look like a damaged step.
    fn finish_removal(&self, step: u64) -> Result<()> {
        let folder = self.root.join(step_name(step));
        let manifest = match Manifest::read(&folder.join(REMOVED_MANIFEST)) {
            Err(error) if is_damage(&error) => return Ok(()),
            manifest => manifest?,
        };
        let entries = folder.list()?;
        if entries.iter().all(|entry| manifest.has_file(&entry.name) || entry.name == REMOVED_MANIFEST) {
            let hidden = self.root.join(format!("{REMOVING_PREFIX}{step}"));
            folder.rename_to(&hidden)?;
            self.root.sync_folder()?;
            clear(&hidden)?;
        } else if entries.iter().any(|entry| manifest.has_file(&entry.name)) {
            folder.sync_folder()?;
            remove_files(&folder, |name| manifest.has_file(name))?;
        }
        Ok(())
    }
}

fn is_sharded_staging(name: &str) -> bool {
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
    if others.is_empty() { folder.remove_folder() } else { Ok(()) }
}
