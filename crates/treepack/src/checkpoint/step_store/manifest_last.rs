//! The protocol for a bucket: files are written in place under unique names, and the manifest commits them.
//!
//! There is no lock, so it must stay safe beside a second writer.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use treepack_store::{Location, WriteMode, map_requests};

use super::{Occasion, Scan, Staging, State, StepStore};
use crate::checkpoint::files::{list_if_present, remove_files};
use crate::checkpoint::manifest::{MAX_MANIFEST_LEN, Manifest};
use crate::checkpoint::names::{MANIFEST, Token, is_data_file, is_message, set_aside_number, step_name};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct ManifestLast {
    pub root: Location,
}

impl StepStore for ManifestLast {
    fn root(&self) -> &Location {
        &self.root
    }

    fn create(&self) -> Result<()> {
        self.root.create_folder()
    }

    fn stage(&self, step: u64, token: Option<Token>) -> Staging {
        Staging {
            folder: self.root.join(step_name(step)),
            suffix: format!("-{}", token.unwrap_or_else(Token::random)),
        }
    }

    /// It is never safe: a commit that returned an error may have happened, and only its answer have been lost.
    fn discard(&self, _: &Staging) -> Result<()> {
        Ok(())
    }

    fn write_message(&self, staging: &Staging, name: &str, text: &[u8]) -> Result<()> {
        staging.folder.join(name).write(text, WriteMode::InPlace)
    }

    /// A second manifest is refused, so of two writers only one succeeds.
    fn commit(&self, Staging { folder, .. }: &Staging, manifest: &Manifest) -> Result<()> {
        folder.join(MANIFEST).write(&manifest.to_bytes()?, WriteMode::InPlace)?;
        // Another writer may have taken the files for leftovers while they had no manifest.
        let names: HashSet<_> = folder.list()?.into_iter().map(|entry| entry.name).collect();
        let Some((gone, _)) = manifest.files().find(|(name, _)| !names.contains(*name)) else {
            return Ok(());
        };
        folder.join(MANIFEST).remove_file()?;
        let error = Error::io("another writer has removed the file", io::ErrorKind::NotFound.into());
        Err(error.in_file(Some(folder.join(gone).path())))
    }

    fn remove_leftovers(&self, manifest: &Manifest) -> Result<()> {
        self.sweep(manifest.step, |name| manifest.has_file(name))
    }

    fn remove(&self, step: u64) -> Result<()> {
        let State::Whole(step) = <dyn StepStore>::state(self, step)? else { return Ok(()) };
        step.folder.join(MANIFEST).remove_file()?;
        remove_files(&step.folder, |name| step.manifest.has_file(name))
    }

    /// Only the manifest moves, since a move is a copy.
    fn move_aside(&self, step: &Location, to: &Location) -> Result<PathBuf> {
        let manifest = step.join(MANIFEST);
        to.join(MANIFEST).write(&manifest.read(MAX_MANIFEST_LEN)?, WriteMode::InPlace)?;
        manifest.remove_file().map(|()| step.path().to_owned())
    }

    /// An unfinished step may be another writer's. So it goes only under a retention rule, once a later one is whole.
    fn recover(&self, scan: &Scan, occasion: Occasion) -> Vec<Error> {
        let newest = scan.whole.last().filter(|_| occasion == Occasion::Retention).map(|step| step.number());
        let passed = scan.unfinished.iter().filter(|&&step| Some(step) < newest);
        passed.filter_map(|&step| self.sweep(step, |_| false).err()).collect()
    }

    /// Every step starts and ends with no manifest.
    fn has_lost_manifest(&self, _: &Location) -> Result<bool> {
        Ok(false)
    }
}

impl ManifestLast {
    /// Removes what tries at this step have left. If one was set aside, all data stays, since it may be that one's.
    fn sweep(&self, step: u64, is_kept: impl Fn(&str) -> bool) -> Result<()> {
        let folder = self.root.join(step_name(step));
        let mut entries = list_if_present(&folder)?.unwrap_or_default();
        entries
            .retain(|entry| is_message(&entry.name) || (is_data_file(&entry.name) && !is_kept(&entry.name)));
        // The root's listing grows with the run, so it is read only if there is data to remove.
        if entries.iter().any(|entry| is_data_file(&entry.name))
            && self.root.list()?.iter().any(|entry| set_aside_number(&entry.name) == Some(step))
        {
            entries.retain(|entry| is_message(&entry.name));
        }
        map_requests(&folder, &entries, |entry| folder.join(&entry.name).remove_file()).map(drop)
    }
}
