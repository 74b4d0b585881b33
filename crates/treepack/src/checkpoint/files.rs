//! Reading, writing and removing the files of a step, each with its place in its errors.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use crc32fast::Hasher;
use treepack_codec::internal::{Input, Sink, check_crc, crc_of};
use treepack_store::Region;

use super::folder::{Folder, cannot, is_missing};
use super::manifest::FileEntry;
use crate::{Error, ErrorKind, LoadOptions, Result};

/// How many small requests a bucket gets at once.
const REQUESTS: usize = 16;

impl Folder {
    pub fn read_file(&self, file: &Path, most_bytes: u64) -> Result<Vec<u8>> {
        let read = |input: Arc<dyn Input>| read_up_to(&*input, most_bytes);
        self.storage.open(file, None).and_then(read).map_err(|error| error.in_file(Some(file)))
    }

    /// With its size checked, and every byte unless the options say not to. One that `is_read_again` is fetched
    /// only once, if it can be.
    pub fn open_checked(
        &self,
        step: &Path,
        saved: &FileEntry,
        options: &LoadOptions,
        is_read_again: bool,
    ) -> Result<Arc<dyn Input>> {
        let file = step.join(&saved.name);
        let check = |mut input: Arc<dyn Input>| {
            saved.check_size(input.size())?;
            if !options.settings.skip_checksums {
                input = if is_read_again { treepack_store::brought_near(input)? } else { input };
                check_crc(crc_of(&Region::whole(input.clone())?)?, saved.crc)?;
            }
            Ok(input)
        };
        self.storage.open(&file, options.mapping).and_then(check).map_err(|error| error.in_file(Some(&file)))
    }

    pub fn write_file(&self, file: &Path, content: &[u8]) -> Result<()> {
        self.storage.write(file, &mut |sink| sink.write(content)).map_err(|error| error.in_file(Some(file)))
    }

    pub fn write_summed(
        &self,
        folder: &Path,
        name: String,
        mut content: impl FnMut(&mut (dyn Sink + Send)) -> Result<()>,
    ) -> Result<FileEntry> {
        let (file, mut sums) = (folder.join(&name), Sums::default());
        let written = self.storage.write(&file, &mut |sink| content(&mut Summing { sink, sums: &mut sums }));
        written.map_err(|error| error.in_file(Some(&file)))?;
        sums.start.combine(&sums.rest);
        Ok(FileEntry { name, bytes: sums.bytes, crc: sums.start.finalize() })
    }

    /// Those that `is_unwanted`. A folder or a file that has gone is no error.
    pub fn remove_files(&self, folder: &Path, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let mut entries = self.list_unless_missing(folder)?.unwrap_or_default();
        entries.retain(|entry| is_unwanted(&entry.name));
        self.each(&entries, |entry| self.remove_file(&folder.join(&entry.name))).map(drop)
    }

    pub fn remove_file(&self, file: &Path) -> Result<()> {
        unless_missing(self.storage.remove_file(file)).map_err(cannot("remove", file))
    }

    /// In a bucket, where a request is mostly waiting, several at once.
    pub fn each<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let work_on = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<_>>>();
        if self.storage.has_renames() || items.len() < 2 {
            return work_on(items);
        }
        thread::scope(|scope| {
            let start = |items| (items, thread::Builder::new().spawn_scoped(scope, move || work_on(items)));
            let started: Vec<_> = items.chunks(items.len().div_ceil(REQUESTS)).map(start).collect();
            let results = started.into_iter().map(|(items, thread)| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => work_on(items),
            });
            Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }
}

pub(super) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|cause| if is_missing(&cause) { Ok(()) } else { Err(cause) })
}

fn read_up_to(input: &dyn Input, most_bytes: u64) -> Result<Vec<u8>> {
    let (len, mut text) = (input.size().min(most_bytes).try_into().unwrap_or(usize::MAX), Vec::new());
    text.try_reserve_exact(len).map_err(|_| Error::new(ErrorKind::Limit, "the file is too large"))?;
    text.resize(len, 0);
    let mut plan = Default::default();
    input.plan(0..len as u64, &mut plan);
    input.read_at(0, &mut text).map(|()| text)
}

/// Counts and checksums what passes through.
struct Summing<'a> {
    sink: &'a mut (dyn Sink + Send),
    sums: &'a mut Sums,
}

#[derive(Default)]
struct Sums {
    /// Of the first write, which may be replaced.
    start: Hasher,
    rest: Hasher,
    bytes: u64,
}

impl Sink for Summing<'_> {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.sink.reserve(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let crc = if self.sums.bytes == 0 { &mut self.sums.start } else { &mut self.sums.rest };
        crc.update(bytes);
        self.sums.bytes += bytes.len() as u64;
        self.sink.write(bytes)
    }

    fn can_rewrite_start(&self) -> bool {
        self.sink.can_rewrite_start()
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.sums.start.reset();
        self.sums.start.update(bytes);
        self.sink.rewrite_start(bytes)
    }

    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        Some(self)
    }
}
