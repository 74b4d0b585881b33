//! Bringing arrays to an output in order, wherever they are: in the tree, on loan or on a device.

use std::collections::VecDeque;

use treepack_core::io::ReadPlan;
use treepack_core::parallel::WORTH_THREADS;
use treepack_core::remote::{Barrier, RING, Remote};
use treepack_core::source::{Source, shareable};
use treepack_core::{Error, Result};

use super::batch::{Batch, Owner, Ready};
use super::template::Hole;

/// What becomes of the arrays' bytes.
pub(super) trait Output {
    /// Takes the next parts. With `is_last`, no more will come.
    fn write_ranges(&mut self, parts: &[Ready<'_>], is_last: bool) -> Result<()>;
}

pub(super) fn shareable_bytes(parts: &[Ready<'_>]) -> usize {
    let bytes = parts.iter().fold(0usize, |bytes, part| bytes.saturating_add(part.range.len()));
    // An empty array is on its device even here, but is never read.
    shareable(bytes, parts.iter().filter(|part| !part.range.is_empty()).map(Ready::source))
}

/// Gathers the holes' data into batches.
pub(super) struct Stream<'a> {
    holes: &'a [Hole<'a>],
    output: &'a mut dyn Output,
    barrier: &'a Barrier,
    /// The first hole that is in no batch yet.
    next_hole: usize,
    open: Batch,
    /// Earlier batches, whose slots a device may still be filling.
    closed: VecDeque<Batch>,
    _plan: ReadPlan,
}

impl<'a> Stream<'a> {
    pub fn new(holes: &'a [Hole<'a>], output: &'a mut dyn Output, barrier: &'a Barrier) -> Self {
        let _plan = ReadPlan::of(holes.iter().map(|hole| hole.array.source()));
        Self { holes, output, barrier, next_hole: 0, open: Batch::default(), closed: VecDeque::new(), _plan }
    }

    /// Takes the next array that the template awaits, which is only valid during this call.
    pub fn lend(&mut self, source: &dyn Source) -> Result<()> {
        let hole =
            self.next_awaited()?.ok_or_else(|| Error::invalid("an array has no place in the document"))?;
        if let Some(remote) = source.remote() {
            return self.fetch(hole, remote);
        }
        if source.len() < WORTH_THREADS && self.open.can_stage(source.len()) {
            return source.with_bytes(0..source.len(), |bytes| self.open.stage(hole, bytes));
        }
        self.open.push_whole(hole, source.len(), Owner::Lender);
        self.flush(Some(source))
    }

    pub fn finish(mut self) -> Result<()> {
        if self.next_awaited()?.is_some() {
            return Err(Error::invalid("an array of the document was never lent"));
        }
        self.flush(None)
    }

    /// Takes in the arrays that the tree holds itself, up to the next one that it does not.
    fn next_awaited(&mut self) -> Result<Option<usize>> {
        while let Some(array) = self.holes.get(self.next_hole).map(|hole| hole.array) {
            // With no slot in the open batch, there are no closed ones before it.
            if self.open.is_full() {
                self.open.write_to(self.output, self.holes, None, false)?;
            }
            let hole = self.next_hole;
            self.next_hole += 1;
            match array.source().remote() {
                _ if array.awaited_turn().is_some() => return Ok(Some(hole)),
                Some(remote) if array.byte_len() > 0 => self.fetch(hole, remote)?,
                _ => self.open.push_whole(hole, array.byte_len(), Owner::Tree),
            }
        }
        Ok(None)
    }

    /// Starts the copies of all of `remote`. It writes only to make room for them.
    fn fetch(&mut self, hole: usize, remote: &dyn Remote) -> Result<()> {
        self.barrier.wait_for(remote)?;
        let mut offset = self.open.fetch(hole, remote, 0)?;
        while offset < remote.byte_len() {
            self.open.slot.as_mut().map_or(Ok(()), |slot| slot.close())?;
            self.closed.push_back(std::mem::take(&mut self.open));
            if self.closed.len() == RING
                && let Some(mut oldest) = self.closed.pop_front()
            {
                oldest.write_to(self.output, self.holes, None, false)?;
                self.open = oldest;
            }
            offset += self.open.fetch(hole, remote, offset)?;
        }
        Ok(())
    }

    /// Writes every batch. The last part is `lent`; without one, the document ends here.
    fn flush(&mut self, lent: Option<&dyn Source>) -> Result<()> {
        while let Some(mut batch) = self.closed.pop_front() {
            batch.write_to(self.output, self.holes, None, false)?;
        }
        self.open.write_to(self.output, self.holes, lent, lent.is_none())
    }
}
