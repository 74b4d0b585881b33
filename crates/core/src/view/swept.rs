//! A part of an array that has to be read from front to back, because it has a checksum or is compressed.
//!
//! The array passes by in small chunks, and only the wanted bytes are kept. Its checksum is checked by the read
//! that reaches the end of the part.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crc32fast::Hasher;

use super::checked;
use crate::error::{Error, Result};
use crate::io::ReadPlan;
use crate::layout::Layout;
use crate::memory::with_scratch;
use crate::parallel::{in_order, lock};
use crate::source::{Access, Integrity, Source, shareable};

/// Whole groups of base64, and small enough to stay in the cache.
const CHUNK: usize = 192 << 10;

/// Whether all of `source` has to be read to get a part of it.
pub fn needs_sweep(source: &dyn Source) -> bool {
    // A mapped tensor checks itself when it is first lent, and its parts can then be lent too.
    let is_lent = source.as_bytes().is_some() && !source.needs_crc();
    !is_lent
        && !matches!(source.integrity(), Integrity::EachRead)
        && (source.has_checksum() || source.access().needs_one_thread())
}

pub(super) struct Swept {
    storage: Arc<dyn Source>,
    /// The wanted elements, in the order in which they are stored.
    layout: Layout,
    /// Kept from one read to the next, until one reaches the end.
    progress: Mutex<Option<Progress>>,
}

struct Progress {
    /// How much of the storage `crc` covers.
    passed: usize,
    crc: Hasher,
    _plan: ReadPlan,
}

impl Swept {
    pub fn new(storage: Arc<dyn Source>, layout: Layout) -> Self {
        Self { storage, layout, progress: Mutex::default() }
    }

    fn begin(&self, offset: usize) -> Progress {
        let (storage, mut plan) = (&*self.storage, ReadPlan::frugal());
        let range =
            if storage.has_checksum() { 0..storage.len() } else { self.layout.span(offset..self.len()) };
        storage.plan(range, &mut plan);
        Progress { passed: 0, crc: Hasher::new(), _plan: plan }
    }

    /// Reads a chunk of the storage, and fills `out` with the wanted bytes in it, which start at `offset`.
    fn read_chunk(
        &self,
        chunk: Range<usize>,
        offset: usize,
        out: &mut [u8],
        passed: usize,
    ) -> Result<Hasher> {
        thread_local!(static BYTES: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut crc = Hasher::new();
        let mut read = |bytes: &mut [u8]| {
            self.storage.read_at(chunk.start, bytes)?;
            if self.storage.needs_crc() {
                crc.update(bytes.get(passed.saturating_sub(chunk.start)..).unwrap_or_default());
            }
            Ok::<_, Error>(())
        };
        if out.len() == chunk.len() {
            read(out)?;
        } else {
            with_scratch(&BYTES, chunk.len(), |bytes| {
                read(bytes).map(|()| self.layout.read(bytes, chunk.start, offset, out))
            })?;
        }
        Ok(crc)
    }
}

impl Source for Swept {
    fn len(&self) -> usize {
        self.layout.byte_len()
    }

    fn read_at(&self, offset: usize, mut out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let (storage, end) = (&*self.storage, offset + out.len());
        // No lock is held during the work, since the threads that it waits for may come here too.
        let kept = lock(&self.progress).take().filter(|_| offset > 0);
        let mut progress = kept.unwrap_or_else(|| self.begin(offset));
        let (passed, is_last, mut range) =
            (progress.passed, end == self.len(), self.layout.span(offset..end));
        if storage.has_checksum() {
            range = range.start.min(passed)..if is_last { storage.len() } else { range.end };
        }

        let (stop, mut done) = (range.end, offset);
        let jobs = range.clone().step_by(CHUNK).map(move |start| {
            let chunk = start..stop.min(start + CHUNK);
            let until = self.layout.offsets_in(chunk.clone()).end.clamp(offset, end);
            let part = out.split_off_mut(..until - done).unwrap_or_default();
            (chunk, std::mem::replace(&mut done, until), part)
        });
        let work = |(chunk, offset, part)| self.read_chunk(chunk, offset, part, passed);
        in_order(shareable(range.len(), [storage]), jobs, work, |crc| {
            crc.map(|crc| progress.crc.combine(&crc))
        })?;

        if is_last {
            return storage.check(progress.crc.finalize());
        }
        *lock(&self.progress) = Some(Progress { passed: passed.max(stop), ..progress });
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Inner(&*self.storage)
    }

    fn access(&self) -> Access<'_> {
        Access::Whole
    }

    fn slice(&self, shape: &[usize], window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        (self.layout.shape() == shape).then(|| checked(self.storage.clone(), self.layout.narrowed(window)))
    }

    fn place_error(&self, error: Error) -> Error {
        self.storage.place_error(error)
    }
}
