//! How a folder of checkpoints is kept.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use treepack_step::Encoding;
use treepack_store::{Location, Storage};

use super::manager::CheckpointManager;
use super::reader::CheckpointReader;
use super::retention::{Best, Retention};
use super::schedule::Rules;
use super::sharded::Rank;
use super::step_store;
use super::writer::Layout;
use crate::{Compression, Dialect, Error, ErrorKind, Format, LoadOptions, Result, SaveOptions};

pub(super) type Report = Arc<dyn Fn(Error) + Send + Sync>;

/// How to keep a folder of checkpoints.
///
/// With no `keep_` rule, every step is kept. With some, a step stays if any of them keeps it, and the
/// newest always stays, and so does the newest [healthy](super::Step::is_healthy) one.
///
/// The options are checked by [`manager`](Self::manager), which also fails if the folder cannot be made or has a manager.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// use treepack::checkpoint::{Best, CheckpointOptions};
///
/// let options = CheckpointOptions::new().keep_last(2).keep_best(1, Best::lowest("loss")).every_seconds(900.0);
/// let manager = options.manager(folder)?;
/// assert!(options.manager(folder).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CheckpointOptions {
    pub(super) retention: Retention,
    pub(super) schedule: Rules,
    pub(super) saves_in_flight: usize,
    pub(super) save: SaveOptions,
    pub(super) load: LoadOptions,
    pub(super) locks: bool,
    pub(super) report: Report,
    pub(super) warn: Report,
    pub(super) rank: Option<Rank>,
    pub(super) rank_timeout: Duration,
    encoding: Encoding,
    storage: Option<Arc<dyn Storage>>,
}

impl CheckpointOptions {
    /// The defaults: every step is kept, with no compression and one save in flight.
    pub fn new() -> Self {
        let report = Arc::new(|error| drop(writeln!(io::stderr(), "treepack: {error:#}")));
        let (retention, save, load) = Default::default();
        Self {
            retention,
            schedule: Rules::default(),
            saves_in_flight: 1,
            save,
            load,
            locks: true,
            report,
            warn: Arc::new(|problem| drop(writeln!(io::stderr(), "treepack: warning: {problem:#}"))),
            rank: None,
            rank_timeout: Duration::from_secs(600),
            encoding: Encoding::Raw,
            storage: None,
        }
    }

    /// Keeps this many of the newest steps.
    pub fn keep_last(mut self, count: usize) -> Self {
        self.retention.last = Some(count);
        self
    }

    /// Keeps this many of the best steps. A second call adds another ranking.
    ///
    /// A save may lack the metric, and its step is then kept only by the other rules. Until some step has had the
    /// metric, a save that gives only other metrics is an error, which catches a misspelt name. Steps from before
    /// the rule that lack it are kept.
    pub fn keep_best(mut self, count: usize, best: Best) -> Self {
        self.retention.best.push((count, best));
        self
    }

    /// Keeps the steps whose numbers are multiples of `interval`.
    pub fn keep_every(mut self, interval: u64) -> Self {
        self.retention.every = Some(interval);
        self
    }

    /// Makes [`maybe_save`](CheckpointManager::maybe_save) save at each multiple of `count`, or at its first call past one.
    pub fn every_steps(mut self, count: u64) -> Self {
        self.schedule.steps = Some(count);
        self
    }

    /// Makes [`maybe_save`](CheckpointManager::maybe_save) save once this long has passed since the last save, the
    /// restore or the manager's start. In a job it goes by rank 0's clock.
    pub fn every_seconds(mut self, seconds: f64) -> Self {
        self.schedule.seconds = Some(seconds);
        self
    }

    /// Makes [`maybe_save`](CheckpointManager::maybe_save) save, wait and return [`Due::Stop`](super::Due::Stop) once
    /// your signal handler has set `flag`. It then clears the flag. In a job, one rank's flag stops them all.
    pub fn on_signal(mut self, flag: Arc<AtomicBool>) -> Self {
        self.schedule.signal = Some(flag);
        self
    }

    /// How many snapshots may wait to be written. A further save first waits for the oldest.
    ///
    /// Each takes as much host memory as the state. With 0 there is no snapshot, and a save returns when its
    /// step is durable.
    pub fn saves_in_flight(mut self, count: usize) -> Self {
        self.saves_in_flight = count;
        self
    }

    /// Whether to compress the large arrays, with no loss. Weights in bfloat16 shrink by about a third.
    ///
    /// Only treepack reads such files, and the threads that write them take more of the processor.
    #[cfg(feature = "compression")]
    pub fn compress(mut self, compress: bool) -> Self {
        self.encoding = if compress { Encoding::Planes } else { Encoding::Raw };
        self
    }

    /// How the tree is written: the registry, the limits, and perhaps a format.
    ///
    /// With a format, such as [`Format::Json`] for jaxns, each step has its whole tree in one file of it, and shares
    /// nothing with other steps. A step is always synced, and cannot have gzip or zstd around it.
    pub fn save_options(mut self, options: SaveOptions) -> Self {
        self.save = options;
        self
    }

    /// How the tree is read: its device, the registry, a selection.
    pub fn load_options(mut self, options: LoadOptions) -> Self {
        self.load = options;
        self
    }

    /// Makes the manager one of a job's, each of which saves its own [`Shard`](super::Shard)s of every step.
    ///
    /// Every rank must save the same steps, and before its first save make the same restores. Rank 0 commits
    /// the steps, with its metrics, and alone changes the folder in any other way.
    pub fn rank(mut self, rank: Rank) -> Self {
        self.rank = Some(rank);
        self
    }

    /// How much later than the others a rank may start or end its part of a step. The default is ten minutes.
    pub fn rank_timeout(mut self, timeout: Duration) -> Self {
        self.rank_timeout = timeout;
        self
    }

    /// Whether to keep a second manager out. Without it, see to it yourself that there is only one.
    pub fn lock(mut self, lock: bool) -> Self {
        self.locks = lock;
        self
    }

    /// Gets each error that no `save` or `wait` has returned by the time that the manager is dropped.
    ///
    /// By default they are printed on standard error.
    pub fn on_uncollected_error(mut self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        self.report = Arc::new(report);
        self
    }

    /// Gets each problem that stops no save or restore: an old step that is damaged or cannot be removed, or a
    /// restored step that is not healthy. It may be called from the thread that saves.
    ///
    /// By default they are printed on standard error.
    pub fn on_warning(mut self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        self.warn = Arc::new(report);
        self
    }

    /// Keeps the folder in a [`Storage`] of your own, such as a model that injects faults.
    ///
    /// By default the path chooses the disk or a bucket. The trait is in the crate `treepack-store`.
    pub fn storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.storage = Some(storage);
        self
    }

    /// [`CheckpointManager::new`] with these options.
    pub fn manager(&self, folder: impl AsRef<Path>) -> Result<CheckpointManager> {
        CheckpointManager::start(self.clone(), self.reader(folder))
    }

    /// [`CheckpointReader::new`] with these options.
    pub fn reader(&self, folder: impl AsRef<Path>) -> CheckpointReader {
        let root = match &self.storage {
            Some(storage) => Ok(Location::new(storage.clone(), folder.as_ref())),
            None => Location::parse(folder).map_err(Arc::new),
        };
        CheckpointReader {
            store: root.map(|root| step_store::open(root.absolute())),
            options: self.load.clone(),
            job: None,
            damaged: Arc::default(),
            warn: self.warn.clone(),
        }
    }

    /// Fails if the options do not go together.
    pub(super) fn layout(&self) -> Result<Layout> {
        let refuse = |message| Err(Error::new(ErrorKind::Unsupported, message));
        self.save.check_metadata(self.save.format.unwrap_or(Format::Json))?;
        let is_for_jaxns = self.save.settings.dialect == Dialect::Jaxns;
        match (self.save.format.or(is_for_jaxns.then_some(Format::Json)), self.encoding) {
            _ if self.save.compression_for(None) != Compression::None => {
                refuse("a step cannot be compressed as a whole; use the manager's own option `compress`")
            }
            (Some(Format::Json), encoding) if self.rank.is_some() && !is_for_jaxns => {
                Ok(Layout::Arrays(encoding))
            }
            (Some(_), _) if self.rank.is_some() => {
                refuse("a sharded step has a layout of its own; leave out the format")
            }
            (Some(_), Encoding::Planes) => refuse("`compress` is for the default step; leave out the format"),
            (Some(format), Encoding::Raw) => Ok(Layout::OneFile(format)),
            (None, encoding) => Ok(Layout::Arrays(encoding)),
        }
    }
}

impl Default for CheckpointOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CheckpointOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("CheckpointOptions");
        options
            .field("retention", &self.retention)
            .field("saves_in_flight", &self.saves_in_flight)
            .finish_non_exhaustive()
    }
}
