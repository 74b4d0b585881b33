//! The reader of a folder of checkpoints, and what it returns.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use treepack_store::Location;

use super::contents::step_in;
use super::damaged::SharedDamaged;
use super::options::{CheckpointOptions, Report};
use super::retention::Best;
use super::search::{InJob, Search, check_files};
use super::step::Step;
use super::step_store::StepStore;
use crate::load::Purpose;
use crate::{Error, LoadOptions, Result, Value};

/// Which step to restore. A number converts to one, and so does a [`Best`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pick {
    /// The good step with the highest number.
    Latest,
    /// The newest good step that is [healthy](Step::is_healthy), for a run that has diverged.
    Healthy,
    /// The best of the good steps.
    Best(Best),
    /// This step, and no other if it is damaged.
    Step(u64),
}

impl From<u64> for Pick {
    fn from(number: u64) -> Self {
        Self::Step(number)
    }
}

impl From<Best> for Pick {
    fn from(best: Best) -> Self {
        Self::Best(best)
    }
}

/// A tree, the step that it is from, and the steps that would have come first but are damaged.
#[derive(Debug)]
#[non_exhaustive]
pub struct Restored<T> {
    /// The saved tree.
    pub tree: T,
    /// Its number and metrics.
    pub step: Step,
    /// In the order in which they were tried.
    pub skipped: Vec<Skipped>,
}

/// A damaged step.
#[derive(Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// Its number.
    pub step: u64,
    /// What is wrong with it.
    pub cause: Error,
    /// Where its folder is now. A manager has set it aside; a reader has left it.
    pub path: PathBuf,
}

/// Checks every byte of the step in this folder, whatever the folder's name, and whichever ranks the bytes are for.
pub fn verify_step(folder: impl AsRef<Path>) -> Result<()> {
    check_files(&step_in(&Location::parse(folder)?)?, &LoadOptions::new(), (0, 1))
}

/// Reads a folder of checkpoints, also while its [manager](super::CheckpointManager) saves and removes steps.
///
/// It takes no lock and writes nothing.
///
/// [`restore`](Self::restore) says how a read can fail.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// # let mut manager = treepack::CheckpointManager::new(folder)?;
/// # manager.save_with_metrics(7, &0.5, [("loss", 0.1)])?;
/// # manager.wait()?;
/// use treepack::checkpoint::{Best, CheckpointReader};
///
/// let best = CheckpointReader::new(folder).restore::<f64>(Best::lowest("loss"))?;
/// assert_eq!(best.map(|best| best.step.number()), Some(7));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct CheckpointReader {
    /// Making a reader cannot fail, so a bad URL is the error of each call.
    pub(super) store: Result<Arc<dyn StepStore>, Arc<Error>>,
    pub(super) options: LoadOptions,
    pub(super) job: Option<InJob>,
    /// For a manager's retention.
    pub(super) damaged: SharedDamaged,
    pub(super) warn: Report,
}

impl CheckpointReader {
    /// With the default options. Nothing is read yet.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        CheckpointOptions::new().reader(folder)
    }

    /// The steps in order, without those whose manifests are damaged. It reads no tree.
    ///
    /// It fails if a manifest is out of reach, since that step may be a good one.
    pub fn steps(&self) -> Result<Vec<Step>> {
        Ok(self.search()?.readable_steps()?.into_iter().filter_map(|(_, step)| step.ok()).collect())
    }

    /// Every step's number in order, with the step or with why its manifest cannot be read. It reads no tree.
    pub fn all_steps(&self) -> Result<Vec<(u64, Result<Step>)>> {
        self.search()?.all_steps()
    }

    /// The `damaged-step-N` folders, to which a manager has moved damaged steps.
    pub fn set_aside_folders(&self) -> Result<Vec<PathBuf>> {
        self.store()?.set_aside_folders()
    }

    /// Checks every byte of a step. False if there is no such step, as when it has just been removed.
    pub fn verify(&self, step: u64) -> Result<bool> {
        self.search()?.verify(step)
    }

    /// Loads a step's tree, and checks each byte as it is read. With a selection, it reads and checks only that.
    ///
    /// A reader that takes only a part of a sharded step gets an error for a damaged piece, and no earlier step, since
    /// other readers might not meet it. The managers of a job agree on a step that is good for them all.
    ///
    /// `None` only if the folder has no step at all, which is a fresh start. It is an error if every step is
    /// damaged, if the folder has only another tool's checkpoints, if the tree does not fit `T`, or if a file cannot be read for any reason but damage.
    pub fn restore<T: DeserializeOwned>(&self, pick: impl Into<Pick>) -> Result<Option<Restored<T>>> {
        self.search()?.read(&pick.into(), Purpose::Load, |document, _| document.deserialize())
    }

    /// Like [`restore`](Self::restore) with these options, where `read` gets the tree with its arrays unread.
    ///
    /// If the step turns out to be damaged, `read` is called again with the next one, whatever it has returned. So it
    /// may fill buffers in place, with [`Value::restore_into`] or a [`PartialRestore`](super::PartialRestore), as
    /// long as each call fills the same ones. What it leaves unread of the selection is checked afterwards.
    pub fn restore_with<T>(
        &self,
        pick: impl Into<Pick>,
        options: LoadOptions,
        mut read: impl FnMut(Value, &Step) -> Result<T>,
    ) -> Result<Option<Restored<T>>> {
        let search = Search { options: &options, ..self.search()? };
        search.read(&pick.into(), Purpose::Restore, |document, step| read(document.into_tree(), step))
    }

    /// Checks the step, and gives its tree with the arrays left in their files. On a disk, they stay readable if the
    /// step is removed. To read them only once, use [`restore_with`](Self::restore_with).
    pub fn open(&self, pick: impl Into<Pick>) -> Result<Option<Restored<Value>>> {
        self.search()?.read(&pick.into(), Purpose::Open, |document, _| Ok(document.into_tree()))
    }

    pub(super) fn store(&self) -> Result<&Arc<dyn StepStore>> {
        self.store.as_ref().map_err(|error| Error::new(error.kind(), error.message()).in_file(error.file()))
    }

    fn search(&self) -> Result<Search<'_>> {
        Ok(Search {
            store: &**self.store()?,
            options: &self.options,
            damaged: &self.damaged,
            warn: &self.warn,
            job: self.job.as_ref(),
        })
    }
}

impl fmt::Debug for CheckpointReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CheckpointReader")
            .field("store", &self.store)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
