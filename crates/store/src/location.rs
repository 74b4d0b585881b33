//! A path or a URL, with the storage that it leads to.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use treepack_core::io::{Input, ReadPlan};
use treepack_core::text::Excerpt;
use treepack_core::url::{split_url, without_credentials};
use treepack_core::{Error, ErrorKind, Result};

use crate::decode::Decoding;
use crate::disk::Disk;
use crate::file_input::Mapping;
use crate::spool::sequential;
use crate::storage::{FolderEntry, Opened, PendingFile, Storage, WriteMode};

/// A file or a folder in some [`Storage`]. It need not exist. Errors name its path.
#[derive(Clone, Debug)]
pub struct Location {
    storage: Arc<dyn Storage>,
    path: PathBuf,
}

impl Location {
    /// Takes a local path, or an `s3://`, `gs://` or `az://` URL. It does no I/O.
    ///
    /// Any other URL is an error and never a local path, and so is a URL that has credentials.
    pub fn parse(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unsupported = |message| Err(Error::new(ErrorKind::Unsupported, message));
        let parsed = match split_url(path) {
            None => Ok(Self::new(Arc::new(Disk), path)),
            Some(_) if without_credentials(path) != path => {
                Err(Error::invalid("give credentials in environment variables, and not in the URL"))
            }
            #[cfg(feature = "object-store")]
            Some((scheme @ ("s3" | "gs" | "az"), rest)) => crate::bucket::Bucket::new(scheme, rest)
                .map(|bucket| Self::new(Arc::new(bucket), format!("{scheme}://{rest}"))),
            #[cfg(not(feature = "object-store"))]
            Some(("s3" | "gs" | "az", _)) => unsupported("a URL needs treepack's `object-store` feature"),
            Some(_) => unsupported("a URL must start with s3://, gs:// or az://"),
        };
        parsed.map_err(|error| error.in_file(Some(path)))
    }

    /// A path in the given storage.
    pub fn new(storage: Arc<dyn Storage>, path: impl Into<PathBuf>) -> Self {
        Self { storage, path: path.into() }
    }

    /// The path, or the whole URL.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The storage that the path is in.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    /// See [`Storage::is_remote`].
    pub fn is_remote(&self) -> bool {
        self.storage.is_remote()
    }

    /// A name inside this folder.
    #[must_use]
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self::new(self.storage.clone(), self.path.join(name))
    }

    /// The folder that this is in.
    #[must_use]
    pub fn parent(&self) -> Self {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        Self::new(self.storage.clone(), folder.unwrap_or(Path::new(".")))
    }

    /// A path in this folder that a file gives. It fails if that could lead out of the folder.
    pub fn inside(&self, name: &str) -> Result<Self> {
        let mut parts = Path::new(name).components();
        if name.is_empty() || !parts.all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::malformed(format_args!(
                "{} is not a name inside the checkpoint's folder",
                Excerpt(name)
            )));
        }
        Ok(self.join(name))
    }

    /// The same place, by a path that does not depend on the working directory.
    #[must_use]
    pub fn absolute(self) -> Self {
        if self.is_remote() {
            return self;
        }
        Self { path: std::path::absolute(&self.path).unwrap_or(self.path), ..self }
    }

    /// Whether there is a folder here. In a bucket, that is a prefix that some object has.
    pub fn is_folder(&self) -> bool {
        self.list().is_ok_and(|entries| !entries.is_empty() || !self.is_remote())
    }

    /// See [`Storage::refresh`].
    pub fn refresh(&self) {
        self.storage.refresh(&self.path);
    }

    /// See [`Storage::list`].
    pub fn list(&self) -> Result<Vec<FolderEntry>> {
        self.storage.list(&self.path).map_err(|cause| self.cannot("list the folder", cause))
    }

    /// Opens the bytes as they are stored, to read by position. A pipe or a folder is an error.
    pub fn open(&self, mapping: Option<Mapping>) -> Result<Arc<dyn Input>> {
        self.name_errors(|| match self.storage.open(&self.path, mapping)? {
            Opened::Seekable(input) => Ok(input),
            Opened::Stream(_) => Err(Error::malformed("this is not a regular file")),
        })
    }

    /// Opens the bytes as they are stored, to read in order.
    pub fn open_stream(&self) -> Result<Box<dyn Read>> {
        self.name_errors(|| match self.storage.open(&self.path, None)? {
            Opened::Seekable(input) => {
                Ok(Box::new(sequential(input.size(), move |at, out| input.read_at(at, out))) as _)
            }
            Opened::Stream(stream) => Ok(stream),
        })
    }

    /// Opens the content, to read by position. A pipe or an encoded file is first read to its end.
    pub fn open_decoded(&self, mapping: Option<Mapping>, decoding: Decoding<'_>) -> Result<Arc<dyn Input>> {
        self.name_errors(|| match self.storage.open(&self.path, mapping)? {
            Opened::Stream(mut stream) => decoding.stream(&mut stream),
            // An encoded file is read once from front to back, so it needs no map.
            Opened::Seekable(input) if input.mapped().and_then(decoding.detect).is_some() => {
                self.open_decoded(None, decoding)
            }
            Opened::Seekable(input) => decoding.input(input),
        })
    }

    /// Reads the stored bytes into memory: all of them, or the first `max_len`.
    pub fn read(&self, max_len: u64) -> Result<Vec<u8>> {
        let (input, mut bytes, mut plan) = (self.open(None)?, Vec::new(), ReadPlan::default());
        let len = input.size().min(max_len).try_into().unwrap_or(usize::MAX);
        self.name_errors(|| {
            bytes
                .try_reserve_exact(len)
                .map_err(|_| Error::new(ErrorKind::Limit, "the file is too large"))?;
            bytes.resize(len, 0);
            input.plan(0..len as u64, &mut plan);
            input.read_at(0, &mut bytes).map(|()| bytes)
        })
    }

    /// Starts to write the file. On a disk, a missing or read-only folder is an error now, before any work.
    pub fn create(&self, mode: WriteMode) -> Result<Box<dyn PendingFile + '_>> {
        self.name_errors(|| self.storage.create(&self.path, mode))
    }

    /// Writes the whole file, and commits it.
    pub fn write(&self, bytes: &[u8], mode: WriteMode) -> Result<()> {
        let mut file = self.create(mode)?;
        self.name_errors(|| file.write(bytes).and_then(|()| file.commit()))
    }

    /// Makes the folder, unless the name is taken already. Its parent must exist.
    pub fn create_folder(&self) -> Result<()> {
        match self.storage.create_folder(&self.path) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                Err(self.cannot("make the folder", cause))
            }
            _ => Ok(()),
        }
    }

    /// See [`Storage::sync_folder`].
    pub fn sync_folder(&self) -> Result<()> {
        self.storage.sync_folder(&self.path).map_err(|cause| self.cannot("sync the folder", cause))
    }

    /// See [`Storage::rename`]. `to` must be in the same storage.
    pub fn rename_to(&self, to: &Self) -> Result<()> {
        let renamed = self.storage.rename(&self.path, &to.path);
        renamed.map_err(|cause| self.cannot(&format!("rename it to {}", to.path.display()), cause))
    }

    /// See [`Storage::link`]. `to` must be in the same storage.
    pub fn link_to(&self, to: &Self) -> Result<()> {
        let linked = self.storage.link(&self.path, &to.path);
        linked.map_err(|cause| self.cannot(&format!("link it to {}", to.path.display()), cause))
    }

    /// Removes the file, if it is there.
    pub fn remove_file(&self) -> Result<()> {
        match self.storage.remove_file(&self.path) {
            Err(cause) if !matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Err(self.cannot("remove", cause))
            }
            _ => Ok(()),
        }
    }

    /// See [`Storage::remove_folder`].
    pub fn remove_folder(&self) -> Result<()> {
        self.storage.remove_folder(&self.path).map_err(|cause| self.cannot("remove", cause))
    }

    fn cannot(&self, action: &str, cause: io::Error) -> Error {
        Error::io(format_args!("cannot {action}"), cause).in_file(Some(&self.path))
    }

    fn name_errors<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| error.in_file(Some(&self.path)))
    }
}
