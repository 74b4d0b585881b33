//! Choosing a good step while a writer may be adding and removing others. Nothing here changes the folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use treepack_codec::format::Document;
use treepack_core::parallel::lock;
use treepack_core::remote::Demand;
use treepack_core::text::Excerpt;
use treepack_step::ArrayFile;
use treepack_store::map_requests;

use super::contents::{Contents, Unread};
use super::damaged::SharedDamaged;
use super::files::{is_damage, open_checked};
use super::foreign::check_has_no_foreign;
use super::names::is_array_file;
use super::options::Report;
use super::reader::{Pick, Restored, Skipped};
use super::sharded::DamagedSteps;
use super::step::Step;
use super::step_store::{State, StepStore};
use crate::load::{Purpose, span};
use crate::{Error, LeftOut, LoadOptions, Result};

/// How often a search starts again because a writer has removed the step that it chose.
const MAX_TRIES: usize = 1000;

pub(super) struct Search<'a> {
    pub store: &'a (dyn StepStore + 'static),
    pub options: &'a LoadOptions,
    pub damaged: &'a SharedDamaged,
    pub warn: &'a Report,
    pub job: Option<&'a InJob>,
}

/// What a manager in a job adds to a search.
#[derive(Clone, Default)]
pub(super) struct InJob {
    pub rank: usize,
    pub count: usize,
    /// If the ranks will agree on the result: the steps that they have found damaged so far.
    pub agreeing: Option<DamagedSteps>,
    /// The steps that this rank has asked to remove, which rank 0 may not have done yet.
    pub removed: BTreeSet<u64>,
}

/// Reads a step. The outer error may be damage to it; the inner one is the caller's, whatever its kind.
type Attempt<'a, T> = &'a mut dyn FnMut(&Step) -> Result<Result<T>>;

/// The folder changed during the search, which must start again.
struct Changed;

impl Search<'_> {
    pub fn all_steps(&self) -> Result<Vec<(u64, Result<Step>)>> {
        // What has been read is kept, so that a long list is not read again for each step that goes.
        let mut steps = BTreeMap::new();
        self.until_unchanged(|| {
            let (listed, mut has_missed) = (self.store.numbers()?, false);
            steps.retain(|number, _| listed.binary_search(number).is_ok());
            let unread: Vec<_> =
                listed.iter().copied().filter(|number| !steps.contains_key(number)).collect();
            let states = map_requests(self.store.root(), &unread, |&number| Ok(self.store.state(number)))?;
            for (number, state) in unread.into_iter().zip(states) {
                match state {
                    Ok(State::Whole(step)) => _ = steps.insert(number, Ok(step)),
                    Ok(State::Damaged(cause)) | Err(cause) => _ = steps.insert(number, Err(cause)),
                    Ok(State::Absent) => has_missed = true,
                }
            }
            Ok(if has_missed && self.store.numbers()? != listed { Err(Changed) } else { Ok(()) })
        })?;
        Ok(steps.into_iter().collect())
    }

    /// Like [`all_steps`](Self::all_steps), and fails if a manifest cannot be read for any reason but damage.
    pub fn readable_steps(&self) -> Result<Vec<(u64, Result<Step>)>> {
        let check = |(number, step)| match step {
            Err(error) if !is_damage(&error) => Err(error),
            step => Ok((number, step)),
        };
        self.all_steps()?.into_iter().map(check).collect()
    }

    pub fn verify(&self, step: u64) -> Result<bool> {
        self.until_unchanged(|| {
            match self.try_step(step, &mut |step| check_files(step, self.options, (0, 1)).map(Ok))? {
                Tried::Good(..) => Ok(Ok(true)),
                Tried::Damaged(cause) => Err(cause),
                Tried::Absent => Ok(Ok(false)),
                Tried::Changed => Ok(Err(Changed)),
            }
        })
    }

    /// `finish` is called again if the arrays that it has read, or the others, turn out to be damaged.
    pub fn read<T>(
        &self,
        pick: &Pick,
        purpose: Purpose,
        mut finish: impl FnMut(Document, &Step) -> Result<T>,
    ) -> Result<Option<Restored<T>>> {
        let (warn, root) = (self.warn.clone(), self.store.root().path().to_owned());
        let mut options = self.options.or_on_left_out(move |what| {
            if let LeftOut::OtherRanks(_) = what {
                warn(Error::invalid(what).in_file(Some(&root)));
            }
            Ok(())
        });
        options.ranks.job = self.job.map(|job| (job.rank, job.count));
        let mut attempt = |step: &Step| self.attempt(step, &options, purpose, &mut finish);
        let found = self.until_unchanged(|| self.find(pick, &mut attempt))?;
        for Skipped { step, cause, .. } in found.iter().flat_map(|found| &found.skipped) {
            tracing::warn!(step, cause = %format_args!("{cause:#}"), "skipped a damaged step");
        }
        if let Some((step, nans)) = found.as_ref().and_then(|found| Some((&found.step, found.step.nans()?))) {
            (self.warn)(self.error(Error::invalid(format_args!(
                "step {} is not healthy: it has {nans}; to go back to step {}, restore with `Pick::Healthy`, or \
                 `healthy=True` in Python",
                step.number(),
                nans.last_healthy_step
            ))));
        }
        Ok(found)
    }

    /// The outer error may be damage, after which another step is tried.
    fn attempt<T>(
        &self,
        step: &Step,
        options: &LoadOptions,
        purpose: Purpose,
        finish: &mut impl FnMut(Document, &Step) -> Result<T>,
    ) -> Result<Result<T>> {
        Demand::forget_uploads();
        let agreeing = self.job.filter(|job| job.agreeing.is_some());
        if let Some(cause) = agreeing.and_then(|job| job.agreeing.as_ref()?.get(&step.number())) {
            return Err(Error::malformed(cause));
        }
        let contents = Contents::of(step, options)?;
        let span = span(purpose, Some(&step.path().join(&step.manifest.main.name))).entered();
        let (document, unread) = match contents.parse(options, purpose, &span) {
            Ok(parsed) => parsed,
            Err(error) if error.file().is_some_and(is_array_path) => return Err(error),
            Err(error) => return Ok(Err(error)),
        };
        match (&unread, agreeing) {
            (Unread::Arrays(arrays), _) => arrays.open()?,
            // What it reads later could not change the choice, so the ranks check it all now, between them.
            (_, Some(job)) if purpose == Purpose::Open => check_files(step, options, (job.rank, job.count))?,
            _ => {}
        }
        let result = finish(document, step);
        let (checked, is_partial) = match unread {
            Unread::Arrays(arrays) if result.is_ok() || arrays.has_met_damage() => {
                (arrays.check_unread(), false)
            }
            Unread::Pieces(reads) => (reads.check(), reads.is_partial()),
            Unread::Version2 if agreeing.is_some() && result.as_ref().is_err_and(is_damage) => {
                (check_files(step, options, (0, 1)), true)
            }
            Unread::Arrays(_) | Unread::Version2 => (Ok(()), false),
        };
        match checked {
            // Other processes that read other pieces would go on with this step, and this one with an older.
            Err(damage) if is_partial && agreeing.is_none() && self.is_unchanged(step)? => {
                Ok(result.and(Err(damage)))
            }
            checked => checked.map(|()| result),
        }
    }

    fn is_unchanged(&self, step: &Step) -> Result<bool> {
        self.store.root().refresh();
        Ok(
            matches!(self.store.state(step.number())?, State::Whole(now) if now.manifest.main == step.manifest.main),
        )
    }

    fn until_unchanged<T>(&self, mut search: impl FnMut() -> Result<Result<T, Changed>>) -> Result<T> {
        let found = (0..MAX_TRIES).find_map(|_| search().map(Result::ok).transpose());
        found.unwrap_or_else(|| {
            Err(self.error(Error::invalid("steps are removed faster than they can be opened")))
        })
    }

    fn error(&self, error: Error) -> Error {
        error.in_file(Some(self.store.root().path()))
    }

    fn find<T>(&self, pick: &Pick, attempt: Attempt<'_, T>) -> Result<Result<Option<Restored<T>>, Changed>> {
        let (listed, mut skipped, mut known) = (self.store.numbers()?, Vec::new(), Vec::new());
        let skip =
            |step, cause| Skipped { step, cause, path: self.store.step_folder(step).path().to_owned() };
        let candidates = match pick {
            Pick::Latest | Pick::Healthy => listed.iter().rev().copied().collect(),
            Pick::Step(number) => vec![*number],
            Pick::Best(best) => {
                // One whose metrics cannot be read might have been the best.
                let steps = self.readable_steps()?.into_iter().filter_map(|(number, step)| {
                    step.map_err(|cause| skipped.push(skip(number, cause))).ok()
                });
                let steps: Vec<_> = steps.collect();
                known.extend(steps.iter().map(Step::number));
                best.rank(steps.iter())
            }
        };
        for number in candidates {
            if *pick == Pick::Healthy
                && matches!(self.store.state(number)?, State::Whole(step) if !step.is_healthy())
            {
                known.push(number);
                continue;
            }
            match self.try_step(number, attempt)? {
                Tried::Good(step, tree) => return Ok(Ok(Some(Restored { tree, step, skipped }))),
                Tried::Damaged(cause) if matches!(pick, Pick::Step(_)) => return Err(cause),
                Tried::Damaged(cause) => skipped.push(skip(number, cause)),
                // A step is removed only after a later one has come.
                Tried::Absent if self.store.numbers()? == listed => {}
                Tried::Absent | Tried::Changed => return Ok(Err(Changed)),
            }
        }
        let has_steps = !known.is_empty();
        known.extend(skipped.iter().map(|skipped| skipped.step));
        if self.has_new_step(pick, &listed, &known)? || self.store.numbers()? != listed {
            return Ok(Err(Changed));
        }
        self.none_found(pick, skipped, has_steps).map(Ok)
    }

    /// Whether a listed step has been committed since it was tried. The list does not show that, because a
    /// folder can have the name first. The oldest is checked first, since a step goes only after a later one comes.
    fn has_new_step(&self, pick: &Pick, listed: &[u64], known: &[u64]) -> Result<bool> {
        if matches!(pick, Pick::Step(_)) {
            return Ok(false);
        }
        for &number in listed.iter().filter(|number| !known.contains(number)) {
            if !matches!(self.store.state(number)?, State::Absent) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn none_found<T>(&self, pick: &Pick, skipped: Vec<Skipped>, has_steps: bool) -> Result<Option<T>> {
        // DCP's folders may be named as steps are, and then look damaged.
        if !has_steps && !matches!(pick, Pick::Step(_)) {
            check_has_no_foreign(self.store.root()).map_err(|error| self.error(error))?;
        }
        let damaged: Vec<_> = skipped.iter().map(|skipped| skipped.step).collect();
        let problem = match (pick, skipped.into_iter().next(), self.store.set_aside_folders()?.first()) {
            (Pick::Step(number), ..) => Error::mismatch(format_args!("there is no step {number}")),
            (_, Some(first), _) => {
                first.cause.about(format_args!("no good step is left, since {damaged:?} are damaged"))
            }
            (Pick::Best(best), ..) if has_steps => {
                Error::mismatch(format_args!("no step has a value for the metric {}", Excerpt(&best.metric)))
            }
            (Pick::Healthy, ..) if has_steps => Error::mismatch("no healthy step is left"),
            (.., Some(path)) => {
                Error::malformed("no good step is left; to start afresh, remove those that were set aside")
                    .in_file(Some(path))
            }
            _ => return Ok(None),
        };
        Err(self.error(problem))
    }

    fn try_step<T>(&self, number: u64, attempt: Attempt<'_, T>) -> Result<Tried<T>> {
        let step = match self.store.state(number)? {
            _ if self.job.is_some_and(|job| job.removed.contains(&number)) => return Ok(Tried::Absent),
            State::Whole(step) => step,
            State::Damaged(cause) => return Ok(Tried::Damaged(cause)),
            State::Absent => return Ok(Tried::Absent),
        };
        match attempt(&step) {
            Ok(result) => Ok(Tried::Good(step, result?)),
            // The error means nothing if the step has been removed or replaced meanwhile.
            Err(_) if !self.is_unchanged(&step)? => Ok(Tried::Changed),
            Err(error) if is_damage(&error) => {
                lock(self.damaged).insert(&step, &error);
                Ok(Tried::Damaged(error))
            }
            Err(error) => Err(error),
        }
    }
}

/// Checks every byte of one share of a step's files, of `count` shares.
pub(super) fn check_files(step: &Step, options: &LoadOptions, (share, count): (usize, usize)) -> Result<()> {
    for shard in step.manifest.shards.iter().skip(share).step_by(count) {
        open_checked(&step.folder, shard, options, false)?;
    }
    Contents::of(step, options)?;
    step.manifest.array_files().iter().skip(share).step_by(count).try_for_each(|file| {
        let checks = !options.settings.skip_checksums;
        ArrayFile::open(&step.folder.join(&file.name), Some(file.summary()), checks)?.verify()
    })
}

fn is_array_path(file: &Path) -> bool {
    file.file_name().and_then(|name| name.to_str()).is_some_and(is_array_file)
}

enum Tried<T> {
    Good(Step, T),
    Damaged(Error),
    Absent,
    Changed,
}
