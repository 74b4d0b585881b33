//! A range of a file as an array's bytes.

use std::sync::Arc;

use treepack_codec::Result;
use treepack_codec::internal::{Input, Source};

/// `len` bytes from `start` on, which the caller has checked are inside the input.
#[derive(Clone)]
#[allow(missing_debug_implementations)]
pub struct Region {
    pub input: Arc<dyn Input>,
    pub start: u64,
    pub len: usize,
}

impl Source for Region {
    fn len(&self) -> usize {
        self.len
    }

    fn in_memory(&self) -> Option<&[u8]> {
        self.input.mapped()?.get(usize::try_from(self.start).ok()?..)?.get(..self.len)
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.input.read_at(self.start + offset as u64, out)
    }
}
