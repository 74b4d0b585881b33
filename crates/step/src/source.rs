//! A stored array as a source of bytes, which remembers the blocks that it has checked.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use treepack_core::io::{Input, ReadPlan};
use treepack_core::source::{Access, Integrity, Source};
use treepack_core::{Error, ErrorKind, Result};
use treepack_store::Location;

use crate::blocks::BLOCK;
use crate::file::{ArrayFile, check_size};
use crate::header::Summary;

/// A file that is opened when it is first needed, so that a selection does not depend on the others.
pub(crate) struct LazyFile {
    /// `None` if it is open from the start.
    closed: Option<(Location, Option<Summary>)>,
    checks: bool,
    input: OnceLock<Arc<dyn Input>>,
    opened: OnceLock<ArrayFile>,
}

impl LazyFile {
    pub fn new(location: Location, expected: Option<Summary>, checks: bool) -> Self {
        Self { closed: Some((location, expected)), checks, input: OnceLock::new(), opened: OnceLock::new() }
    }

    pub fn get(&self) -> Result<&ArrayFile> {
        if let Some((location, expected)) = self.closed.as_ref().filter(|_| self.opened.get().is_none()) {
            let input = self.input.get().cloned().map_or_else(|| location.open_one_of_many(), Ok)?;
            let _ = self.opened.set(ArrayFile::of_opened(input, location, *expected, self.checks)?);
        }
        Ok(self.opened.wait())
    }

    pub fn is_open(&self) -> bool {
        self.opened.get().is_some()
    }

    /// Opens it and checks its size, and reads nothing.
    pub fn hold(&self) -> Result<()> {
        let Some((location, expected)) = &self.closed else { return Ok(()) };
        let input = location.open_one_of_many()?;
        let expected = expected.filter(|_| self.checks);
        let checked = expected.map_or(Ok(()), |expected| check_size(input.size(), expected.bytes));
        self.input.get_or_init(|| input);
        checked.map_err(|error| error.in_file(Some(location.path())))
    }
}

impl From<ArrayFile> for LazyFile {
    fn from(file: ArrayFile) -> Self {
        Self { closed: None, checks: file.checks, input: OnceLock::new(), opened: file.into() }
    }
}

/// Whether the bytes are wrong or gone, so that another step may serve.
pub(crate) fn blames_the_step(error: &Error) -> bool {
    use std::io::ErrorKind::{NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), ErrorKind::Checksum | ErrorKind::Truncated | ErrorKind::Malformed)
        || error.io_error().is_some_and(|cause| matches!(cause.kind(), NotFound | StaleNetworkFileHandle))
}

pub(crate) struct Blocks {
    pub file: Arc<LazyFile>,
    name: String,
    len: usize,
    hash: u128,
    /// Unique in the process.
    id: u64,
    found: OnceLock<Found>,
    /// Whether a read has met damage.
    pub is_damaged: AtomicBool,
}

struct Found {
    /// Among the file's arrays.
    index: usize,
    /// Whether each block has passed its check. It is empty if nothing is checked.
    is_checked: Vec<AtomicBool>,
}

impl Blocks {
    pub fn new(file: Arc<LazyFile>, name: String, len: usize, hash: u128) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (id, found, is_damaged) = (MADE.fetch_add(1, Relaxed), OnceLock::new(), AtomicBool::new(false));
        Self { file, name, len, hash, id, found, is_damaged }
    }

    fn find(&self) -> Result<(&ArrayFile, &Found)> {
        let file = self.file.get()?;
        if let Some(found) = self.found.get() {
            return Ok((file, found));
        }
        let index = file.index_of(&self.name)?;
        file.check_array(index, self.len, self.hash)?;
        let count = if self.file.checks { self.len.div_ceil(BLOCK) } else { 0 };
        let is_checked = (0..count).map(|_| AtomicBool::new(false)).collect();
        Ok((file, self.found.get_or_init(|| Found { index, is_checked })))
    }

    /// Fails unless the file has this array.
    pub fn open(&self) -> Result<()> {
        self.find().map(drop)
    }

    /// The runs of bytes that no read has checked.
    pub fn unchecked(&self) -> Result<Vec<Range<usize>>> {
        let is_checked = Vec::from_iter(self.find()?.1.is_checked.iter().map(|flag| flag.load(Relaxed)));
        let runs = is_checked.chunk_by(|a, b| a == b).scan(0, |end, run| {
            let start = std::mem::replace(end, self.len.min(*end + run.len() * BLOCK));
            Some((!run[0]).then_some(start..*end))
        });
        Ok(runs.flatten().collect())
    }

    fn read_blocks(&self, first: usize, out: &mut [u8]) -> Result<()> {
        let (file, found) = self.find()?;
        file.read_blocks(found.index, first, out).inspect_err(|error| {
            self.is_damaged.fetch_or(blames_the_step(error), Relaxed);
        })?;
        let flags = found.is_checked.iter().skip(first).take(out.len().div_ceil(BLOCK));
        flags.for_each(|flag| flag.store(true, Relaxed));
        Ok(())
    }

    /// For a part of one block. Each thread keeps its last, since a slice may want many small parts of it.
    fn read_within_block(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        type Kept = (Option<(u64, usize)>, Vec<u8>);
        thread_local!(static KEPT: RefCell<Kept> = const { RefCell::new((None, Vec::new())) });
        let (number, (kept, mut block)) = (offset / BLOCK, KEPT.take());
        if kept != Some((self.id, number)) {
            block.resize(BLOCK.min(self.len - number * BLOCK), 0);
            self.read_blocks(number, &mut block)?;
        }
        out.copy_from_slice(&block[offset % BLOCK..][..out.len()]);
        KEPT.set((Some((self.id, number)), block));
        Ok(())
    }
}

impl Source for Blocks {
    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let whole = if offset + out.len() == self.len { out.len() } else { out.len() / BLOCK * BLOCK };
            let is_whole = offset.is_multiple_of(BLOCK) && whole > 0;
            let len = if is_whole { whole } else { out.len().min(BLOCK - offset % BLOCK) };
            let part = out.split_off_mut(..len).unwrap_or_default();
            if is_whole {
                self.read_blocks(offset / BLOCK, part)
            } else {
                self.read_within_block(offset, part)
            }?;
            offset += len;
        }
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        if self.file.checks { Integrity::EachRead } else { Integrity::Unchecked }
    }

    fn access(&self) -> Access<'_> {
        Access::Blocks(BLOCK)
    }

    /// Short runs are left out, since many of them would name the same block. A failure is for the read to report.
    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        if range.len() >= BLOCK.min(self.len).max(1)
            && let Ok((file, found)) = self.find()
        {
            file.plan(found.index, range.start / BLOCK..range.end.div_ceil(BLOCK), plan);
        }
    }

    fn stored_hash(&self) -> Option<u128> {
        self.file.checks.then_some(self.hash)
    }
}
