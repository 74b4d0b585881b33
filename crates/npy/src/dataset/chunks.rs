//! Dividing a file into the chunks that are read in one go.

use std::path::{Path, PathBuf};

use treepack_codec::Result;

use super::Dataset;
use super::block::Block;
use super::labels::Labels;

/// The most of a large file that is read at once for batches.
const MAX_CHUNK_LEN: usize = 16 << 20;
/// A smaller batch is quicker to copy than to read alone.
const MIN_CUT_LEN: usize = 32 << 10;

/// What the threads share.
pub(super) struct Plan {
    pub dataset: Dataset,
    pub files: Vec<PathBuf>,
    pub labels: Labels,
}

/// Rows of the file with this number, or why there are none.
pub(super) struct Chunk {
    pub file: usize,
    pub block: Result<Block>,
}

impl Chunk {
    pub fn byte_len(&self) -> usize {
        self.block.as_ref().map_or(0, Block::byte_len)
    }

    /// Adds its rows to the count, and returns the count before.
    pub fn count_rows(&self, count: &mut usize) -> usize {
        std::mem::replace(count, count.wrapping_add(self.block.as_ref().map_or(0, Block::rows)))
    }
}

impl Dataset {
    pub(super) fn max_chunk_len(&self) -> usize {
        let limit = self.limits.chosen_bytes().and_then(|bytes| bytes.try_into().ok());
        MAX_CHUNK_LEN.min(self.prefetch_bytes / 4).min(limit.unwrap_or(usize::MAX))
    }
}

impl Plan {
    /// Opens a file. There is at least one chunk, and none is read yet.
    pub fn chunks(&self, file: usize) -> Box<dyn Iterator<Item = Chunk> + Send> {
        match self.split(&self.files[file]) {
            Ok(blocks) => Box::new(blocks.map(move |block| Chunk { file, block })),
            Err(error) => Box::new(std::iter::once(Chunk { file, block: Err(error) })),
        }
    }

    fn split(&self, path: &Path) -> Result<impl Iterator<Item = Result<Block>> + Send + use<>> {
        let Dataset { open, rows, batch_size, limits, .. } = &self.dataset;
        let whole = Block::new(open(path, batch_size.is_none() && *rows == (0..usize::MAX))?)?;
        let end = rows.end.min(whole.rows());
        let rows = rows.start.min(end)..end;
        let row_len = whole.byte_len() / whole.rows().max(1);
        let rows_per_chunk = match batch_size {
            Some(_) if row_len > 0 => (self.dataset.max_chunk_len() / row_len).max(1),
            _ => usize::MAX,
        };
        let is_whole = rows.len() == whole.rows() && rows.len() <= rows_per_chunk;
        if !is_whole {
            limits.check_bytes(whole.held_len())?;
            whole.verify()?;
        }
        let starts = (rows.start..rows.end.max(rows.start + 1)).step_by(rows_per_chunk);
        Ok(starts.map(move |start| match is_whole {
            true => Ok(whole.clone()),
            false => Block::join(&[(&whole, start..rows.end.min(start.saturating_add(rows_per_chunk)))]),
        }))
    }

    /// The columns of the first of `files` that opens, with no rows.
    pub fn first_columns(&self, files: &[PathBuf]) -> Option<Block> {
        files.iter().find_map(|file| {
            let mut block =
                Block::new((self.dataset.open)(file, false).ok()?).and_then(|block| block.emptied()).ok()?;
            self.labels.add(file, &mut block).ok().map(|()| block)
        })
    }

    /// Reads a chunk that comes after `rows_before` rows. What is mapped stays where it is.
    pub fn read(&self, Chunk { file, block }: Chunk, rows_before: usize) -> Vec<Chunk> {
        let read = |block| {
            let mut blocks = self.cut_at_batches(block, rows_before)?;
            Block::load(&mut blocks, &self.dataset.limits, |array| array.source().as_bytes().is_none())?;
            blocks.iter_mut().try_for_each(|block| self.labels.add(&self.files[file], block)).map(|()| blocks)
        };
        match block.and_then(read) {
            Ok(blocks) => blocks.into_iter().map(|block| Chunk { file, block: Ok(block) }).collect(),
            Err(error) => vec![Chunk { file, block: Err(error) }],
        }
    }

    /// A batch that is read into memory of its own needs no copy later. Any other cut gives the same batches.
    fn cut_at_batches(&self, block: Block, rows_before: usize) -> Result<Vec<Block>> {
        let (rows, row_len) = (block.rows(), block.byte_len() / block.rows().max(1));
        let is_large = |size: &usize| size.saturating_mul(row_len) >= MIN_CUT_LEN && rows > *size;
        let Some(size) = self.dataset.batch_size.filter(|size| is_large(size) && block.can_be_cut()) else {
            return Ok(vec![block]);
        };
        let (ends, mut start) = ((size - rows_before % size..rows).step_by(size).chain([rows]), 0);
        ends.map(|end| Block::join(&[(&block, std::mem::replace(&mut start, end)..end)])).collect()
    }
}
