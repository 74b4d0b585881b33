//! The stream of a dataset's blocks.

use std::fmt;
use std::sync::Arc;

use treepack_codec::Result;

use super::Dataset;
use super::block::Block;
use super::chunks::{Chunk, Plan};
use super::labels::Labels;
use super::prefetch::Prefetch;
use super::regroup::Regroup;

/// The disk is the limit before more than this would help.
const MAX_DEFAULT_THREADS: usize = 8;

/// The blocks of a [`Dataset`], in order. An error is the last item. Dropping it stops the reading.
pub struct Blocks {
    plan: Arc<Plan>,
    /// `None` when they have run out.
    chunks: Option<Box<dyn Iterator<Item = Chunk> + Send>>,
    regroup: Regroup,
    skipped_file: Option<usize>,
    has_failed: bool,
}

impl Blocks {
    pub(super) fn start(dataset: Dataset) -> Result<Self> {
        let (mut regroup, all_files) = (Regroup::new(dataset.batch_size)?, dataset.search.run()?);
        let cores =
            || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_DEFAULT_THREADS));
        let (threads, labels) = (dataset.threads.unwrap_or_else(cores), Labels::new(&dataset, &all_files));
        let plan = Arc::new(Plan { files: dataset.own_files(all_files.clone())?, dataset, labels });
        // So that which files fit does not depend on the seed or the shard.
        if !all_files.starts_with(&plan.files) {
            regroup.first = plan.first_columns(&all_files);
        }
        let chunks: Box<dyn Iterator<Item = Chunk> + Send> = if threads == 0 {
            let (opener, reader, mut rows) = (plan.clone(), plan.clone(), 0);
            Box::new((0..plan.files.len()).flat_map(move |file| opener.chunks(file)).flat_map(move |chunk| {
                let rows_before = chunk.count_rows(&mut rows);
                reader.read(chunk, rows_before)
            }))
        } else {
            Box::new(Prefetch::start(plan.clone(), threads)?.flatten())
        };
        Ok(Self { plan, chunks: Some(chunks), regroup, skipped_file: None, has_failed: false })
    }

    fn read_next(&mut self) -> Result<Option<Block>> {
        let Plan { dataset, files, .. } = &*self.plan;
        loop {
            if let Some(mut block) = self.regroup.pop(self.chunks.is_none()).transpose()? {
                // A batch gets memory of its own, so that keeping one does not keep its neighbours.
                Block::load(std::slice::from_mut(&mut block), &dataset.limits, |_| {
                    dataset.batch_size.is_some()
                })?;
                return Ok(Some(block));
            }
            let Some(chunks) = &mut self.chunks else { return Ok(None) };
            let Some(Chunk { file, block }) = chunks.find(|chunk| Some(chunk.file) != self.skipped_file)
            else {
                self.chunks = None;
                continue;
            };
            if let Err(error) = block.and_then(|block| self.regroup.push(block)) {
                let error = error.in_file(Some(&files[file]));
                let Some(report) = &dataset.report_skipped else { return Err(error) };
                self.skipped_file = Some(file);
                report(error);
            }
        }
    }
}

impl Iterator for Blocks {
    type Item = Result<Block>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        self.read_next().inspect_err(|_| (self.has_failed, self.chunks) = (true, None)).transpose()
    }
}

impl std::iter::FusedIterator for Blocks {}

impl fmt::Debug for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocks").field("files", &self.plan.files.len()).finish_non_exhaustive()
    }
}
