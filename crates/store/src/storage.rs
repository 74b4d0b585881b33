//! The operations that a disk and a bucket both offer.

use std::any::Any;
use std::fmt::Debug;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_core::Result;
use treepack_core::io::{Input, Sink};

use crate::file_input::Mapping;

/// A place that keeps files. It is used through a [`Location`](crate::Location).
///
/// A power cut may undo a change to the names in a folder until that folder is synced. In a bucket a folder is
/// only a prefix, so making, syncing and removing one do nothing.
pub trait Storage: Debug + Send + Sync {
    /// Whether each operation is a round trip, so that it pays to run several at once.
    fn is_remote(&self) -> bool;

    /// Whether a [`rename`](Self::rename) in this folder can be trusted to be atomic, if it works at all.
    ///
    /// Where no file can be renamed, even [`WriteMode::InPlace`] must be atomic.
    fn has_atomic_renames(&self, folder: &Path) -> bool;

    /// Makes the next look-ups in a folder see what other hosts have changed. Listing it does that too.
    fn refresh(&self, _folder: &Path) {}

    /// The entries of a folder in any order, without those whose names are not UTF-8.
    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>>;

    /// The files at any depth below `path`, or `path` itself if it is a file. `NotFound` if nothing is there.
    ///
    /// `is_wanted(relative_path, is_folder)` picks the files, and the folders that are worth entering.
    fn walk(&self, path: &Path, is_wanted: &dyn Fn(&Path, bool) -> bool) -> Result<Vec<PathBuf>>;

    /// Opens a file's bytes as they are stored. On a disk, they stay readable if the file is removed.
    fn open(&self, file: &Path, mapping: Option<Mapping>) -> Result<Opened>;

    /// Starts to write a file.
    fn create(&self, file: &Path, mode: WriteMode) -> Result<Box<dyn PendingFile + '_>>;

    /// Makes one folder, whose parent exists.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// Renames a file or a folder atomically. It fails if `to` is a folder that is not empty.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Gives a file a second name, which must be free, without sending its bytes: a hard link, or a copy that the
    /// server makes. As after [`WriteMode::InPlace`], the content is durable and the name is not yet.
    fn link(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Removes a file.
    fn remove_file(&self, file: &Path) -> io::Result<()>;

    /// Removes a folder, which must be empty.
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;

    /// Locks a file until the result is dropped or the process ends. `WouldBlock` if it is locked already.
    ///
    /// A forked child does not hold the lock. `Unsupported` where there are no locks, as in a bucket.
    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
}

/// A name in a folder.
#[derive(Debug, PartialEq)]
pub struct FolderEntry {
    /// The name, without the folder's path.
    pub name: String,
    /// False for a link to a folder.
    pub is_folder: bool,
    /// A file's size, if the listing gives it at no cost.
    pub bytes: Option<u64>,
}

/// An open file.
#[allow(missing_debug_implementations)]
pub enum Opened {
    /// A regular file or an object, which is read by position.
    Seekable(Arc<dyn Input>),
    /// A pipe or a device, which can be read only once.
    Stream(Box<dyn Read>),
}

/// A kill during a [`WriteMode::InPlace`] may leave a file with this after the name. Removing it frees the parts that
/// a bucket holds unseen.
pub const UPLOAD_SUFFIX: &str = ".upload";

/// When a new file becomes visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// At the commit. Until then any old file stays whole, and a failure leaves nothing behind.
    Atomic {
        /// Whether the file and its name survive a power cut after the commit. If not, a cut may damage the file.
        sync: bool,
        /// If false, the commit fails when the name is taken.
        overwrite: bool,
    },
    /// Perhaps at once, for a file in a folder that nobody reads yet. The name must be free. The commit syncs the
    /// content, but not the name.
    InPlace,
}

/// A file that is being written.
pub trait PendingFile: Sink + Send {
    /// Finishes the file, as its [`WriteMode`] says.
    fn commit(self: Box<Self>) -> Result<()>;

    /// Like [`commit`](Self::commit), but it may leave the sync for later.
    ///
    /// A sync can stall a disk's other writes, so many files are best synced after the last is written.
    fn commit_unsynced(self: Box<Self>) -> Result<Unsynced> {
        self.commit().map(|()| Unsynced::new(|| Ok(())))
    }
}

/// A whole file that may not be durable yet.
#[must_use]
#[allow(missing_debug_implementations)]
pub struct Unsynced(Box<dyn FnOnce() -> Result<()> + Send>);

impl Unsynced {
    /// With what makes it durable.
    pub fn new(sync: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self(Box::new(sync))
    }

    /// Makes its content durable.
    pub fn sync(self) -> Result<()> {
        self.0()
    }
}
