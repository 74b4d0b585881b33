//! The one way that a file is replaced.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Seek, Write};
use std::path::{Path, PathBuf};

use treepack_codec::internal::Sink;
use treepack_codec::{Error, Result};

use crate::staged::{Staged, system};

/// Writes end at multiples of this, which lets the kernel cache the file in large pages.
const ALIGNMENT: u64 = 256 << 10;
/// A file that will be synced is sent to the disk in parts of this size, while the rest is still being made.
const WRITE_BACK: u64 = 8 << 20;

/// A file being written, which replaces its destination only when it is committed.
///
/// - Until then, whatever happens, the old file is whole. Dropping this leaves no other file.
/// - After [`commit`](Self::commit), the new file survives a crash of the process, and with `sync` a
///   power cut. Without `sync`, a power cut soon after may leave the old file, the new or a damaged one.
/// - A symlink is written through. Readers of the old file, and other hard links to it, keep it.
/// - A pipe, a device or a descriptor such as `/dev/stdout` cannot be replaced, and is written to directly.
#[derive(Debug)]
pub struct Publication {
    target: Target,
    /// The bytes after the last aligned position.
    held: Vec<u8>,
    position: u64,
    may_replace: bool,
}

#[derive(Debug)]
enum Target {
    /// `folder` is open if it is to be synced.
    Replace {
        staged: Staged,
        destination: PathBuf,
        sync: bool,
        folder: Option<File>,
    },
    Stream(File),
    /// A new file in a folder that is itself being staged.
    InPlace(File),
}

impl Publication {
    /// Fails now, and not after the work, if the folder is missing or read-only.
    pub fn begin(path: &Path, sync: bool) -> Result<Self> {
        let target = Target::open(path, sync).map_err(|cause| Error::io("cannot create", cause))?;
        Ok(Self { target, held: Vec::new(), position: 0, may_replace: true })
    }

    /// A new file under its own name, of which only the content is synced.
    pub(crate) fn in_place(path: &Path) -> Result<Self> {
        let file = File::create_new(path).map_err(|cause| Error::io("cannot create", cause))?;
        Ok(Self { target: Target::InPlace(file), held: Vec::new(), position: 0, may_replace: false })
    }

    /// Without it, the commit fails if there is a file of that name by then.
    pub fn may_replace(self, may_replace: bool) -> Self {
        Self { may_replace, ..self }
    }

    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        self.target.file().write_all(&self.held).map_err(cannot_write)?;
        let (staged, destination, sync, folder) = match self.target {
            Target::Replace { staged, destination, sync, folder } => (staged, destination, sync, folder),
            Target::InPlace(file) => {
                return file.sync_all().map_err(|cause| Error::io("cannot finish writing", cause));
            }
            Target::Stream(_) => return Ok(()),
        };
        staged
            .rename_to(&destination, sync, self.may_replace)
            .map_err(|cause| Error::io("cannot finish writing", cause))?;
        let synced = folder.as_ref().map_or(Ok(()), sync_folder);
        synced.map_err(|cause| Error::io("the file is in place, but its folder could not be synced", cause))
    }
}

pub(crate) fn sync_folder(folder: &File) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    // Some file systems have no way to.
    folder
        .sync_all()
        .or_else(|cause| if matches!(cause.kind(), InvalidInput | Unsupported) { Ok(()) } else { Err(cause) })
}

impl Target {
    fn open(path: &Path, sync: bool) -> io::Result<Self> {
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
        Ok(Self::Replace { staged, destination, sync, folder })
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

fn cannot_write(cause: io::Error) -> Error {
    Error::io("cannot write", cause)
}

impl Sink for Publication {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        if let Target::Stream(_) = self.target {
            return Ok(());
        }
        system::reserve(self.target.file(), bytes)
            .map_err(|cause| Error::io(format_args!("cannot make room for {bytes} bytes"), cause))
    }

    fn can_rewrite_start(&self) -> bool {
        !matches!(self.target, Target::Stream(_))
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        let (held, mut file) = (std::mem::take(&mut self.held), self.target.file());
        file.write_all(&held)
            .and_then(|()| file.rewind())
            .and_then(|()| file.write_all(bytes))
            .map_err(cannot_write)
    }

    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        Some(self)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let sent = self.position / WRITE_BACK * WRITE_BACK;
        self.position += bytes.len() as u64;
        let (now, later) = bytes.split_at(bytes.len().saturating_sub((self.position % ALIGNMENT) as usize));
        if !now.is_empty() {
            write_both(self.target.file(), &self.held, now).map_err(cannot_write)?;
            self.held.clear();
        }
        self.held.extend_from_slice(later);
        if matches!(self.target, Target::Replace { sync: true, .. } | Target::InPlace(_)) {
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
