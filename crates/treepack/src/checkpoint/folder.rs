//! Finding the steps of a folder while a writer may be changing them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_store::{Disk, FolderEntry, Storage, storage_of};

use super::manifest::Manifest;
use super::names::{MANIFEST, REMOVED_MANIFEST, step_name};
use super::step::Step;
use crate::{Error, ErrorKind, Result};

/// Far more than any metrics take.
pub(super) const MOST_MANIFEST_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub path: PathBuf,
    pub storage: Arc<dyn Storage>,
}

/// What is at a step's name.
#[derive(Debug)]
pub(super) enum State {
    Whole(Step),
    Damaged(Error),
    /// No step, or one that is being saved or removed.
    Absent,
}

pub(super) fn is_missing(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whether the bytes are wrong or gone, and not only out of reach or of a later version.
pub(super) fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Checksum | ErrorKind::Truncated | ErrorKind::Malformed)
        || error.io_error().is_some_and(is_missing)
}

pub(super) fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::io(format_args!("cannot {action}"), cause).in_file(Some(path))
}

impl Folder {
    /// A URL that cannot be used is an error of the first look at the folder.
    pub fn new(path: PathBuf, storage: Option<Arc<dyn Storage>>) -> Self {
        Self { storage: storage.or_else(|| storage_of(&path).ok()).unwrap_or_else(|| Arc::new(Disk)), path }
    }

    pub fn entries(&self) -> Result<Vec<FolderEntry>> {
        storage_of(&self.path)?;
        self.list(&self.path)
    }

    pub fn list(&self, folder: &Path) -> Result<Vec<FolderEntry>> {
        self.storage.list(folder).map_err(cannot("list the folder", folder))
    }

    pub fn list_unless_missing(&self, folder: &Path) -> Result<Option<Vec<FolderEntry>>> {
        match self.list(folder) {
            Err(error) if error.io_error().is_some_and(is_missing) => Ok(None),
            entries => entries.map(Some),
        }
    }

    pub fn step_path(&self, number: u64) -> PathBuf {
        self.path.join(step_name(number))
    }

    pub fn manifest(&self, file: &Path) -> Result<Manifest> {
        Manifest::parse(&self.read_file(file, MOST_MANIFEST_BYTES)?)
            .map_err(|error| error.in_file(Some(file)))
    }

    /// By the manifest alone.
    pub fn state(&self, number: u64) -> Result<State> {
        storage_of(&self.path)?;
        let path = self.step_path(number);
        let state = match self.state_at(&path)? {
            // A writer may have been between two of our looks.
            State::Damaged(_) => self.state_at(&path)?,
            state => state,
        };
        Ok(match state {
            State::Whole(step) if step.number() != number => State::Damaged(
                Error::malformed(format_args!("the manifest is that of step {}", step.number()))
                    .in_file(Some(&path)),
            ),
            state => state,
        })
    }

    pub fn state_at(&self, path: &Path) -> Result<State> {
        let error = match self.manifest(&path.join(MANIFEST)) {
            Ok(manifest) => return Ok(State::Whole(Step { path: path.to_owned(), manifest })),
            Err(error) if !is_damage(&error) => return Err(error),
            Err(error) if error.io_error().is_none() => return Ok(State::Damaged(error)),
            // In a bucket, that is how every step starts and ends.
            Err(_) if !self.storage.has_renames() => return Ok(State::Absent),
            Err(error) => error,
        };
        let is_damaged = match self.storage.list(path) {
            Ok(entries) => entries.iter().all(|entry| entry.name != REMOVED_MANIFEST),
            // The name is still there if it is a link to a step that has gone.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                self.entries()?.iter().any(|entry| !entry.is_folder && path.ends_with(&entry.name))
            }
            Err(cause) if is_missing(&cause) => false,
            Err(cause) => return Err(cannot("list the folder", path)(cause)),
        };
        Ok(if is_damaged { State::Damaged(error) } else { State::Absent })
    }

    /// Unless it is there.
    pub fn make(&self, folder: &Path) -> Result<()> {
        match self.storage.create_folder(folder) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.map_err(cannot("make the folder", folder)),
        }
    }

    pub fn sync(&self, folder: &Path) -> Result<()> {
        self.storage.sync_folder(folder).map_err(cannot("sync the folder", folder))
    }
}
