//! Making written files a step, in the order that keeps it whole or absent through a kill or a power cut.

use std::collections::HashSet;
use std::io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound};
use std::path::{Path, PathBuf};

use super::folder::{Folder, cannot};
use super::manifest::Manifest;
use super::names::{MANIFEST, REMOVED_MANIFEST};
use crate::{Error, Result};

impl Folder {
    /// Where a step's files are written: in a folder with this hidden name, or in a bucket where they stay.
    pub fn staging(&self, step: u64, hidden_name: &str) -> PathBuf {
        if self.storage.has_renames() { self.path.join(hidden_name) } else { self.step_path(step) }
    }

    /// A bucket refuses a second manifest, so of two writers only one succeeds.
    pub fn commit(&self, staging: &Path, manifest: &Manifest) -> Result<()> {
        self.write_file(&staging.join(MANIFEST), &manifest.to_bytes()?)?;
        if !self.storage.has_renames() {
            return self.confirm(staging, manifest);
        }
        let destination = self.step_path(manifest.step);
        self.sync(staging)?;
        match self.storage.rename(staging, &destination) {
            Err(cause) if matches!(cause.kind(), DirectoryNotEmpty | AlreadyExists) => {
                self.move_in(staging, &destination, manifest)
            }
            renamed => renamed.map_err(cannot("give the step its name", &destination)),
        }?;
        self.sync(&self.path)
    }

    /// In a bucket, another writer may have taken the files for leftovers while they had no manifest.
    fn confirm(&self, step: &Path, manifest: &Manifest) -> Result<()> {
        let names: HashSet<_> = self.list(step)?.into_iter().map(|entry| entry.name).collect();
        let Some(gone) = manifest.files().find(|file| !names.contains(&file.name)) else { return Ok(()) };
        self.remove_file(&step.join(MANIFEST))?;
        Err(Error::io("another writer has removed the file", NotFound.into())
            .in_file(Some(&step.join(&gone.name))))
    }

    /// For a step's folder that has someone else's files already. Until the last rename, it is a step that
    /// is being removed.
    fn move_in(&self, staging: &Path, destination: &Path, manifest: &Manifest) -> Result<()> {
        let entries = self.list(destination)?;
        if let Some(taken) =
            entries.iter().find(|entry| entry.name == MANIFEST || manifest.has_file(&entry.name))
        {
            return Err(cannot("put the step's file there", &destination.join(&taken.name))(
                AlreadyExists.into(),
            ));
        }
        let marker = destination.join(REMOVED_MANIFEST);
        let data = manifest.files().map(|file| (staging.join(&file.name), destination.join(&file.name)));
        let (first, last) = ((staging.join(MANIFEST), marker.clone()), (marker, destination.join(MANIFEST)));
        for (from, to) in [first].into_iter().chain(data).chain([last]) {
            self.storage.rename(&from, &to).map_err(cannot("put the step's file there", &to))?;
            self.sync(destination)?;
        }
        self.clear(staging)
    }
}
