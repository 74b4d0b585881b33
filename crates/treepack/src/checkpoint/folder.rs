//! The names in a folder of checkpoints, and reading its steps while a writer may be changing them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_codec::internal::{Input, check_crc, crc_of};
use treepack_store::{Disk, FolderEntry, Region, Storage};

use super::manifest::{Manifest, is_tree_file};
use super::step::Step;
use crate::{Error, ErrorKind, LoadOptions, Result};

pub(super) const MANIFEST: &str = "manifest.json";
/// What the manifest is renamed to, which ends the step and says which file is left to remove.
pub(super) const REMOVED_MANIFEST: &str = ".removed-manifest.json";
pub(super) const SET_ASIDE_PREFIX: &str = "damaged-";
/// Far more than any metrics take.
const MOST_MANIFEST_BYTES: u64 = 64 << 20;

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
    /// No step, or one that is being removed.
    Absent,
}

pub(super) fn step_name(number: u64) -> String {
    format!("step-{number:08}")
}

pub(super) fn step_number(name: &str) -> Option<u64> {
    name.strip_prefix("step-")?.parse().ok().filter(|&number| step_name(number) == name)
}

/// Whether a step has a file of this name.
pub(super) fn is_of_a_step(name: &str) -> bool {
    name == MANIFEST || name == REMOVED_MANIFEST || is_tree_file(name)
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
    pub fn entries(&self) -> Result<Vec<FolderEntry>> {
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
        let read = |input: Arc<dyn Input>| {
            let mut text = vec![0; input.size().min(MOST_MANIFEST_BYTES) as usize];
            input.read_at(0, &mut text)?;
            Manifest::parse(&text)
        };
        self.storage.open(file, None).and_then(read).map_err(|error| error.in_file(Some(file)))
    }

    /// By the manifest alone.
    pub fn state(&self, number: u64) -> Result<State> {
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

    fn state_at(&self, path: &Path) -> Result<State> {
        let error = match self.manifest(&path.join(MANIFEST)) {
            Ok(manifest) => return Ok(State::Whole(Step { path: path.to_owned(), manifest })),
            Err(error) if !is_damage(&error) => return Err(error),
            Err(error) if error.io_error().is_none() => return Ok(State::Damaged(error)),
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

    /// The tree's file, with every byte checked unless the options say not to.
    pub fn tree_input(&self, step: &Step, options: &LoadOptions) -> Result<Arc<dyn Input>> {
        let (saved, file) = (&step.manifest.tree, step.tree_file());
        let check = |input: Arc<dyn Input>| {
            if input.size() != saved.bytes {
                let kind =
                    if input.size() < saved.bytes { ErrorKind::Truncated } else { ErrorKind::Malformed };
                return Err(Error::new(
                    kind,
                    format_args!("the file has {} bytes, but {} were saved", input.size(), saved.bytes),
                ));
            }
            if !options.settings.skip_checksums {
                check_crc(crc_of(&Region::whole(input.clone())?)?, saved.crc)?;
            }
            Ok(input)
        };
        self.storage.open(&file, options.mapping).and_then(check).map_err(|error| error.in_file(Some(&file)))
    }
}

impl Step {
    pub(super) fn tree_file(&self) -> PathBuf {
        self.path.join(&self.manifest.tree.name)
    }
}

/// For a load that was given a folder, whatever its name.
pub(crate) fn input_of_step(path: &Path, options: &LoadOptions) -> Result<Arc<dyn Input>> {
    let folder = Folder { path: path.to_owned(), storage: Arc::new(Disk) };
    let entries = folder.entries()?;
    let state = if entries.iter().any(|entry| is_of_a_step(&entry.name)) {
        folder.state_at(path)?
    } else {
        State::Absent
    };
    match (state, entries.iter().filter_map(|entry| step_number(&entry.name)).max()) {
        (State::Whole(step), _) => folder.tree_input(&step, options),
        (State::Damaged(error), _) => Err(error),
        (State::Absent, newest) => {
            let message = match newest {
                Some(newest) => format!(
                    "this is a folder of checkpoints; give one of its steps, such as {}",
                    step_name(newest)
                ),
                None => "there is no checkpoint's step here".to_owned(),
            };
            Err(Error::io(message, io::ErrorKind::IsADirectory.into()).in_file(Some(path)))
        }
    }
}
