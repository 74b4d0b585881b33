//! A part of an array that has to be read from front to back, because it has a checksum or is compressed.
//!
//! The array passes by in small pieces, and only the wanted bytes are kept. Its checksum is checked by the read
//! that reaches the end of the part.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;

use crc32fast::Hasher;

use super::source::shareable;
use super::strided::Runs;
use super::{Array, ReadPlan, Source, Strided};
use crate::error::{Error, Result};
use crate::memory::with_scratch;
use crate::parallel::{in_order, lock};

/// Whole groups of base64, and small enough to stay in the cache.
const PIECE: usize = 192 << 10;

/// Whether a part of `source` can be vouched for only by reading all of it.
fn is_checked_whole(source: &dyn Source) -> bool {
    source.has_checksum() || source.rearranges().is_some_and(Source::has_checksum)
}

/// Whether a part of `source` has to be read by a [`Swept`].
pub(super) fn needs_sweep(source: &dyn Source) -> bool {
    // A mapped tensor checks itself when it is first lent, and its parts can then be lent too.
    let is_lent = source.in_memory().is_some() && !source.has_checksum();
    !is_lent && (is_checked_whole(source) || source.sequential_step().is_some())
}

pub(super) struct Swept {
    /// They ascend, and do not overlap.
    runs: Runs,
    /// The same elements, for a slice of this slice.
    layout: Strided,
    /// Kept from one read to the next, until one reaches the end.
    progress: Mutex<Option<Progress>>,
}

struct Progress {
    /// How much of the stored array `crc` covers.
    passed: usize,
    crc: Hasher,
    _plan: ReadPlan,
}

impl Swept {
    pub fn new(runs: Runs, layout: Strided) -> Self {
        Self { runs, layout, progress: Mutex::default() }
    }

    fn stored(&self) -> &Array {
        &self.layout.storage
    }

    /// Where the wanted bytes from `offset` to `end` are stored, with the gaps between them.
    fn span(&self, offset: usize, end: usize) -> Range<usize> {
        self.runs.locate(offset, 1).0..self.runs.locate(end - 1, 1).0 + 1
    }

    fn begin(&self, offset: usize) -> Progress {
        let (source, mut plan) = (self.stored().source(), ReadPlan::frugal());
        let range = if is_checked_whole(source) { 0..source.len() } else { self.span(offset, self.len()) };
        source.plan(range, &mut plan);
        Progress { passed: 0, crc: Hasher::new(), _plan: plan }
    }

    /// Reads a piece of the stored array, and fills `out` with the wanted bytes in it, which start at `offset`.
    fn read_piece(
        &self,
        piece: Range<usize>,
        offset: usize,
        out: &mut [u8],
        passed: usize,
    ) -> Result<Hasher> {
        thread_local!(static BYTES: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (source, mut crc) = (self.stored().source(), Hasher::new());
        let mut read = |bytes: &mut [u8]| {
            source.read_at(piece.start, bytes)?;
            if source.has_checksum() {
                crc.update(bytes.get(passed.saturating_sub(piece.start)..).unwrap_or_default());
            }
            Ok::<_, Error>(())
        };
        if out.len() == piece.len() {
            read(out)?;
        } else {
            with_scratch(&BYTES, piece.len(), |bytes| {
                read(bytes).map(|()| self.runs.gather(bytes, piece.start, offset, out))
            })?;
        }
        Ok(crc)
    }
}

impl Source for Swept {
    fn len(&self) -> usize {
        self.runs.len()
    }

    fn read_at(&self, offset: usize, mut out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let (source, end) = (self.stored().source(), offset + out.len());
        // No lock is held during the work, since the threads that it waits for may come here too.
        let kept = lock(&self.progress).take().filter(|_| offset > 0);
        let mut progress = kept.unwrap_or_else(|| self.begin(offset));
        let (passed, is_last, mut range) = (progress.passed, end == self.len(), self.span(offset, end));
        if is_checked_whole(source) {
            range = range.start.min(passed)..if is_last { source.len() } else { range.end };
        }

        let (stop, mut done) = (range.end, offset);
        let jobs = range.clone().step_by(PIECE).map(move |start| {
            let piece = start..stop.min(start + PIECE);
            let until = self.runs.count_before(piece.end).clamp(offset, end);
            let part = out.split_off_mut(..until - done).unwrap_or_default();
            (piece, std::mem::replace(&mut done, until), part)
        });
        let work = |(piece, offset, part)| self.read_piece(piece, offset, part, passed);
        in_order(shareable(range.len(), [source]), jobs, work, |crc| {
            crc.map(|crc| progress.crc.combine(&crc))
        })?;

        if !is_last {
            *lock(&self.progress) = Some(Progress { passed: passed.max(stop), ..progress });
        } else if source.has_checksum() {
            source.check(progress.crc.finalize())?;
        }
        Ok(())
    }

    fn sequential_step(&self) -> Option<usize> {
        Some(self.len().max(1))
    }

    fn rearranges(&self) -> Option<&dyn Source> {
        let source = self.stored().source();
        source.rearranges().or(Some(source))
    }

    fn strided(&self) -> Option<Strided> {
        Some(self.layout.clone())
    }

    fn is_slice(&self) -> bool {
        true
    }

    fn place_error(&self, error: Error) -> Error {
        self.stored().source().place_error(error)
    }
}
