//! Reading, writing and removing the files of a step.

use std::io;
use std::sync::Arc;

use crc32fast::Hasher;
use treepack_core::io::{Input, Sink};
use treepack_core::source::{check_crc, crc_of};
use treepack_store::{FolderEntry, Location, PendingFile, Region, WriteMode, cache_locally, map_requests};

use super::manifest::FileEntry;
use crate::{Error, ErrorKind, LoadOptions, Result};

pub(super) fn io_kind(error: &Error) -> Option<io::ErrorKind> {
    error.io_error().map(io::Error::kind)
}

pub(super) fn is_missing(error: &Error) -> bool {
    matches!(io_kind(error), Some(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory))
}

/// NFS's word for a file or a folder that another host has removed, or replaced.
pub(super) fn is_stale(error: &Error) -> bool {
    io_kind(error) == Some(io::ErrorKind::StaleNetworkFileHandle)
}

/// Passes over the error of a message that an earlier try has written.
pub(super) fn is_there_already(error: Error) -> Result<()> {
    if io_kind(&error) == Some(io::ErrorKind::AlreadyExists) { Ok(()) } else { Err(error) }
}

/// Whether the bytes are wrong or gone, as opposed to out of reach or of a later version.
pub(super) fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Checksum | ErrorKind::Truncated | ErrorKind::Malformed)
        || is_missing(error)
}

/// Opens a file of a step, and checks its size and, unless the options say not to, its checksum.
///
/// With `will_load`, a remote file is cached if there is room, so that it is fetched only once.
pub(super) fn open_checked(
    step: &Location,
    saved: &FileEntry,
    options: &LoadOptions,
    will_load: bool,
) -> Result<Arc<dyn Input>> {
    let file = step.join(&saved.name);
    let check = |mut input: Arc<dyn Input>| {
        saved.check_size(input.size())?;
        if !options.settings.skip_checksums {
            input = if will_load { cache_locally(input)? } else { input };
            check_crc(crc_of(&Region::whole(input.clone())?)?, saved.crc)?;
        }
        Ok(input)
    };
    file.open(options.mapping).and_then(check).map_err(|error| error.in_file(Some(file.path())))
}

/// Writes a new file, and returns its entry for the manifest.
pub(super) fn write_checksummed(
    folder: &Location,
    name: String,
    write: impl FnOnce(&mut (dyn Sink + Send)) -> Result<()>,
) -> Result<FileEntry> {
    let location = folder.join(&name);
    let (start, rest) = Default::default();
    let mut sink = ChecksumSink { file: location.create(WriteMode::InPlace)?, start, rest, bytes: 0 };
    write(&mut sink)
        .and_then(|()| sink.file.commit())
        .map_err(|error| error.in_file(Some(location.path())))?;
    sink.start.combine(&sink.rest);
    Ok(FileEntry { name, bytes: sink.bytes, crc: sink.start.finalize() })
}

pub(super) fn list_if_present(folder: &Location) -> Result<Option<Vec<FolderEntry>>> {
    folder
        .list()
        .map(Some)
        .or_else(|error| if is_missing(&error) || is_stale(&error) { Ok(None) } else { Err(error) })
}

/// A folder or a file that has gone already is no error.
pub(super) fn remove_files(folder: &Location, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
    let mut entries = list_if_present(folder)?.unwrap_or_default();
    entries.retain(|entry| is_unwanted(&entry.name));
    map_requests(folder, &entries, |entry| folder.join(&entry.name).remove_file()).map(drop)
}

/// Counts and checksums what passes through.
struct ChecksumSink<'a> {
    file: Box<dyn PendingFile + 'a>,
    /// The first write has a checksum of its own, since `rewrite_start` may replace it.
    start: Hasher,
    rest: Hasher,
    bytes: u64,
}

impl Sink for ChecksumSink<'_> {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.file.reserve(bytes)
    }

    fn expect_at_most(&mut self, bytes: u64) {
        self.file.expect_at_most(bytes);
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let crc = if self.bytes == 0 { &mut self.start } else { &mut self.rest };
        crc.update(bytes);
        self.bytes += bytes.len() as u64;
        self.file.write(bytes)
    }

    fn can_rewrite_start(&self) -> bool {
        self.file.can_rewrite_start()
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.start.reset();
        self.start.update(bytes);
        self.file.rewrite_start(bytes)
    }

    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        Some(self)
    }
}
