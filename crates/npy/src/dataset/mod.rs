//! Many files as one stream of rows.

mod block;
mod blocks;
mod chunks;
mod column;
mod files;
mod glob;
mod labels;
mod prefetch;
mod regroup;
mod writer;

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_codec::{Error, Limits, Result, Value};

pub use self::block::Block;
pub use self::blocks::Blocks;
use self::files::Search;
pub use self::writer::DatasetWriter;
use crate::rows::to_range;

type Open = dyn Fn(&Path, bool) -> Result<Value> + Send + Sync;

/// Files to read as [blocks](Block) of rows, in order, and how. Nothing is looked at until
/// [`blocks`](Self::blocks).
///
/// An input is a file, a folder or a glob. Folders are listed to any depth and sorted, without the names
/// that start with `.` or `_`. A .npy file is the column `data`, and an .npz has a column for each member.
/// Every file must have the columns and dtypes of the first, as listed before any shuffle or shard.
#[derive(Clone)]
#[must_use]
pub struct Dataset {
    search: Search,
    open: Arc<Open>,
    limits: Limits,
    seed: Option<u64>,
    shard: (usize, usize),
    rows: Range<usize>,
    batch_size: Option<usize>,
    includes_paths: bool,
    has_partitions: bool,
    threads: Option<usize>,
    prefetch_bytes: usize,
    report_skipped: Option<Arc<dyn Fn(Error) + Send + Sync>>,
}

impl Dataset {
    /// A dataset whose files are opened by `open(path, will_load)`, for a format or options of your own.
    ///
    /// It returns an array or a dict of arrays, which need not be read yet. `will_load` says that all of it is
    /// about to be. For the usual formats, use `treepack::npy::dataset`.
    pub fn with_opener(
        inputs: Vec<PathBuf>,
        limits: Limits,
        open: impl Fn(&Path, bool) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        Self {
            search: Search { inputs, extensions: None, ignores_missing: false },
            open: Arc::new(open),
            limits,
            seed: None,
            shard: (0, 1),
            rows: 0..usize::MAX,
            batch_size: None,
            includes_paths: false,
            has_partitions: false,
            threads: None,
            prefetch_bytes: 256 << 20,
            report_skipped: None,
        }
    }

    /// Reads only the files with one of these extensions, in any case, and with or without `.gz` or `.zst`
    /// after it. With none, it reads every file.
    ///
    /// By default, folders and globs give their `npy` and `npz` files, and a file that is named is read.
    pub fn extensions(mut self, extensions: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let dotted = |extension: &str| format!(".{}", extension.trim_start_matches('.').to_ascii_lowercase());
        self.search.extensions =
            Some(extensions.into_iter().map(|extension| dotted(extension.as_ref())).collect());
        self
    }

    /// Whether to pass over an input that does not exist, or a glob that matches nothing.
    pub fn ignore_missing_paths(mut self, ignore: bool) -> Self {
        self.search.ignores_missing = ignore;
        self
    }

    /// Whether to add the text column `path`, with each row's file.
    pub fn include_paths(mut self, include: bool) -> Self {
        self.includes_paths = include;
        self
    }

    /// Whether a folder named `key=value`, anywhere in a file's path, adds the text column `key`.
    pub fn hive_partitions(mut self, parse: bool) -> Self {
        self.has_partitions = parse;
        self
    }

    /// Shuffles the files. A seed gives the same order on every machine and in every version.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Reads every `count`-th file, from number `index` on, after any shuffle.
    pub fn shard(mut self, index: usize, count: usize) -> Self {
        self.shard = (index, count);
        self
    }

    /// Takes only these rows of each file, or as many of them as it has.
    pub fn rows(mut self, rows: impl RangeBounds<usize>) -> Self {
        self.rows = to_range(&rows, usize::MAX);
        self
    }

    /// Gives blocks of this many rows, and a last one of the rest, instead of one block for each file.
    ///
    /// The rows of all files must then have one shape, and a large file is read a chunk at a time.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.batch_size = Some(rows);
        self
    }

    /// How many threads read ahead. The default is one for each core, up to 8. With 0, a file is read when
    /// its block is asked for.
    pub fn prefetch_threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// How much may be read ahead; 256 MiB by default. A larger block is read when nothing else is waiting.
    pub fn prefetch_bytes(mut self, bytes: usize) -> Self {
        self.prefetch_bytes = bytes;
        self
    }

    /// Passes over a file that cannot be read or does not fit the first, and gives `report` its error.
    ///
    /// It is called in the files' order, on the thread that takes the blocks.
    pub fn skip_bad_files(mut self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        self.report_skipped = Some(Arc::new(report));
        self
    }

    /// The files of this shard, in the order of reading. Finding no file in any shard is an error.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.own_files(self.search.run()?)
    }

    fn own_files(&self, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let (index, count) = self.shard;
        if index >= count {
            return Err(Error::invalid(format_args!(
                "there is no shard {index} among {count}, which count from 0"
            )));
        }
        self.seed.inspect(|&seed| files::shuffle(&mut files, seed));
        Ok(files.into_iter().skip(index).step_by(count).collect())
    }

    /// Lists the files and starts to read them.
    pub fn blocks(&self) -> Result<Blocks> {
        Blocks::start(self.clone())
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataset").field("inputs", &self.search.inputs).finish_non_exhaustive()
    }
}
