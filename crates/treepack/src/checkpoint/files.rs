//! Reading, writing and removing the files of a step.

use std::io;
use std::sync::Arc;
use std::thread;

use crc32fast::Hasher;
use treepack_core::io::{Input, Sink};
use treepack_core::source::{check_crc, crc_of};
use treepack_store::{FolderEntry, Location, PendingFile, Region, WriteMode, cache_locally};

use super::manifest::FileEntry;
use crate::{Error, ErrorKind, LoadOptions, Result};

/// How many small requests a bucket gets at once.
const MAX_REQUESTS: usize = 16;

pub(super) fn io_kind(error: &Error) -> Option<io::ErrorKind> {
    error.io_error().map(io::Error::kind)
}

pub(super) fn is_missing(error: &Error) -> bool {
    matches!(io_kind(error), Some(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory))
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
    folder.list().map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}

/// A folder or a file that has gone already is no error.
pub(super) fn remove_files(folder: &Location, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
    let mut entries = list_if_present(folder)?.unwrap_or_default();
    entries.retain(|entry| is_unwanted(&entry.name));
    map_requests(folder, &entries, |entry| folder.join(&entry.name).remove_file()).map(drop)
}

/// Maps `items` in order. If `folder` is remote, several run at once, since each mostly waits.
pub(super) fn map_requests<T: Sync, R: Send>(
    folder: &Location,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let work_on = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<_>>>();
    if !folder.is_remote() || items.len() < 2 {
        return work_on(items);
    }
    thread::scope(|scope| {
        let start = |items| (items, thread::Builder::new().spawn_scoped(scope, move || work_on(items)));
        let started: Vec<_> = items.chunks(items.len().div_ceil(MAX_REQUESTS)).map(start).collect();
        let results = started.into_iter().map(|(items, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work_on(items),
        });
        Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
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
