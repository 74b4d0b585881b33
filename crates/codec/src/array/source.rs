//! Where an array's bytes come from, and how the work on them is divided.

use std::cell::Cell;
use std::ops::Range;

use crc32fast::Hasher;

use super::{ReadPlan, Shared, Strided, Tiles};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::with_scratch;
use crate::remote::Remote;

/// The C-order bytes of one array. Any range may be asked for, by several threads at once.
#[allow(missing_docs, clippy::len_without_is_empty)]
pub trait Source: Send + Sync {
    fn len(&self) -> usize;

    /// All the bytes, if they can be had with no copy.
    fn in_memory(&self) -> Option<&[u8]> {
        None
    }

    #[inline]
    fn range_in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.in_memory()?.get(range)
    }

    /// All the bytes, if they are in memory that other threads may be writing to.
    fn shared(&self) -> Option<Shared<'_>> {
        None
    }

    /// The memory behind a source that only the calling thread should read.
    fn remote(&self) -> Option<&dyn Remote> {
        None
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()>;

    /// Adds to `plan` what reading this range would read of a file.
    fn plan(&self, _range: Range<usize>, _plan: &mut ReadPlan) {}

    /// For an array that is put together from others, each with its own checksum.
    fn tiles(&self) -> Option<&Tiles> {
        None
    }

    /// For a source that is quick only from front to back: the best size for one read.
    fn sequential_step(&self) -> Option<usize> {
        None
    }

    /// The source whose bytes these are a rearrangement of. This one checks its checksum.
    fn rearranges(&self) -> Option<&dyn Source> {
        None
    }

    /// For a source whose elements are stored in another order, or among others: where they are.
    fn strided(&self) -> Option<Strided> {
        None
    }

    /// Whether it is a slice, which shares the threads itself and checks what it reads.
    fn is_slice(&self) -> bool {
        false
    }

    /// Whether whoever reads it all must call [`check`](Self::check).
    fn has_checksum(&self) -> bool {
        false
    }

    /// Compares the CRC-32 of all the bytes with the stored one.
    fn check(&self, _crc: u32) -> Result<()> {
        Ok(())
    }

    /// Whether it is a snapshot's own copy.
    fn is_snapshot(&self) -> bool {
        false
    }

    /// For a stand-in for a node that cannot be read: why not. Selecting the node is then that error.
    fn refusal(&self) -> Option<Error> {
        None
    }

    /// Adds the file and the place that the bytes come from.
    fn place_error(&self, error: Error) -> Error {
        error
    }
}

impl Source for &[u8] {
    fn len(&self) -> usize {
        <[u8]>::len(self)
    }

    fn in_memory(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self[offset..offset + out.len()]);
        Ok(())
    }
}

/// Shows `f` a range of the source: in place if it is in memory, else in this thread's buffer.
pub(crate) fn with_bytes<R>(
    source: &dyn Source,
    range: Range<usize>,
    f: impl FnOnce(&[u8]) -> R,
) -> Result<R> {
    thread_local!(static BYTES: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    match source.range_in_memory(range.clone()) {
        Some(bytes) => Ok(f(bytes)),
        None => {
            with_scratch(&BYTES, range.len(), |bytes| source.read_at(range.start, bytes).map(|()| f(bytes)))
        }
    }
}

/// Whether `source` is sequential, or is on a device: only the calling thread calls its driver.
pub(super) fn needs_one_thread(source: &dyn Source) -> bool {
    source.remote().is_some() || source.sequential_step().is_some()
}

/// How many of `bytes` the threads may share. None, if a source needs one thread.
pub(crate) fn shareable<'a>(bytes: usize, sources: impl IntoIterator<Item = &'a dyn Source>) -> usize {
    if sources.into_iter().any(needs_one_thread) { 0 } else { bytes }
}

/// The one error for damaged data.
pub fn check_crc(found: u32, saved: u32) -> Result<()> {
    if found == saved {
        return Ok(());
    }
    let message = format!("the data is damaged: its checksum is {found:08x}, but {saved:08x} was saved");
    Err(Error::new(ErrorKind::Checksum, message))
}

/// Joins the checksums of an array's pieces, which arrive in order.
#[derive(Default)]
pub(crate) struct RunningChecksum(Option<Hasher>);

impl RunningChecksum {
    /// After the array's last piece, checks the whole against the source and returns it.
    pub fn add(&mut self, piece: Hasher, source: &dyn Source, end: usize) -> Result<Option<u32>> {
        match &mut self.0 {
            Some(so_far) => so_far.combine(&piece),
            None => self.0 = Some(piece),
        }
        let whole = self.0.take_if(|_| end == source.len()).map(Hasher::finalize);
        whole.map_or(Ok(()), |crc| source.check(crc))?;
        Ok(whole)
    }
}

/// A range of one of several arrays.
pub(crate) struct Piece {
    pub array: usize,
    pub range: Range<usize>,
}

/// Divides arrays into jobs of about `size` bytes: small ones share a job, large ones take several.
///
/// Each array comes as its length and an address. It is cut where address plus offset is a multiple
/// of `size`, and not at all if it has no address.
pub(crate) fn jobs(
    extents: impl Iterator<Item = (usize, Option<usize>)> + Send,
    size: usize,
) -> impl Iterator<Item = Vec<Piece>> + Send {
    /// What an array costs besides its bytes, so that a million empty ones are not one job.
    const OVERHEAD: usize = 256;

    let mut pieces = extents.enumerate().flat_map(move |(array, (len, address))| {
        let (phase, size) = address.map_or((0, len.max(1)), |address| (address % size, size));
        let cut = move |index: usize| (index * size).saturating_sub(phase).min(len);
        (0..(phase + len).div_ceil(size).max(1))
            .map(move |index| Piece { array, range: cut(index)..cut(index + 1) })
    });
    std::iter::from_fn(move || {
        let (mut job, mut cost) = (Vec::new(), 0);
        while cost < size / 4
            && let Some(piece) = pieces.next()
        {
            cost += piece.range.len() + OVERHEAD;
            job.push(piece);
        }
        (!job.is_empty()).then_some(job)
    })
}
