//! Blocks of any size in, and blocks of one size out.

use std::collections::VecDeque;

use treepack_codec::{Error, Result};

use super::block::Block;

pub(super) struct Regroup {
    /// `None` leaves the blocks as they are.
    size: Option<usize>,
    /// What every block must be like.
    pub first: Option<Block>,
    blocks: VecDeque<Block>,
    /// The rows of the front block that are gone, and those that all the blocks have left.
    used: usize,
    rows: usize,
}

impl Regroup {
    pub fn new(size: Option<usize>) -> Result<Self> {
        if size == Some(0) {
            return Err(Error::invalid("a block or file cannot be asked to have 0 rows"));
        }
        Ok(Self { size, first: None, blocks: VecDeque::new(), used: 0, rows: 0 })
    }

    /// Refuses a block that does not fit the first.
    pub fn push(&mut self, block: Block) -> Result<()> {
        let block = match &self.first {
            Some(first) => block.like(first, self.size.is_some())?,
            None => block.emptied().map(|first| self.first = Some(first)).map(|()| block)?,
        };
        if self.size.is_some() {
            self.rows = self
                .rows
                .checked_add(block.rows())
                .ok_or_else(|| Error::invalid("there are too many rows"))?;
        }
        self.blocks.extend(Some(block).filter(|block| block.rows() > 0 || self.size.is_none()));
        Ok(())
    }

    /// The next whole block, or with `is_at_end` what is left. Its rows are not copied yet.
    pub fn pop(&mut self, is_at_end: bool) -> Option<Result<Block>> {
        let Some(size) = self.size else { return self.blocks.pop_front().map(Ok) };
        let mut wanted = size.min(self.rows);
        if wanted == 0 || (wanted < size && !is_at_end) {
            return None;
        }
        self.rows -= wanted;
        if self.used == 0 && self.blocks[0].rows() == wanted {
            return self.blocks.pop_front().map(Ok);
        }
        let mut ranges = Vec::new();
        for block in &self.blocks {
            let rows = self.used..block.rows().min(self.used + wanted);
            (wanted, self.used) = (wanted - rows.len(), rows.end % block.rows());
            ranges.push((block, rows));
            if wanted == 0 {
                break;
            }
        }
        let (joined, finished) = (Block::join(&ranges), ranges.len() - usize::from(self.used > 0));
        self.blocks.drain(..finished);
        Some(joined)
    }
}
