//! Where an array's bytes come from, and reading many arrays on all threads.

mod checksum;
mod fill;
mod jobs;
mod scan;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

pub use self::checksum::{RunningChecksum, check_crc};
pub use self::fill::{Part, fill, fill_parts};
pub use self::jobs::{Chunk, jobs, shareable};
pub use self::scan::{crc_of, read_in_order, scan, verify_all};
use crate::error::{Error, Result};
use crate::io::ReadPlan;
use crate::memory::{HUGE_PAGE, with_scratch};
use crate::remote::{Remote, read_remote};
use crate::shared::Shared;

/// The bytes of one array, in C order. Any range may be asked for, by several threads at once.
#[allow(clippy::len_without_is_empty)]
pub trait Source: Send + Sync {
    /// The number of bytes.
    fn len(&self) -> usize;

    /// Fills `out` with the bytes from `offset` on.
    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()>;

    /// How damage to the bytes is noticed. It has no default, so that a wrapper cannot lose a checksum by omission.
    fn integrity(&self) -> Integrity<'_>;

    /// How it is best read.
    fn access(&self) -> Access<'_> {
        Access::Random
    }

    /// A range of the bytes, if it can be had with no copy.
    fn in_memory(&self, _range: Range<usize>) -> Option<&[u8]> {
        None
    }

    /// Adds to `plan` what reading this range would read of a file.
    fn plan(&self, _range: Range<usize>, _plan: &mut ReadPlan) {}

    /// A box of the array, which has this shape, if the source has a cheaper way to it than through all its bytes.
    fn slice(&self, _shape: &[usize], _window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        None
    }

    /// Whether it is stored in pieces, of which a [`slice`](Self::slice) reads only those that it touches.
    fn is_tiled(&self) -> bool {
        matches!(self.integrity(), Integrity::Tiles(_))
    }

    /// The hash that is stored with the bytes. Two sources that have the same one are equal, and need not be read.
    fn stored_hash(&self) -> Option<u128> {
        None
    }

    /// Adds to an error the file and the place that the bytes come from.
    fn place_error(&self, error: Error) -> Error {
        error
    }
}

/// How damage to a source's bytes is noticed.
#[derive(Clone, Copy)]
pub enum Integrity<'a> {
    /// There is no checksum, so damage goes unnoticed.
    Unchecked,
    /// Whoever reads all the bytes must give their CRC-32 to this.
    Checksum(&'a dyn Checksum),
    /// Each read checks all that it gives out.
    EachRead,
    /// The bytes come from this other source, which is checked by the time that the last of them is read.
    Inner(&'a dyn Source),
    /// The bytes come from tiles, each of which is checked before any of it is given out.
    Tiles(&'a [Arc<dyn Source>]),
}

/// A stored checksum.
pub trait Checksum {
    /// Fails unless `crc`, the CRC-32 of all of a source's bytes, shows them to be intact.
    fn check(&self, crc: u32) -> Result<()>;
}

/// How a source is best read.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// In any order, on any thread.
    Random,
    /// The same, and best in whole blocks of this many bytes, which divides a huge page.
    Blocks(usize),
    /// From front to back, on one thread, this many bytes at a time.
    Sequential(usize),
    /// In one read, which shares its work among the threads.
    Whole,
    /// Through a device's driver, which only the calling thread calls.
    Remote(&'a dyn Remote),
    /// In any order, and also in place, although other threads may be writing to it.
    Shared(Shared<'a>),
}

impl Access<'_> {
    /// Whether reads must come from one thread.
    pub fn needs_one_thread(self) -> bool {
        !matches!(self, Self::Random | Self::Blocks(_) | Self::Shared(_))
    }

    /// The access of a source that is computed from this one.
    pub fn derived(self) -> Access<'static> {
        if self.needs_one_thread() { Access::Sequential(HUGE_PAGE) } else { Access::Random }
    }
}

impl dyn Source + '_ {
    /// All the bytes, if they can be had with no copy.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.in_memory(0..self.len())
    }

    /// The device memory that it reads, if any.
    #[inline]
    pub fn remote(&self) -> Option<&dyn Remote> {
        if let Access::Remote(remote) = self.access() { Some(remote) } else { None }
    }

    /// Whether whoever reads it all must compute its CRC-32, for `check`.
    #[inline]
    pub fn needs_crc(&self) -> bool {
        matches!(self.integrity(), Integrity::Checksum(_))
    }

    /// Compares the CRC-32 of all the bytes with the stored one, if there is one.
    pub fn check(&self, crc: u32) -> Result<()> {
        if let Integrity::Checksum(stored) = self.integrity() { stored.check(crc) } else { Ok(()) }
    }

    /// Whether a checksum covers every byte, here or in what the bytes come from.
    pub fn has_checksum(&self) -> bool {
        match self.integrity() {
            Integrity::Unchecked => false,
            Integrity::Checksum(_) | Integrity::EachRead => true,
            Integrity::Inner(inner) => inner.has_checksum(),
            Integrity::Tiles(tiles) => tiles.iter().all(|tile| tile.has_checksum()),
        }
    }

    /// Shows `f` a range of the bytes: in place if it is in memory, or else in this thread's buffer.
    #[inline]
    pub fn with_bytes<R>(&self, range: Range<usize>, f: impl FnOnce(&[u8]) -> R) -> Result<R> {
        thread_local!(static BYTES: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        match self.in_memory(range.clone()) {
            Some(bytes) => Ok(f(bytes)),
            None => {
                with_scratch(&BYTES, range.len(), |bytes| self.read_at(range.start, bytes).map(|()| f(bytes)))
            }
        }
    }
}

impl Source for &[u8] {
    fn len(&self) -> usize {
        <[u8]>::len(self)
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self[offset..offset + out.len()]);
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.get(range)
    }
}

impl Source for &dyn Remote {
    fn len(&self) -> usize {
        self.byte_len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        read_remote(*self, offset, out)
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn access(&self) -> Access<'_> {
        Access::Remote(*self)
    }
}
