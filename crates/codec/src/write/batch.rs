//! The data that is ready to be written, or on its way, in the document's order.

use std::ops::Range;

use super::layout::Hole;
use super::stream::Output;
use crate::array::Source;
use crate::error::{Error, Result};
use crate::remote::{Remote, Slot, fitting};

/// How much of the smaller lent arrays is copied aside, so that they can share the threads.
const STAGING: usize = 4 << 20;
/// Enough small arrays to be worth the threads, and few enough for their list to stay in the cache.
const PIECES: usize = 8192;

/// What is written in one go, with the memory that holds what is not in the tree itself.
#[derive(Default)]
pub(super) struct Batch {
    pieces: Vec<Piece>,
    staged: Vec<u8>,
    pub slot: Option<Box<dyn Slot>>,
}

struct Piece {
    hole: usize,
    range: Range<usize>,
    keeper: Keeper,
}

/// Who has a piece's bytes.
#[derive(Clone, Copy)]
pub(super) enum Keeper {
    /// The hole's own array.
    Tree,
    /// The caller, for the length of the call that writes the batch.
    Lender,
    Staging,
    Slot,
}

impl Batch {
    pub fn push_whole(&mut self, hole: usize, len: usize, keeper: Keeper) {
        self.pieces.push(Piece { hole, range: 0..len, keeper });
    }

    /// One with a slot is full only when the slot is, since writing it costs a wait.
    pub fn is_full(&self) -> bool {
        self.pieces.len() >= PIECES && self.slot.is_none()
    }

    pub fn can_stage(&self, len: usize) -> bool {
        self.staged.len() + len <= STAGING
    }

    pub fn stage(&mut self, hole: usize, bytes: &[u8]) {
        self.staged.reserve_exact(STAGING - self.staged.len());
        self.staged.extend_from_slice(bytes);
        self.push_whole(hole, bytes.len(), Keeper::Staging);
    }

    /// Starts to copy as much from `offset` on as the slot has room for, and says how much that is.
    pub fn fetch(&mut self, hole: usize, remote: &dyn Remote, offset: usize) -> Result<usize> {
        let slot = match &mut self.slot {
            Some(slot) => slot,
            none => none.insert(remote.new_slot()?),
        };
        let len = fitting(remote.byte_len() - offset, slot.room_len());
        if len > 0 {
            remote.start_read(offset..offset + len, &mut **slot)?;
            self.pieces.push(Piece { hole, range: offset..offset + len, keeper: Keeper::Slot });
        }
        Ok(len)
    }

    /// Waits for the slot, and gives each piece its bytes.
    fn ready<'a>(
        &'a mut self,
        holes: &'a [Hole<'a>],
        lent: Option<&'a dyn Source>,
    ) -> Result<Vec<Ready<'a>>> {
        let mut fetched = self.slot.as_mut().map_or(Ok(&[][..]), |slot| slot.wait())?;
        let mut staged = &self.staged[..];
        let ready = |Piece { hole, range, keeper }| {
            let hole: &Hole<'_> = &holes[hole];
            let bytes = match keeper {
                Keeper::Tree => Some(Bytes::Whole(hole.array.source())),
                Keeper::Lender => lent.map(Bytes::Whole),
                Keeper::Staging => staged.split_off(..range.len()).map(Bytes::Range),
                Keeper::Slot => fetched.split_off(..range.len()).map(Bytes::Range),
            };
            let bytes = bytes.ok_or_else(|| Error::invalid("an array's data is gone before its turn"))?;
            Ok(Ready { at: hole.at, array_len: hole.array.byte_len(), range, bytes })
        };
        self.pieces.drain(..).map(ready).collect()
    }

    /// Writes the batch, and makes its memory free for the next.
    pub fn write_to(
        &mut self,
        output: &mut dyn Output,
        holes: &[Hole<'_>],
        lent: Option<&dyn Source>,
        is_last: bool,
    ) -> Result<()> {
        output.write_pieces(&self.ready(holes, lent)?, is_last)?;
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

    fn range_in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        let Bytes::Range(bytes) = self.bytes else { return None };
        bytes.get(range.start.checked_sub(self.range.start)?..)?.get(..range.len())
    }

    fn read_at(&self, _: usize, _: &mut [u8]) -> Result<()> {
        Err(Error::invalid("a part of an array was needed before its turn"))
    }
}
