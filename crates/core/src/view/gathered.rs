//! Runs of bytes that are read from where they are stored, skipping what lies between them.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::io::ReadPlan;
use crate::layout::Layout;
use crate::source::{Access, Integrity, Source};

/// Up to this distance between the wanted runs, reading through the gaps beats a read for each.
const NEAR: usize = 4 << 10;
const BLOCK: usize = 256 << 10;

pub(super) struct Gathered {
    storage: Arc<dyn Source>,
    runs: Layout,
    /// How much to read at once, if the runs are near each other.
    block_len: Option<usize>,
}

impl Gathered {
    /// The layout's strides must go from the largest to the smallest.
    pub fn new(storage: Arc<dyn Source>, layout: &Layout) -> Self {
        let runs = layout.runs();
        let near =
            runs.axes().iter().filter(|(_, stride)| *stride <= NEAR).map(|(len, stride)| (len - 1) * stride);
        let block_len =
            Some((runs.item_size() + near.sum::<usize>()).min(BLOCK)).filter(|&len| len > runs.item_size());
        Self { storage, runs, block_len }
    }

    /// Where the start of `range` is stored, up to the end of its run.
    #[inline]
    fn first_run(&self, range: Range<usize>) -> Range<usize> {
        let (start, run) = (self.runs.position(range.start), self.runs.item_size());
        start..start + range.len().min(run - range.start % run)
    }
}

impl Source for Gathered {
    fn len(&self) -> usize {
        self.runs.byte_len()
    }

    fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        let (mut block, mut block_start) = (Vec::new(), 0);
        while !out.is_empty() {
            let run = self.first_run(offset..offset + out.len());
            let part = out.split_off_mut(..run.len()).unwrap_or_default();
            offset += run.len();
            let Some(block_len) = self.block_len.filter(|_| self.storage.in_memory(run.clone()).is_none())
            else {
                self.storage.read_at(run.start, part)?;
                continue;
            };
            if run.start < block_start || run.end > block_start + block.len() {
                block.resize(block_len.min(self.storage.len() - run.start), 0);
                block_start = run.start;
                self.storage.read_at(run.start, &mut block)?;
            }
            part.copy_from_slice(&block[run.start - block_start..][..run.len()]);
        }
        Ok(())
    }

    /// A checksum of the whole storage is for the caller of [`strided`](super::strided) to check.
    fn integrity(&self) -> Integrity<'_> {
        match self.storage.integrity() {
            Integrity::EachRead => Integrity::EachRead,
            _ => Integrity::Unchecked,
        }
    }

    fn access(&self) -> Access<'_> {
        self.storage.access().derived()
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.storage.in_memory(Some(self.first_run(range.clone())).filter(|run| run.len() == range.len())?)
    }

    /// Runs that are near each other are read in blocks from front to back, which needs no plan.
    fn plan(&self, mut range: Range<usize>, plan: &mut ReadPlan) {
        while self.block_len.is_none() && !range.is_empty() {
            let run = self.first_run(range.clone());
            range.start += run.len();
            self.storage.plan(run, plan);
        }
    }

    fn place_error(&self, error: Error) -> Error {
        self.storage.place_error(error)
    }
}
