//! Writing a local file, atomically or in place.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Seek, Write};
use std::path::{Path, PathBuf};

use treepack_core::io::Sink;
use treepack_core::{Error, Result};

use crate::direct_writer::DirectWriter;
use crate::file_system::{is_fuse, sync_file, sync_folder};
use crate::staged::{Staged, system};
use crate::storage::{PendingFile, Unsynced, WriteMode};

/// Writes end at multiples of this, which lets the kernel cache the file in large pages.
const ALIGNMENT: u64 = 256 << 10;
/// A file that will be synced is written past the page cache, if it is known to be this large.
const MIN_DIRECT: u64 = 4 << 20;
/// Any other that will be synced is sent to the disk in chunks of this size, while the rest is still being made.
const WRITE_BACK: u64 = 8 << 20;

/// A local file that is being written.
///
/// In [`WriteMode::Atomic`], a symlink is written through. Readers of the old file, and other hard links to it,
/// keep the old content. A pipe, a device or a descriptor such as `/dev/stdout` cannot be replaced, so it is
/// written to directly.
#[derive(Debug)]
pub struct FileWriter {
    target: Target,
    /// The bytes after the last aligned position.
    held: Vec<u8>,
    position: u64,
    direct: Option<DirectWriter>,
}

#[derive(Debug)]
enum Target {
    /// `folder` is open if it is to be synced.
    Replace {
        staged: Staged,
        destination: PathBuf,
        sync: bool,
        overwrite: bool,
        folder: Option<File>,
    },
    Stream(File),
    InPlace(File),
}

impl FileWriter {
    /// Starts the file. It fails now, before any work, if the folder is missing or read-only.
    pub fn create(path: &Path, mode: WriteMode) -> Result<Self> {
        let target = match mode {
            WriteMode::Atomic { sync, overwrite } => Target::atomic(path, sync, overwrite),
            WriteMode::InPlace => File::create_new(path).map(Target::InPlace),
        };
        Ok(Self {
            target: target.map_err(|cause| Error::io("cannot create", cause))?,
            held: Vec::new(),
            position: 0,
            direct: None,
        })
    }

    /// Finishes the file, as its [`WriteMode`] says.
    pub fn commit(mut self) -> Result<()> {
        self.flush().map_err(cannot_write)?;
        match self.target {
            Target::Replace { staged, destination, sync, overwrite, folder } => {
                staged.rename_to(&destination, sync, overwrite).map_err(cannot_finish)?;
                let synced = folder.as_ref().map_or(Ok(()), sync_folder);
                synced.map_err(|cause| {
                    Error::io("the file is in place, but its folder could not be synced", cause)
                })
            }
            Target::InPlace(file) => sync_file(&file).map_err(cannot_finish),
            Target::Stream(_) => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.direct.take().map_or(Ok(()), DirectWriter::finish)?;
        self.target.file().write_all(&std::mem::take(&mut self.held))
    }
}

impl PendingFile for FileWriter {
    fn commit(self: Box<Self>) -> Result<()> {
        FileWriter::commit(*self)
    }

    fn commit_unsynced(mut self: Box<Self>) -> Result<Unsynced> {
        self.flush().map_err(cannot_write)?;
        match self.target {
            Target::InPlace(file) => Ok(Unsynced::new(move || sync_file(&file).map_err(cannot_finish))),
            _ => self.commit().map(|()| Unsynced::new(|| Ok(()))),
        }
    }
}

impl Target {
    fn atomic(path: &Path, sync: bool, overwrite: bool) -> io::Result<Self> {
        let replaced = match fs::metadata(path) {
            Ok(metadata) if !metadata.is_file() => {
                return OpenOptions::new().write(true).open(path).map(Self::Stream);
            }
            Ok(metadata) => Some(metadata),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => return Err(cause),
        };
        // Absolute, so that another thread's change of directory cannot move it.
        let Some(destination) = follow_links(std::path::absolute(path)?)? else {
            return OpenOptions::new().append(true).open(path).map(Self::Stream);
        };
        let folder = destination.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let staged = Staged::create(folder, replaced.as_ref())?;
        let folder = (sync && cfg!(unix)).then(|| File::open(folder)).transpose()?;
        Ok(Self::Replace { staged, destination, sync, overwrite, folder })
    }

    fn will_sync(&self) -> bool {
        matches!(self, Self::Replace { sync: true, .. } | Self::InPlace(_))
    }

    fn file(&self) -> &File {
        match self {
            Self::Replace { staged, .. } => &staged.file,
            Self::Stream(file) | Self::InPlace(file) => file,
        }
    }
}

/// Unlike `canonicalize`, it follows a link to a file that is not there yet.
///
/// `None` for the link to an open descriptor, whose holder would never see a file that replaced it.
fn follow_links(mut path: PathBuf) -> io::Result<Option<PathBuf>> {
    for _ in 0..64 {
        if !path.is_symlink() {
            return Ok(Some(path));
        }
        let folder = path.parent().map(fs::canonicalize).transpose()?.unwrap_or_default();
        if folder.starts_with("/proc") && folder.ends_with("fd") {
            return Ok(None);
        }
        let target = fs::read_link(&path)?;
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

fn cannot_finish(cause: io::Error) -> Error {
    Error::io("cannot finish writing", cause)
}

fn cannot_write(cause: io::Error) -> Error {
    Error::io("cannot write", cause)
}

impl Sink for FileWriter {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        if !self.can_rewrite_start() {
            return Ok(());
        }
        system::reserve(self.target.file(), bytes)
            .map_err(|cause| Error::io(format_args!("cannot make room for {bytes} bytes"), cause))?;
        if bytes >= MIN_DIRECT && self.target.will_sync() {
            self.direct = DirectWriter::start(self.target.file());
        }
        Ok(())
    }

    fn can_rewrite_start(&self) -> bool {
        !matches!(self.target, Target::Stream(_)) && !is_fuse(self.target.file())
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.flush().map_err(cannot_write)?;
        let mut file = self.target.file();
        file.rewind().and_then(|()| file.write_all(bytes)).map_err(cannot_write)
    }

    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        Some(self)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(direct) = &mut self.direct {
            return direct.write(bytes).map_err(cannot_write);
        }
        let sent = self.position / WRITE_BACK * WRITE_BACK;
        self.position += bytes.len() as u64;
        let (now, later) = bytes.split_at(bytes.len().saturating_sub((self.position % ALIGNMENT) as usize));
        if !now.is_empty() {
            write_both(self.target.file(), &self.held, now).map_err(cannot_write)?;
            self.held.clear();
        }
        self.held.extend_from_slice(later);
        if self.target.will_sync() {
            system::start_write_back(self.target.file(), sent..self.position / WRITE_BACK * WRITE_BACK);
        }
        Ok(())
    }
}

fn write_both(mut file: &File, first: &[u8], second: &[u8]) -> io::Result<()> {
    let written = match file.write_vectored(&[IoSlice::new(first), IoSlice::new(second)]) {
        Err(cause) if cause.kind() == io::ErrorKind::Interrupted => 0,
        written => written?,
    };
    file.write_all(first.get(written..).unwrap_or_default())?;
    file.write_all(&second[written.saturating_sub(first.len())..])
}
