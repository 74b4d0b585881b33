//! Deflating on all threads: blocks are compressed apart, and their outputs join into one stream.

use flate2::{Compress, FlushCompress, Status};
use treepack_core::io::Sink;
use treepack_core::parallel::in_order;
use treepack_core::{Error, Result};

/// A block cannot refer to the one before. That costs little, except on data that becomes tiny anyway.
const BLOCK: usize = 256 << 10;
const BATCH: usize = 32 * BLOCK;

/// Its output depends on the bytes alone, and not on how they arrive.
#[derive(Default)]
pub(crate) struct Deflater {
    pending: Vec<u8>,
    written: u64,
}

impl Deflater {
    pub fn write(&mut self, mut bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        while !bytes.is_empty() {
            if self.pending.len() == BATCH {
                self.flush(false, sink)?;
            }
            let room = bytes.len().min(BATCH - self.pending.len());
            self.pending.extend_from_slice(bytes.split_off(..room).unwrap_or_default());
        }
        Ok(())
    }

    /// Ends the stream and returns its size. The next write starts another.
    pub fn finish(&mut self, sink: &mut dyn Sink) -> Result<u64> {
        self.flush(true, sink)?;
        Ok(std::mem::take(&mut self.written))
    }

    fn flush(&mut self, is_last: bool, sink: &mut dyn Sink) -> Result<()> {
        let (pending, blocks) = (&self.pending, self.pending.len().div_ceil(BLOCK).max(1));
        let work = |index: usize| {
            let block = &pending[index * BLOCK..pending.len().min((index + 1) * BLOCK)];
            deflate(block, is_last && index + 1 == blocks)
        };
        in_order(pending.len(), 0..blocks, work, |deflated| {
            let deflated = deflated?;
            self.written += deflated.len() as u64;
            sink.write(&deflated)
        })?;
        self.pending.clear();
        Ok(())
    }
}

/// The output ends on a whole byte, so that another block's can follow it.
fn deflate(block: &[u8], is_last: bool) -> Result<Vec<u8>> {
    let mut state = Compress::new(flate2::Compression::default(), false);
    let mut out = Vec::with_capacity(block.len() + block.len() / 4 + 64);
    loop {
        let flush = if is_last { FlushCompress::Finish } else { FlushCompress::Sync };
        let status = state
            .compress_vec(&block[state.total_in() as usize..], &mut out, flush)
            .map_err(|cause| Error::io("cannot compress", cause.into()))?;
        if status == Status::StreamEnd || (!is_last && out.len() < out.capacity()) {
            return Ok(out);
        }
        out.reserve(BLOCK);
    }
}
