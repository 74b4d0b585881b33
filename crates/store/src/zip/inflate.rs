//! Reading a deflated range of a file from front to back.

use std::cell::Cell;

use flate2::{Decompress, FlushDecompress, Status};
use treepack_core::source::Source;
use treepack_core::{Error, Result};

use crate::region::Region;

/// Reads start small, since a header is often all that is wanted.
const FIRST_READ: usize = 1 << 10;
const MAX_READ: usize = 128 << 10;

thread_local! {
    /// Reused, because glibc's heap would keep the memory of a new one for each of many members.
    static SPARE: Cell<Option<Decompress>> = const { Cell::new(None) };
}

pub(super) struct Inflater {
    state: Decompress,
    compressed: Vec<u8>,
    used: usize,
}

impl Inflater {
    pub fn new() -> Self {
        let mut state = SPARE.take().unwrap_or_else(|| Decompress::new(false));
        state.reset(false);
        Self { state, compressed: Vec::new(), used: 0 }
    }

    /// Leaves its state for this thread's next inflater.
    pub fn retire(self) {
        SPARE.set(Some(self.state));
    }

    pub fn position(&self) -> usize {
        self.state.total_out() as usize
    }

    /// `offset` is not before the position.
    pub fn read_at(&mut self, region: &Region, offset: usize, out: &mut [u8]) -> Result<()> {
        let mut skipped = vec![0; (offset - self.position()).min(MAX_READ)];
        while self.position() < offset {
            let len = skipped.len().min(offset - self.position());
            self.read(region, &mut skipped[..len])?;
        }
        self.read(region, out)
    }

    fn read(&mut self, region: &Region, out: &mut [u8]) -> Result<()> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::malformed(format_args!("the deflated data is damaged: {cause}"))
        };
        let (start, end) = (self.position(), self.position() + out.len());
        while self.position() < end {
            let (taken, given) = (self.state.total_in() as usize, self.position());
            if self.used == self.compressed.len() {
                self.compressed.resize((4 * taken).clamp(FIRST_READ, MAX_READ).min(region.len - taken), 0);
                self.used = 0;
                region.read_at(taken, &mut self.compressed)?;
            }
            let status = self
                .state
                .decompress(&self.compressed[self.used..], &mut out[given - start..], FlushDecompress::None)
                .map_err(|cause| damaged(&cause))?;
            self.used += self.state.total_in() as usize - taken;
            let is_stuck = self.state.total_in() as usize == taken && self.position() == given;
            if self.position() < end && (is_stuck || status == Status::StreamEnd) {
                return Err(damaged(&format_args!("it ends early, after {} bytes", self.position())));
            }
        }
        Ok(())
    }
}
