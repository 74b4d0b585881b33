//! The protocol for a bucket, mounted or not: files are written in place under unique names, and the manifest commits them.
//!
//! There may be no lock, so it must stay safe beside a second writer.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use treepack_store::{Location, WriteMode, map_requests};

use super::{Occasion, Scan, Staging, State, StepStore, write_whole};
use crate::checkpoint::claim::marks_of_the_displaced;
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

    fn trusts_locks(&self) -> bool {
        false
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

    /// A second manifest is refused, so of two writers only one succeeds.
    fn commit(&self, Staging { folder, .. }: &Staging, manifest: &Manifest) -> Result<()> {
        if !folder.is_remote() && folder.list()?.iter().any(|entry| entry.name == MANIFEST) {
            let error = Error::io("cannot write", io::ErrorKind::AlreadyExists.into());
            return Err(error.in_file(Some(folder.join(MANIFEST).path())));
        }
        folder.sync_folder()?;
        write_whole(&folder.join(MANIFEST), &manifest.to_bytes()?)?;
        folder.sync_folder().and_then(|()| self.root.sync_folder())?;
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
        let files = manifest.names();
        self.sweep(manifest.step, |name| name == MANIFEST || files.contains(name), &[])
    }

    fn remove(&self, step: u64) -> Result<()> {
        let State::Whole(step) = <dyn StepStore>::state(self, step)? else { return Ok(()) };
        step.folder.join(MANIFEST).remove_file()?;
        step.folder.sync_folder()?;
        // A refusal may be what tells a late rank of this removal.
        let files = step.manifest.names();
        remove_files(&step.folder, |name| {
            files.contains(name) || (is_message(name) && !name.starts_with("refusal"))
        })?;
        // It stays if it has other files, and a mount may have dropped it with its last.
        let _ = step.folder.remove_folder();
        Ok(())
    }

    /// Only the manifest moves, since a move is a copy.
    fn move_aside(&self, step: &Location, to: &Location) -> Result<PathBuf> {
        let manifest = step.join(MANIFEST);
        to.create_folder()?;
        to.join(MANIFEST).write(&manifest.read(MAX_MANIFEST_LEN)?, WriteMode::InPlace)?;
        to.sync_folder().and_then(|()| self.root.sync_folder())?;
        manifest.remove_file().map(|()| step.path().to_owned())
    }

    /// An unfinished step may be another writer's. So it goes only under a retention rule, once a later one is whole.
    fn recover(&self, scan: &Scan, occasion: Occasion) -> Vec<Error> {
        let newest = scan.whole.last().filter(|_| occasion == Occasion::Retention).map(|step| step.number());
        let sweep = |&step: &u64| {
            self.sweep(step, |_| false, &marks_of_the_displaced(&self.root)?)?;
            let _ = self.root.join(step_name(step)).remove_folder();
            Ok(())
        };
        scan.unfinished
            .iter()
            .filter(|&&step| Some(step) < newest)
            .map(sweep)
            .filter_map(Result::err)
            .collect()
    }

    /// Every step starts and ends with no manifest.
    fn has_lost_manifest(&self, _: &Location) -> Result<bool> {
        Ok(false)
    }
}

impl ManifestLast {
    /// Removes what tries at this step have left. If one was set aside, all data stays, since it may be that one's.
    ///
    /// Nothing goes if one of `marks` is there, or a manifest has come: another writer is committing the step.
    fn sweep(&self, step: u64, is_kept: impl Fn(&str) -> bool, marks: &[String]) -> Result<()> {
        let folder = self.root.join(step_name(step));
        let mut entries = list_if_present(&folder)?.unwrap_or_default();
        if entries
            .iter()
            .any(|entry| marks.contains(&entry.name) || (entry.name == MANIFEST && !is_kept(MANIFEST)))
        {
            return Ok(());
        }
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
