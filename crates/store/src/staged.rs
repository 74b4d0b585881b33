//! Temporary files: one that later takes its destination's name, and one that never has a name.

use std::fs::{self, File, Metadata, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

/// Removes itself unless it was renamed. Where the system can, it has no name until it is whole, so
/// that a kill leaves nothing behind either.
#[derive(Debug)]
pub(crate) struct Staged {
    pub file: File,
    folder: PathBuf,
    name: Option<PathBuf>,
}

impl Staged {
    /// It gets the owner and mode of `replaced`, or else what the umask gives a new file.
    pub fn create(folder: &Path, replaced: Option<&Metadata>) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true);
        // Private at first: whoever opened it before the mode was set could read it ever after.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, if replaced.is_some() { 0o600 } else { 0o666 });

        let staged = match system::create_unnamed(folder, &options) {
            Some(file) => Self { file, folder: folder.to_owned(), name: None },
            None => Self::create_named(folder, &options)?,
        };
        if let Some(replaced) = replaced {
            staged.inherit(replaced)?;
        }
        Ok(staged)
    }

    fn create_named(folder: &Path, options: &OpenOptions) -> io::Result<Self> {
        let name = random_name(folder);
        let file = options.clone().create_new(true).open(&name)?;
        Ok(Self { file, folder: folder.to_owned(), name: Some(name) })
    }

    fn inherit(&self, replaced: &Metadata) -> io::Result<()> {
        // Only root may give a file away, and only a member may give it to a group.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let (owner, group) = (Some(replaced.uid()), Some(replaced.gid()));
            let _ = fchown(&self.file, owner, group).or_else(|_| fchown(&self.file, None, group));
        }
        // File systems with no modes refuse to set one, and give every file the same.
        let is_already_so =
            || self.file.metadata().is_ok_and(|new| new.permissions() == replaced.permissions());
        self.file
            .set_permissions(replaced.permissions())
            .or_else(|cause| if is_already_so() { Ok(()) } else { Err(cause) })
    }

    /// With `sync`, the content is on the disk before the name points at it.
    pub fn rename_to(mut self, destination: &Path, sync: bool, overwrite: bool) -> io::Result<()> {
        let sync_file = |file: &File| if sync { crate::file_system::sync_file(file) } else { Ok(()) };
        sync_file(&self.file)?;
        if self.name.is_none() {
            let name = random_name(&self.folder);
            system::link(&self.file, &name)?;
            self.name = Some(name);
            // The link count is part of the file, and has just changed.
            sync_file(&self.file)?;
        }
        // Network file systems report a failed write only when a descriptor is closed or synced.
        if !sync {
            system::flush_errors(&self.file)?;
        }
        if !overwrite && let Some(name) = &self.name {
            match fs::hard_link(name, destination) {
                Ok(()) => return Ok(()),
                Err(_) if destination.symlink_metadata().is_ok() => {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
                // The file system has no links, so the check above is the best that can be done.
                Err(_) => {}
            }
        }
        self.name.iter().try_for_each(|name| fs::rename(name, destination))?;
        self.name = None;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            // The error that stopped the save is the one to report.
            let _ = fs::remove_file(name);
        }
    }
}

/// A private file for reading and writing, which is gone when it is closed.
pub(crate) fn anonymous_file(folder: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    system::create_unnamed(folder, &options).map(Ok).unwrap_or_else(|| {
        let name = random_name(folder);
        let file = options.create_new(true).open(&name)?;
        fs::remove_file(name).map(|()| file)
    })
}

/// Not made of the destination's name, which may already be as long as a name can be.
fn random_name(folder: &Path) -> PathBuf {
    folder.join(format!(".treepack-{:016x}.tmp", RandomState::new().hash_one(std::process::id())))
}

#[cfg(target_os = "linux")]
pub(crate) mod system {
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, FallocateFlags, OFlags, fallocate, linkat};
    use rustix::io::Errno;

    pub fn path_in_proc(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// `None` if the file system has no such files, or there is no `/proc` to name one through.
    pub fn create_unnamed(folder: &Path, options: &OpenOptions) -> Option<File> {
        let file = options.clone().custom_flags(OFlags::TMPFILE.bits() as i32).open(folder).ok()?;
        Path::new(&path_in_proc(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, path_in_proc(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// For pages that have just been written, this advice starts their write-back and drops none of them.
    pub fn start_write_back(file: &File, range: std::ops::Range<u64>) {
        if let Some(len) = std::num::NonZero::new(range.end - range.start) {
            let _ = rustix::fs::fadvise(file, range.start, Some(len), rustix::fs::Advice::DontNeed);
        }
    }

    /// Takes the disk space now: a full disk fails early, and writing is quicker.
    pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
        match fallocate(file, FallocateFlags::empty(), 0, bytes) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(full.into()),
            // Not every file system can, and the writes will tell of any real trouble.
            _ => Ok(()),
        }
    }

    /// Closes a duplicate, since dropping a `File` hides what `close` returns.
    #[allow(unsafe_code)]
    pub fn flush_errors(file: &File) -> io::Result<()> {
        let duplicate = std::os::fd::IntoRawFd::into_raw_fd(file.try_clone()?);
        // SAFETY: the descriptor was just made, nothing else owns it, and it is not used again.
        Ok(unsafe { rustix::io::try_close(duplicate) }?)
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) mod system {
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::path::Path;

    pub fn create_unnamed(_: &Path, _: &OpenOptions) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn start_write_back(_: &File, _: std::ops::Range<u64>) {}

    pub fn reserve(_: &File, _: u64) -> io::Result<()> {
        Ok(())
    }

    pub fn flush_errors(_: &File) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// File systems with no unnamed files, such as NFS, take this path.
    #[test]
    fn a_named_file_is_renamed_or_removed() {
        let folder = tempfile::tempdir().unwrap();
        let names = || {
            fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>()
        };
        let create = || Staged::create_named(folder.path(), OpenOptions::new().write(true)).unwrap();

        let abandoned = create();
        assert_eq!(names().len(), 1);
        drop(abandoned);
        let renamed = create().rename_to(&folder.path().join("no/such/folder"), true, true);
        assert_eq!(renamed.unwrap_err().kind(), io::ErrorKind::NotFound);
        assert!(names().is_empty());

        let mut staged = create();
        staged.file.write_all(b"whole").unwrap();
        staged.rename_to(&folder.path().join("state"), true, true).unwrap();
        assert_eq!(names(), ["state"]);
        assert_eq!(fs::read(folder.path().join("state")).unwrap(), b"whole");
    }
}
