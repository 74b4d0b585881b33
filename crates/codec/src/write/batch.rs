//! The data that is ready to be written, or on its way, in the document's order.

use std::ops::Range;

use treepack_core::remote::{Remote, Slot, start_next_read};
use treepack_core::source::{Integrity, Source};
use treepack_core::{Error, Result};

use super::stream::Output;
use super::template::Hole;

/// How much of the smaller lent arrays is copied aside, so that they can share the threads.
const STAGING: usize = 4 << 20;
/// Enough small arrays to be worth the threads, and few enough for their list to stay in the cache.
const MAX_RANGES: usize = 8192;

/// What is written in one go, with the memory that holds what is not in the tree itself.
#[derive(Default)]
pub(super) struct Batch {
    parts: Vec<Pending>,
    staged: Vec<u8>,
    pub slot: Option<Box<dyn Slot>>,
}

struct Pending {
    hole: usize,
    range: Range<usize>,
    owner: Owner,
}

/// Who has a part's bytes.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// The hole's own array.
    Tree,
    /// The caller, for the length of the call that writes the batch.
    Lender,
    Staging,
    /// From this place in it on.
    Slot(usize),
}

impl Batch {
    pub fn push_whole(&mut self, hole: usize, len: usize, owner: Owner) {
        self.parts.push(Pending { hole, range: 0..len, owner });
    }

    /// One with a slot is full only when the slot is, since writing it costs a wait.
    pub fn is_full(&self) -> bool {
        self.parts.len() >= MAX_RANGES && self.slot.is_none()
    }

    pub fn can_stage(&self, len: usize) -> bool {
        self.staged.len() + len <= STAGING
    }

    pub fn stage(&mut self, hole: usize, bytes: &[u8]) {
        self.staged.reserve_exact(STAGING - self.staged.len());
        self.staged.extend_from_slice(bytes);
        self.push_whole(hole, bytes.len(), Owner::Staging);
    }

    /// Starts to copy as much from `offset` on as the slot has room for, and says how much that is.
    pub fn fetch(&mut self, hole: usize, remote: &dyn Remote, offset: usize) -> Result<usize> {
        let slot = match &mut self.slot {
            Some(slot) => slot,
            none => none.insert(remote.device()?.new_slot()?),
        };
        let Some(place) = start_next_read(remote, offset, &mut **slot)? else { return Ok(0) };
        self.parts.push(Pending {
            hole,
            range: offset..offset + place.len(),
            owner: Owner::Slot(place.start),
        });
        Ok(place.len())
    }

    /// Waits for the slot, and gives each part its bytes.
    fn ready<'a>(
        &'a mut self,
        holes: &'a [Hole<'a>],
        lent: Option<&'a dyn Source>,
    ) -> Result<Vec<Ready<'a>>> {
        let fetched = self.slot.as_mut().map_or(Ok(&[][..]), |slot| slot.wait())?;
        let mut staged = &self.staged[..];
        let ready = |Pending { hole, range, owner }| {
            let hole: &Hole<'_> = &holes[hole];
            let bytes = match owner {
                Owner::Tree => Some(Bytes::Whole(hole.array.source())),
                Owner::Lender => lent.map(Bytes::Whole),
                Owner::Staging => staged.split_off(..range.len()).map(Bytes::Range),
                Owner::Slot(start) => fetched.get(start..start + range.len()).map(Bytes::Range),
            };
            let bytes = bytes.ok_or_else(|| Error::invalid("an array's data is gone before its turn"))?;
            Ok(Ready { at: hole.at, array_len: hole.array.byte_len(), range, bytes })
        };
        self.parts.drain(..).map(ready).collect()
    }

    /// Writes the batch, and makes its memory free for the next.
    pub fn write_to(
        &mut self,
        output: &mut dyn Output,
        holes: &[Hole<'_>],
        lent: Option<&dyn Source>,
        is_last: bool,
    ) -> Result<()> {
        output.write_ranges(&self.ready(holes, lent)?, is_last)?;
        self.staged.clear();
        self.slot.as_mut().map_or(Ok(()), |slot| slot.reopen())
    }
}

/// A range of an array, at hand. As a source it stands for the whole array, but has only that range.
pub(super) struct Ready<'a> {
    /// Where the array goes: its hole's `at`.
    pub at: usize,
    pub range: Range<usize>,
    array_len: usize,
    bytes: Bytes<'a>,
}

enum Bytes<'a> {
    Whole(&'a dyn Source),
    Range(&'a [u8]),
}

impl Ready<'_> {
    pub fn source(&self) -> &dyn Source {
        match self.bytes {
            Bytes::Whole(source) => source,
            Bytes::Range(_) => self,
        }
    }

    pub fn ends_its_array(&self) -> bool {
        self.range.end == self.array_len
    }
}

impl Source for Ready<'_> {
    fn len(&self) -> usize {
        self.array_len
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        let Bytes::Range(bytes) = self.bytes else { return None };
        bytes.get(range.start.checked_sub(self.range.start)?..)?.get(..range.len())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn read_at(&self, _: usize, _: &mut [u8]) -> Result<()> {
        Err(Error::invalid("a part of an array was needed before its turn"))
    }
}
