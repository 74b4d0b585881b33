//! Dividing a file into the chunks that are read in one go.

use std::path::{Path, PathBuf};

use treepack_codec::Result;

use super::Dataset;
use super::block::Block;
use super::labels::Labels;

/// The most of a large file that is read at once for batches.
const MAX_CHUNK_LEN: usize = 16 << 20;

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
        let Dataset { open, rows, batch_size, prefetch_bytes, limits, .. } = &self.dataset;
        let whole = Block::new(open(path, batch_size.is_none() && *rows == (0..usize::MAX))?)?;
        let end = rows.end.min(whole.rows());
        let rows = rows.start.min(end)..end;
        let row_len = whole.byte_len() / whole.rows().max(1);
        let max_len = MAX_CHUNK_LEN.min(prefetch_bytes / 4).min(
            limits.chosen_bytes().map_or(MAX_CHUNK_LEN, |bytes| bytes.try_into().unwrap_or(MAX_CHUNK_LEN)),
        );
        let rows_per_chunk = match batch_size {
            Some(_) if row_len > 0 => (max_len / row_len).max(1),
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

    /// Reads a chunk. What is mapped stays where it is.
    pub fn read(&self, Chunk { file, block }: Chunk) -> Chunk {
        let block = block.and_then(|mut block| {
            block.load(&self.dataset.limits, |array| array.source().as_bytes().is_none())?;
            self.labels.add(&self.files[file], &mut block).map(|()| block)
        });
        Chunk { file, block }
    }
}
