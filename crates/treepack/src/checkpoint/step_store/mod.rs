//! A folder of steps, and the two protocols that keep each step whole or absent.
//!
//! [`ManifestLast`] needs no renames, so it could run on a disk too, but it would keep fewer promises there. To it,
//! a step with no manifest is an unfinished save. So a step that has lost its manifest would be passed over in
//! silence and then removed, and a run with only that step would start afresh. No marker file mends that, since a
//! kill can come between making a folder and marking it. With [`Renaming`], a folder has a step's name only while it
//! is whole, so any missing file is damage.

mod manifest_last;
mod renaming;
mod scan;

use std::fmt::Debug;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use treepack_core::parallel::check_interrupt;
use treepack_store::{Location, WriteMode};

use self::manifest_last::ManifestLast;
use self::renaming::Renaming;
pub(super) use self::scan::{Occasion, Scan, State};
use super::files::io_kind;
use super::manifest::Manifest;
use super::names::{PARTIAL_SUFFIX, Token};
use crate::{Error, Result};

/// How long a mounted bucket may take to close a message or a manifest.
const MAX_UPLOAD: Duration = Duration::from_secs(60);

/// What differs between the protocols. The operations that they share are in [`scan`].
///
/// Only one process may commit, remove or recover at a time. Any number may read meanwhile.
pub(crate) trait StepStore: Debug + Send + Sync {
    /// The folder that holds the steps.
    fn root(&self) -> &Location;

    /// Whether a lock on the folder, if it can be had, keeps out the managers of other hosts too.
    fn trusts_locks(&self) -> bool;

    /// Where to write a step's files. It does no I/O. The ranks of a sharded save pass the token that they share.
    fn stage(&self, step: u64, token: Option<Token>) -> Staging;

    /// Removes what a failed save has left in `staging`, if that is safe.
    fn discard(&self, staging: &Staging) -> Result<()>;

    /// Writes a small file that other ranks see whole or not at all.
    fn write_message(&self, staging: &Staging, name: &str, text: &[u8]) -> Result<()> {
        write_whole(&staging.folder.join(name), text)
    }

    /// Writes the manifest, and makes the staged files a durable step.
    fn commit(&self, staging: &Staging, manifest: &Manifest) -> Result<()>;

    /// After a commit, removes the ranks' messages and the files of failed sharded saves or earlier tries.
    fn remove_leftovers(&self, manifest: &Manifest) -> Result<()>;

    /// Removes a step. It stops being a step, for good, before any of its data goes.
    fn remove(&self, step: u64) -> Result<()>;

    /// Frees a damaged step's number with no loss of data, and returns where the data is.
    fn move_aside(&self, step: &Location, to: &Location) -> Result<PathBuf>;

    /// Finishes or clears what a kill has left. It goes on after a failure, and returns them all.
    fn recover(&self, scan: &Scan, occasion: Occasion) -> Vec<Error>;

    /// For a step's name with no manifest: true if that is damage, false if there is no step or it is in transit.
    fn has_lost_manifest(&self, step: &Location) -> Result<bool>;
}

impl dyn StepStore {
    /// mountpoint-s3 lists a file that another process of the host is writing, and refuses to open it until it is closed.
    pub fn read_when_closed<T>(&self, read: impl Fn() -> Result<T>) -> Result<T> {
        const EPERM: i32 = 1;
        let is_open = |cause: &io::Error| {
            cause.kind() == io::ErrorKind::ResourceBusy || cause.raw_os_error() == Some(EPERM)
        };
        let start = Instant::now();
        loop {
            match read() {
                Err(error)
                    if !self.trusts_locks()
                        && error.io_error().is_some_and(is_open)
                        && start.elapsed() < MAX_UPLOAD =>
                {
                    check_interrupt().map(|()| std::thread::sleep(Duration::from_millis(10)))?;
                }
                result => return result,
            }
        }
    }
}

/// Where one try at saving a step writes its files.
pub(crate) struct Staging {
    pub folder: Location,
    /// Goes in each file's name. It is `-TOKEN`, or empty where no other try can write to the folder.
    pub suffix: String,
}

/// Writes a small file that others see whole or not at all. If the name is taken, it fails or replaces that file.
fn write_whole(file: &Location, text: &[u8]) -> Result<()> {
    if !file.is_remote() {
        let mut name = file.path().as_os_str().to_owned();
        name.push(PARTIAL_SUFFIX);
        let partial = Location::new(file.storage().clone(), name);
        partial.remove_file().and_then(|()| partial.write(text, WriteMode::InPlace))?;
        match partial.rename_to(file) {
            Err(error) if is_refused_rename(&error) => partial.remove_file()?,
            renamed => return renamed,
        }
    }
    // A bucket shows a file only when it is whole, and so does a mount of one that has no renames.
    file.write(text, WriteMode::InPlace)
}

/// Whether the file system does not do such a rename. overlayfs does none of a folder from its image.
fn is_refused_rename(error: &Error) -> bool {
    use io::ErrorKind::{CrossesDevices, PermissionDenied, Unsupported};
    matches!(io_kind(error), Some(CrossesDevices | PermissionDenied | Unsupported))
}

pub(super) fn open(root: Location) -> Arc<dyn StepStore> {
    if root.storage().has_atomic_renames(root.path()) {
        Arc::new(Renaming { root, busy: Default::default() })
    } else {
        Arc::new(ManifestLast { root })
    }
}
