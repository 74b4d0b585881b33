//! The operations that a folder of checkpoints is kept with, one at a time, so that a test can fail each.

use std::any::Any;
use std::fmt::Debug;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::Arc;

use treepack_codec::internal::{Input, Sink};
use treepack_codec::{Error, Result};

use crate::file::{FileInput, Mapping};
use crate::lock::Lock;
use crate::publish::{Publication, sync_folder};

/// A name in a folder.
#[derive(Debug, PartialEq)]
pub struct FolderEntry {
    pub name: String,
    /// False for a link to one.
    pub is_folder: bool,
    /// A file's size, where the listing gives it.
    pub bytes: Option<u64>,
}

/// A change to a folder's names may be lost in a power cut until that folder is synced.
pub trait Storage: Debug + Send + Sync {
    /// A bucket has not: it has no renames, no locks and no empty folders, and a file appears whole or not at all.
    fn has_renames(&self) -> bool {
        true
    }

    /// In any order, and without the names that are not UTF-8.
    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>>;

    /// The files at any depth, by their paths below the folder. Only for a storage with no renames.
    fn list_deep(&self, _folder: &Path) -> io::Result<Vec<FolderEntry>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The bytes as they are stored. On a disk, they stay readable if the file is removed.
    fn open(&self, file: &Path, mapping: Option<Mapping>) -> Result<Arc<dyn Input>>;

    /// Makes a new file and syncs its content, but not its name.
    fn write(&self, file: &Path, content: &mut dyn FnMut(&mut (dyn Sink + Send)) -> Result<()>)
    -> Result<()>;

    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove_file(&self, file: &Path) -> io::Result<()>;

    /// Fails unless it is empty.
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;

    /// Holds the file's lock until the result is dropped or the process ends. `WouldBlock` if another has it.
    ///
    /// A forked child does not hold it.
    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
}

/// The file system.
#[derive(Debug)]
pub struct Disk;

impl Storage for Disk {
    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let describe = |entry: fs::DirEntry| {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            entry.file_name().into_string().ok().map(|name| FolderEntry { name, is_folder, bytes: None })
        };
        fs::read_dir(folder)?.filter_map(|entry| entry.map(describe).transpose()).collect()
    }

    fn open(&self, file: &Path, mapping: Option<Mapping>) -> Result<Arc<dyn Input>> {
        let opened = File::open(file).and_then(|file| Ok(FileInput { size: file.metadata()?.len(), file }));
        opened.map_err(|cause| Error::io("cannot open", cause))?.perhaps_mapped(mapping)
    }

    fn write(
        &self,
        file: &Path,
        content: &mut dyn FnMut(&mut (dyn Sink + Send)) -> Result<()>,
    ) -> Result<()> {
        let mut publication = Publication::in_place(file)?;
        content(&mut publication).and_then(|()| publication.commit())
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        if cfg!(unix) { sync_folder(&File::open(folder)?) } else { Ok(()) }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        fs::remove_dir(folder)
    }

    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(Lock::take(OpenOptions::new().write(true).create(true), file)?))
    }
}
