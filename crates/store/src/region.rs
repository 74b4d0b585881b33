//! A range of a file as an array's bytes.

use std::ops::Range;
use std::sync::Arc;

use treepack_core::io::{Input, ReadPlan};
use treepack_core::source::{Integrity, Source};
use treepack_core::{Error, ErrorKind, Result};

/// `len` bytes from `start` on, which the caller has checked are inside the input.
#[derive(Clone)]
#[allow(missing_debug_implementations)]
pub struct Region {
    /// The whole file.
    pub input: Arc<dyn Input>,
    /// The offset in the file.
    pub start: u64,
    /// The size in bytes.
    pub len: usize,
}

impl Region {
    /// All of `input`. It fails if the size does not fit a `usize`.
    pub fn whole(input: Arc<dyn Input>) -> Result<Self> {
        let len =
            input.size().try_into().map_err(|_| Error::new(ErrorKind::Limit, "the file is too large"))?;
        Ok(Self { input, start: 0, len })
    }

    /// An array's bytes as a file, for a format that embeds one in another. Their checksum is left unchecked.
    pub fn of_source(source: Arc<dyn Source>) -> Self {
        Self { start: 0, len: source.len(), input: Arc::new(Embedded(source)) }
    }

    /// A range that the caller has checked is inside this one.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { input: self.input.clone(), start: self.start + range.start as u64, len: range.len() }
    }
}

struct Embedded(Arc<dyn Source>);

impl Input for Embedded {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if offset.saturating_add(out.len() as u64) > self.size() {
            return Err(Error::new(ErrorKind::Truncated, "a read went past the end"));
        }
        self.0.read_at(offset as usize, out)
    }

    fn plan(&self, range: Range<u64>, plan: &mut ReadPlan) {
        self.0.plan(range.start as usize..range.end as usize, plan);
    }
}

impl Source for Region {
    fn len(&self) -> usize {
        self.len
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.input.mapped()?.get(usize::try_from(self.start).ok()?..)?.get(..self.len)?.get(range)
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.input.plan(self.start + range.start as u64..self.start + range.end as u64, plan);
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.input.read_at(self.start + offset as u64, out)
    }
}
