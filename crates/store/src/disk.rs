//! The local file system as a [`Storage`].

use std::any::Any;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use treepack_core::{Error, Result};

use crate::file_input::{FileInput, Mapping};
use crate::file_system::{is_fuse, sync_file, sync_folder};
use crate::file_writer::FileWriter;
use crate::storage::{FolderEntry, Opened, PendingFile, Storage, WriteMode};

#[derive(Debug)]
pub(crate) struct Disk;

impl Storage for Disk {
    fn is_remote(&self) -> bool {
        false
    }

    fn has_atomic_renames(&self, folder: &Path) -> bool {
        !folder
            .ancestors()
            .find(|path| path.is_dir())
            .and_then(|path| File::open(path).ok())
            .is_some_and(|folder| is_fuse(&folder))
    }

    /// NFS remembers that a name is not there until it next opens the folder, or for up to a minute.
    fn refresh(&self, folder: &Path) {
        drop(fs::read_dir(folder));
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let describe = |entry: fs::DirEntry| {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            entry.file_name().into_string().ok().map(|name| FolderEntry { name, is_folder, bytes: None })
        };
        fs::read_dir(folder)?.filter_map(|entry| entry.map(describe).transpose()).collect()
    }

    /// Follows links, but not back to a folder that it is inside. A broken link counts as a file.
    fn walk(&self, path: &Path, is_wanted: &dyn Fn(&Path, bool) -> bool) -> Result<Vec<PathBuf>> {
        // The empty path is the working directory, with no `./` in the results.
        let root = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        if !fs::metadata(root).map_err(|cause| cannot_open(cause).in_file(Some(root)))?.is_dir() {
            return Ok(Vec::from_iter(is_wanted(Path::new(""), false).then(|| path.to_owned())));
        }
        let (mut files, mut ancestors, mut pending) = (Vec::new(), Vec::new(), vec![PathBuf::new()]);
        while let Some(relative) = pending.pop() {
            let folder = root.join(&relative);
            let cannot_list = |cause| Error::io("cannot list the folder", cause).in_file(Some(&folder));
            let real_path = fs::canonicalize(&folder).map_err(cannot_list)?;
            ancestors.truncate(relative.iter().count());
            if ancestors.contains(&real_path) {
                continue;
            }
            ancestors.push(real_path);
            for entry in fs::read_dir(&folder).map_err(cannot_list)? {
                let entry = entry.map_err(cannot_list)?;
                let is_folder = !entry.file_type().is_ok_and(|kind| kind.is_file()) && entry.path().is_dir();
                match relative.join(entry.file_name()) {
                    child if !is_wanted(&child, is_folder) => {}
                    child if is_folder => pending.push(child),
                    child => files.push(path.join(child)),
                }
            }
        }
        Ok(files)
    }

    fn open(&self, file: &Path, mapping: Option<Mapping>) -> Result<Opened> {
        let file = File::open(file).map_err(cannot_open)?;
        let metadata = file.metadata().map_err(cannot_open)?;
        if !metadata.is_file() {
            return Ok(Opened::Stream(Box::new(file)));
        }
        FileInput::new(file, metadata.len()).into_input(mapping).map(Opened::Seekable)
    }

    fn create(&self, file: &Path, mode: WriteMode) -> Result<Box<dyn PendingFile + '_>> {
        Ok(Box::new(FileWriter::create(file, mode)?))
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

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        // What a symlink leads to may be removed.
        if !from.symlink_metadata()?.is_file() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        fs::hard_link(from, to)?;
        // The count of links is part of the file.
        if cfg!(unix) { sync_file(&File::open(to)?) } else { Ok(()) }
    }

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        fs::remove_dir(folder)
    }

    #[cfg(feature = "lock")]
    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(crate::lock::Lock::take(File::options().write(true).create(true), file)?))
    }

    #[cfg(not(feature = "lock"))]
    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "locking needs treepack-store's `lock` feature"))
    }
}

fn cannot_open(cause: io::Error) -> Error {
    Error::io("cannot open", cause)
}
