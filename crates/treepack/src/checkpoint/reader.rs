//! Finding a good step and reading it. Nothing here changes the folder.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use treepack_codec::internal::{Document, Excerpt};

use super::contents::Contents;
use super::folder::{Folder, State, is_damage};
use super::names::{set_aside_number, step_number};
use super::options::CheckpointOptions;
use super::retention::Best;
use super::step::Step;
use crate::load::{Purpose, span};
use crate::{Error, LoadOptions, Result, Value};

/// How often a reader starts again because a writer has removed the step that it chose.
const MOST_TRIES: usize = 1000;

/// Which step to restore. A number converts to one, and so does a [`Best`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pick {
    /// The good step with the highest number.
    Latest,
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

/// Reads a folder of checkpoints, also while its [manager](super::CheckpointManager) saves and removes steps.
///
/// It takes no lock and writes nothing.
#[derive(Clone, Debug)]
pub struct CheckpointReader {
    pub(super) folder: Folder,
    pub(super) options: LoadOptions,
}

type Found = Restored<Contents>;

/// The folder changed under the search, which must start again.
struct Changed;

impl CheckpointReader {
    /// With the default options. Nothing is read yet.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        CheckpointOptions::new().reader(folder)
    }

    /// The steps in order, without those whose manifests are damaged. It reads no tree.
    pub fn steps(&self) -> Result<Vec<Step>> {
        Ok(self.all_steps()?.into_iter().filter_map(|(_, step)| step.ok()).collect())
    }

    /// With what is wrong with those whose manifests are damaged.
    #[doc(hidden)]
    pub fn all_steps(&self) -> Result<Vec<(u64, Result<Step>)>> {
        // What has been read is kept, so that a long list is not read again for each step that goes.
        let steps = RefCell::new(BTreeMap::new());
        self.until_unchanged(|| {
            let (listed, mut steps, mut has_missed) = (self.numbers()?, steps.borrow_mut(), false);
            steps.retain(|number, _| listed.binary_search(number).is_ok());
            let unread: Vec<_> =
                listed.iter().copied().filter(|number| !steps.contains_key(number)).collect();
            let states = self.folder.each(&unread, |&number| self.folder.state(number))?;
            for (number, state) in unread.into_iter().zip(states) {
                match state {
                    State::Whole(step) => _ = steps.insert(number, Ok(step)),
                    State::Damaged(cause) => _ = steps.insert(number, Err(cause)),
                    State::Absent => has_missed = true,
                }
            }
            Ok(if has_missed && self.numbers()? != listed { Err(Changed) } else { Ok(()) })
        })?;
        Ok(steps.into_inner().into_iter().collect())
    }

    /// The folders of the steps that were set aside.
    #[doc(hidden)]
    pub fn set_aside(&self) -> Result<Vec<PathBuf>> {
        let names = self.folder.entries()?.into_iter().map(|entry| entry.name);
        let mut names: Vec<_> = names.filter(|name| set_aside_number(name).is_some()).collect();
        names.sort();
        Ok(names.iter().map(|name| self.folder.path.join(name)).collect())
    }

    /// Checks every byte of a step. False if there is no such step, as when it has just been removed.
    pub fn verify(&self, step: u64) -> Result<bool> {
        self.until_unchanged(|| match self.try_step(step, Depth::EveryByte)? {
            Tried::Good(..) => Ok(Ok(true)),
            Tried::Damaged(cause) => Err(cause),
            Tried::Absent => Ok(Ok(false)),
            Tried::Changed => Ok(Err(Changed)),
        })
    }

    /// Checks every byte of the step, and loads its tree.
    ///
    /// A sharded step is chosen by its index and its files' sizes, so that all ranks choose the same. Each
    /// piece is then checked as it is read.
    ///
    /// `None` only if the folder has no step at all, which is a fresh start. It is an error if every step is
    /// damaged, if the tree does not fit `T`, or if a file cannot be read for any reason but damage.
    pub fn restore<T: DeserializeOwned>(&self, pick: impl Into<Pick>) -> Result<Option<Restored<T>>> {
        self.read(&pick.into(), Purpose::Load, Document::deserialize)
    }

    /// Like [`restore`](Self::restore), but leaves the arrays in the file, for [`Value::restore_into`] or a
    /// [`PartialRestore`](super::PartialRestore). On a disk, they stay readable if the step is removed.
    pub fn open(&self, pick: impl Into<Pick>) -> Result<Option<Restored<Value>>> {
        self.read(&pick.into(), Purpose::Open, |document| Ok(document.into_tree()))
    }

    fn read<T>(
        &self,
        pick: &Pick,
        purpose: Purpose,
        finish: impl FnOnce(Document) -> Result<T>,
    ) -> Result<Option<Restored<T>>> {
        let Some(Restored { tree: contents, step, skipped }) = self.until_unchanged(|| self.find(pick))?
        else {
            return Ok(None);
        };
        let span = span(purpose, Some(&step.path.join(&step.manifest.main.name))).entered();
        skipped.iter().for_each(
            |Skipped { step, cause, .. }| tracing::warn!(step, cause = %format_args!("{cause:#}"), "skipped a damaged step"),
        );
        let tree = finish(contents.parse(&self.options, purpose, &span)?)?;
        Ok(Some(Restored { tree, step, skipped }))
    }

    fn until_unchanged<T>(&self, search: impl Fn() -> Result<Result<T, Changed>>) -> Result<T> {
        let found = (0..MOST_TRIES).find_map(|_| search().map(Result::ok).transpose());
        found.unwrap_or_else(|| {
            Err(self.error(Error::invalid("steps are removed faster than they can be opened")))
        })
    }

    fn error(&self, error: Error) -> Error {
        error.in_file(Some(&self.folder.path))
    }

    pub(super) fn numbers(&self) -> Result<Vec<u64>> {
        let mut numbers: Vec<_> =
            self.folder.entries()?.iter().filter_map(|entry| step_number(&entry.name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn find(&self, pick: &Pick) -> Result<Result<Option<Found>, Changed>> {
        let (listed, mut skipped, mut known) = (self.numbers()?, Vec::new(), Vec::new());
        let skip = |step, cause| Skipped { step, cause, path: self.folder.step_path(step) };
        let candidates = match pick {
            Pick::Latest => listed.iter().rev().copied().collect(),
            Pick::Step(number) => vec![*number],
            Pick::Best(best) => {
                // One whose metrics cannot be read might have been the best.
                let steps = self.all_steps()?.into_iter().filter_map(|(number, step)| {
                    step.map_err(|cause| skipped.push(skip(number, cause))).ok()
                });
                let steps: Vec<_> = steps.collect();
                known.extend(steps.iter().map(Step::number));
                best.rank(steps.iter())
            }
        };
        for number in candidates {
            match self.try_step(number, Depth::ForLoading)? {
                Tried::Good(step, tree) => return Ok(Ok(Some(Restored { tree, step, skipped }))),
                Tried::Damaged(cause) if matches!(pick, Pick::Step(_)) => return Err(cause),
                Tried::Damaged(cause) => skipped.push(skip(number, cause)),
                // A step is removed only after a later one has come.
                Tried::Absent if self.numbers()? == listed => {}
                Tried::Absent | Tried::Changed => return Ok(Err(Changed)),
            }
        }
        let has_steps = !known.is_empty();
        known.extend(skipped.iter().map(|skipped| skipped.step));
        if self.has_gained(pick, &listed, &known)? || self.numbers()? != listed {
            return Ok(Err(Changed));
        }
        self.none_found(pick, skipped, has_steps).map(Ok)
    }

    /// In a bucket a step has its name before it is whole, so the list does not show that one has come. Oldest
    /// first, since a step goes only after a later one has come.
    fn has_gained(&self, pick: &Pick, listed: &[u64], known: &[u64]) -> Result<bool> {
        if self.folder.storage.has_renames() || matches!(pick, Pick::Step(_)) {
            return Ok(false);
        }
        for &number in listed.iter().filter(|number| !known.contains(number)) {
            if !matches!(self.folder.state(number)?, State::Absent) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn none_found(&self, pick: &Pick, skipped: Vec<Skipped>, has_steps: bool) -> Result<Option<Found>> {
        let damaged: Vec<_> = skipped.iter().map(|skipped| skipped.step).collect();
        let problem = match (pick, skipped.into_iter().next(), self.set_aside()?.first()) {
            (Pick::Step(number), ..) => Error::mismatch(format_args!("there is no step {number}")),
            (_, Some(first), _) => {
                first.cause.about(format_args!("no good step is left, since {damaged:?} are damaged"))
            }
            (Pick::Best(best), ..) if has_steps => {
                Error::mismatch(format_args!("no step has a value for the metric {}", Excerpt(&best.metric)))
            }
            (.., Some(path)) => {
                Error::malformed("no good step is left; to start afresh, remove those that were set aside")
                    .in_file(Some(path))
            }
            _ => return Ok(None),
        };
        Err(self.error(problem))
    }

    fn try_step(&self, number: u64, depth: Depth) -> Result<Tried> {
        let step = match self.folder.state(number)? {
            State::Whole(step) => step,
            State::Damaged(cause) => return Ok(Tried::Damaged(cause)),
            State::Absent => return Ok(Tried::Absent),
        };
        let mut shards = step.manifest.shards.iter().filter(|_| depth == Depth::EveryByte);
        let checked = shards.try_for_each(|shard| {
            self.folder.open_checked(&step.path, shard, &self.options, false).map(drop)
        });
        match checked.and_then(|()| Contents::of(&self.folder, &step, &self.options)) {
            Ok(contents) => Ok(Tried::Good(step, contents)),
            Err(error) => match self.folder.state(number)? {
                State::Whole(now) if now.manifest.main == step.manifest.main => {
                    if is_damage(&error) {
                        Ok(Tried::Damaged(error))
                    } else {
                        Err(error)
                    }
                }
                _ => Ok(Tried::Changed),
            },
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    ForLoading,
    EveryByte,
}

enum Tried {
    Good(Step, Contents),
    Damaged(Error),
    Absent,
    Changed,
}
