//! The one writer of a folder of checkpoints.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use treepack_codec::format::{SnapshotMemory, SnapshotPlan};
use treepack_core::parallel::lock;
use treepack_core::remote::Demand;
use treepack_core::text::Excerpt;

use super::background::{Background, Job, Work};
use super::claim::{Claim, another_writer};
use super::cleanup::Cleanup;
use super::files::is_damage;
use super::manifest::{Manifest, Metrics};
use super::names::{MANIFEST, is_data_file};
use super::options::CheckpointOptions;
use super::reader::{CheckpointReader, Pick, Restored};
use super::schedule::{Due, Schedule};
use super::search::InJob;
use super::sharded::{DamagedSteps, Group, Rank, Round};
use super::snapshots::Snapshots;
use super::step::Step;
use super::step_store::{Occasion, StepStore};
use super::writer::Writer;
use crate::{Error, LoadOptions, Result, Value};

const LOCK_FILE: &str = ".treepack-lock";

/// Saves a run's state as numbered steps in a folder, in the background, and finds the one to resume from.
///
/// Dropping it waits for the saves in flight. Call [`wait`](Self::wait) first, to get their errors.
///
/// A save that fails in the background removes no old step, and its error comes out of the next `save` or `wait`.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// use treepack::checkpoint::{CheckpointManager, Pick};
///
/// let mut manager = CheckpointManager::new(folder)?;
/// manager.save(100, &vec![0.5])?;
/// manager.wait()?;
/// let restored = manager.restore::<Vec<f64>>(Pick::Latest)?.ok_or("there is no step")?;
/// assert_eq!((restored.step.number(), restored.tree), (100, vec![0.5]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct CheckpointManager {
    options: CheckpointOptions,
    reader: CheckpointReader,
    /// Used directly only while no save is in flight. Each background save has a clone.
    writer: Writer,
    background: Background,
    group: Option<Group>,
    schedule: Schedule,
    snapshots: Snapshots,
    errors: VecDeque<Error>,
    /// No step in the folder or in flight has a higher number.
    highest: Option<u64>,
    /// Those that a rule ranks by, and that no step has had.
    unseen_metrics: Vec<String>,
    _lock: Option<Box<dyn Any + Send + Sync>>,
    /// A forked child has neither the lock nor the thread.
    process: u32,
}

impl CheckpointManager {
    /// With the default [options](CheckpointOptions).
    ///
    /// It makes the folder if need be, and removes what killed saves have left. It fails if another manager,
    /// in any process, has the folder.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        CheckpointOptions::new().manager(folder)
    }

    pub(super) fn start(options: CheckpointOptions, mut reader: CheckpointReader) -> Result<Self> {
        let layout = options.layout()?;
        let store = reader.store()?.clone();
        let (root, group) = (store.root(), Group::of(&options, &store)?);
        store.create()?;
        if root.list()?.iter().any(|entry| is_data_file(&entry.name))
            && Manifest::read(&root.join(MANIFEST)).is_ok()
        {
            return Err(
                Error::invalid("this is a step; give the folder that it is in").in_file(Some(root.path()))
            );
        }
        let is_owner = group.as_ref().is_none_or(Group::is_leader);
        let needs_lock = options.locks && is_owner;
        let _lock = if needs_lock { lock_folder(&*store)? } else { None };
        let lease = (needs_lock && _lock.is_none() && store.trusts_locks())
            .then(|| Claim::lease(&store))
            .transpose()?;
        let in_job = |rank: &Rank| InJob { rank: rank.index, count: rank.count, ..InJob::default() };
        reader.job = options.rank.as_ref().map(in_job);
        let (retention, damaged) = (options.retention.clone(), reader.damaged.clone());
        let cleanup = Arc::new(Cleanup::new(store.clone(), retention, damaged, options.warn.clone()));
        let steps = is_owner.then(|| cleanup.scan(Occasion::Start)).transpose()?.unwrap_or_default().whole;
        let mut unseen_metrics =
            Vec::from_iter(options.retention.best.iter().map(|(_, best)| best.metric.clone()));
        unseen_metrics.retain(|name| steps.iter().all(|step| !step.metrics().contains_key(name)));
        let highest = store.numbers()?.pop();
        let for_later = || Claim::for_later(&store, steps.last().map(Step::number));
        let claim = lease.or_else(|| (needs_lock && !store.trusts_locks()).then(for_later));
        let (sharing, last_durable) = Default::default();
        let mut writer =
            Writer { store, options: options.save.clone(), layout, claim, cleanup, sharing, last_durable };
        writer.options.settings.refuses_shards = group.is_none();
        let (background, schedule) =
            (Background::start()?, Schedule::new(options.schedule.clone(), group.as_ref())?);
        Ok(Self {
            options,
            reader,
            writer,
            background,
            group,
            schedule,
            snapshots: Snapshots::default(),
            errors: VecDeque::new(),
            highest,
            unseen_metrics,
            _lock,
            process: std::process::id(),
        })
    }

    /// Starts to get the memory for the first snapshot of a state like this one, in the background.
    ///
    /// Otherwise the first `save` pauses for that too, and pinning memory for a GPU takes longer than the copy. A
    /// restore to a GPU does this by itself. It reads no array, and does nothing after the first save.
    pub fn prepare<T: Serialize + ?Sized>(&mut self, state: &T) -> Result<()> {
        self.check_process()?;
        let plan =
            SnapshotPlan::of(state, &self.options.save.settings).map_err(|error| self.in_folder(error))?;
        self.prepare_memory(plan);
        Ok(())
    }

    /// Takes a snapshot of `state`, and returns. `state` may then be changed, on the host and on a GPU.
    ///
    /// `step` must be higher than that of every good step. An error may be that of an earlier save, which it
    /// then names; this save has been started even so.
    pub fn save<T: Serialize + ?Sized>(&mut self, step: u64, state: &T) -> Result<()> {
        self.save_with_metrics(step, state, [("", 0.0); 0])
    }

    /// Like [`save`](Self::save), with numbers such as `[("loss", 0.25)]` to choose the best steps by.
    pub fn save_with_metrics<T: Serialize + ?Sized>(
        &mut self,
        step: u64,
        state: &T,
        metrics: impl IntoIterator<Item = (impl Into<String>, impl Into<f64>)>,
    ) -> Result<()> {
        self.check_process()?;
        let values =
            BTreeMap::from_iter(metrics.into_iter().map(|(name, metric)| (name.into(), metric.into())));
        let ranked = self.options.retention.best.iter().map(|(_, best)| &best.metric);
        let metrics =
            Metrics { missing: ranked.filter(|name| !values.contains_key(*name)).cloned().collect(), values };
        if let Some(group) = &mut self.group {
            let round = group.next_round(step);
            return self.save_shard(round, state, metrics);
        }
        self.admit(step, &metrics)?;
        if self.options.saves_in_flight == 0 {
            self.highest = Some(step);
            return self.writer.save(step, state, false, metrics).map(|()| self.schedule.note(step));
        }
        let ((tree, memory), writer) = (self.snapshot(step, state)?, self.writer.clone());
        self.run(step, Box::new(move || writer.save(step, &tree, true, metrics)), memory)
    }

    /// Saves if that is [due](Self::due), and says whether it was. Call it after each step, in every rank.
    ///
    /// After a signal it also waits until the step is durable, and returns [`Due::Stop`].
    ///
    /// ```
    /// use std::sync::{Arc, atomic::AtomicBool};
    /// use treepack::checkpoint::{CheckpointOptions, Due};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// let stop = Arc::new(AtomicBool::new(false)); // for your signal handler to set
    /// let options = CheckpointOptions::new().every_steps(100).every_seconds(900.0).on_signal(stop);
    /// let mut manager = options.manager(&folder)?;
    /// for step in 1..=250 {
    ///     let state = vec![step as f32; 4];
    ///     if manager.maybe_save(step, &state)? == Due::Stop {
    ///         break;
    ///     }
    /// }
    /// manager.wait()?;
    /// assert_eq!(manager.last_durable(), Some(200));
    /// # Ok::<(), treepack::Error>(())
    /// ```
    pub fn maybe_save<T: Serialize + ?Sized>(&mut self, step: u64, state: &T) -> Result<Due> {
        self.maybe_save_with_metrics(step, state, || [("", 0.0); 0])
    }

    /// Like [`maybe_save`](Self::maybe_save). It calls `metrics` only if it saves, since they may be on a GPU.
    pub fn maybe_save_with_metrics<T, M, K, V>(
        &mut self,
        step: u64,
        state: &T,
        metrics: impl FnOnce() -> M,
    ) -> Result<Due>
    where
        T: Serialize + ?Sized,
        M: IntoIterator<Item = (K, V)>,
        K: Into<String>,
        V: Into<f64>,
    {
        let due = self.due(step)?;
        let is_needed = due != Due::No && self.last_saved() != Some(step);
        let saved = if is_needed { self.save_with_metrics(step, state, metrics()) } else { Ok(()) };
        if due == Due::Stop {
            // The error may be an earlier save's, and this one must still get to the disk.
            self.collect(0);
            return saved.and_then(|()| self.next_error()).map(|()| due);
        }
        saved.map(|()| due)
    }

    /// The question that [`maybe_save`](Self::maybe_save) asks, for a state that takes work to put together. A time or
    /// a signal is reported once, so act on the answer.
    ///
    /// With no rule, every step is due. The [last saved](Self::last_saved) step is due only for a stop, which then needs
    /// just a [`wait`](Self::wait). When nothing is due, it returns the error of any save that has failed meanwhile.
    pub fn due(&mut self, step: u64) -> Result<Due> {
        self.check_process()?;
        match self.schedule.ask(step).map_err(|error| self.in_folder(error))? {
            Due::No => {
                self.collect(usize::MAX);
                self.next_error().map(|()| Due::No)
            }
            due => Ok(due),
        }
    }

    /// The last step that this manager has started to save, or else the one that it resumed from. `None` once that
    /// save's error has been returned.
    pub fn last_saved(&self) -> Option<u64> {
        self.schedule.last_saved
    }

    /// Call this in place of a `save` when this rank could not make its state. With no [`Rank`], it
    /// does nothing.
    ///
    /// The ranks count their tries at each step, so one that skipped a `save` could never save that step with the
    /// others. With a `reason`, the others fail at once with that error, and this call may wait for rank 0 to start
    /// the step. With none, it returns at once and the others time out.
    pub fn abandon_save(&mut self, step: u64, reason: Option<&Error>) -> Result<()> {
        self.check_process()?;
        if let Some((round, reason)) = self.group.as_mut().map(|group| group.next_round(step)).zip(reason) {
            self.collect(0);
            round.abandon(reason);
        }
        Ok(())
    }

    /// Waits for every save so far. Each of them is then durable, or has an error.
    ///
    /// An error is returned once, by this or by a `save`. If several saves have failed, each call returns one.
    pub fn wait(&mut self) -> Result<()> {
        self.check_process()?;
        self.collect(0);
        self.next_error()
    }

    /// Waits until at most `max_in_flight` saves are in flight. False if it gave up because none ended for `timeout`.
    ///
    /// Use it to wait in short turns, and handle signals between them. The saves' errors stay for the next `save` or
    /// [`wait`](Self::wait).
    pub fn wait_for_in_flight(&mut self, max_in_flight: usize, timeout: Duration) -> Result<bool> {
        self.check_process()?;
        self.collect_within(max_in_flight, timeout);
        Ok(self.background.in_flight <= max_in_flight)
    }

    /// The last step that this manager has made durable. It does not wait.
    ///
    /// After an error, `wait` and then this tell which saves have succeeded.
    pub fn last_durable(&self) -> Option<u64> {
        *lock(&self.writer.last_durable)
    }

    /// As for a [reader](CheckpointReader::steps). It does not wait, so saves in flight are not among them.
    pub fn steps(&self) -> Result<Vec<Step>> {
        self.reader.steps()
    }

    /// As for a [reader](CheckpointReader::restore), after the saves in flight.
    ///
    /// When it succeeds, the damaged steps that it has skipped are set aside, so that their numbers are free.
    ///
    /// In a job, each rank gets its own values back if the step was saved by as many. Before the first save, a restore
    /// of anything but a given number waits for the same call in every rank, and all get the same step.
    pub fn restore<T: DeserializeOwned>(&mut self, pick: impl Into<Pick>) -> Result<Option<Restored<T>>> {
        self.read(pick.into(), |reader, pick| reader.restore(pick))
    }

    /// Like [`restore`](Self::restore), but [leaves the arrays in the file](CheckpointReader::open).
    pub fn open(&mut self, pick: impl Into<Pick>) -> Result<Option<Restored<Value>>> {
        self.read(pick.into(), |reader, pick| reader.open(pick))
    }

    /// Like [`restore`](Self::restore), [through a function of yours](CheckpointReader::restore_with).
    pub fn restore_with<T>(
        &mut self,
        pick: impl Into<Pick>,
        options: LoadOptions,
        mut read: impl FnMut(Value, &Step) -> Result<T>,
    ) -> Result<Option<Restored<T>>> {
        self.read(pick.into(), |reader, pick| reader.restore_with(pick, options.clone(), &mut read))
    }

    /// Removes a step for good, as when a run goes back to an earlier one. It refuses the last good step.
    ///
    /// In a job, call it in every rank. Rank 0 removes the step, and the others' restores pass over it at once.
    pub fn remove(&mut self, step: u64) -> Result<()> {
        self.check_process()?;
        self.collect(0);
        self.schedule.last_saved.take_if(|last| *last == step);
        if !self.is_owner() {
            self.reader.job.iter_mut().for_each(|job| _ = job.removed.insert(step));
            return Ok(());
        } else if self.writer.cleanup.scan(Occasion::Request)?.whole.iter().all(|own| own.number() != step) {
            let message =
                format!("there is no step {step} to remove, or it is a link or its manifest cannot be read");
            return Err(self.in_folder(Error::mismatch(message)));
        }
        for other in self.writer.store.numbers()?.into_iter().rev().filter(|&other| other != step) {
            if self.is_good(other)? == Some(true) {
                self.group.iter().try_for_each(|group| group.last_round(step).announce_removal())?;
                return self.writer.remove(step);
            }
        }
        Err(self.in_folder(Error::invalid(format_args!("no good step would be left without step {step}"))))
    }

    fn admit(&mut self, step: u64, metrics: &Metrics) -> Result<()> {
        if !self.is_owner() {
            return Ok(());
        }
        self.check_metrics(metrics)
            .and_then(|()| self.make_way_for(step))
            .map_err(|error| self.in_folder(error))
    }

    fn prepare_memory(&mut self, plan: SnapshotPlan) {
        if self.options.saves_in_flight > 0 || self.group.is_some() {
            self.snapshots.prepare(plan);
        }
    }

    fn snapshot<T: Serialize + ?Sized>(&mut self, step: u64, state: &T) -> Result<(Value, SnapshotMemory)> {
        self.collect(self.options.saves_in_flight.saturating_sub(1));
        let mut memory = self.snapshots.take();
        let taken = tracing::debug_span!("snapshot", step)
            .in_scope(|| memory.take(state, &self.options.save.settings));
        let tree =
            taken.map_err(|error| self.in_folder(error.about(format_args!("saving step {step} failed"))))?;
        Ok((tree, memory))
    }

    /// The other ranks are told of a failure, so that they need not wait for their timeout.
    fn save_shard<T: Serialize + ?Sized>(&mut self, round: Round, state: &T, metrics: Metrics) -> Result<()> {
        let (step, writer) = (round.step, self.writer.clone());
        self.reader.job.iter_mut().for_each(|job| _ = job.removed.remove(&step));
        match self.admit(step, &metrics).and_then(|()| self.snapshot(step, state)) {
            Ok((tree, memory)) => {
                self.run(step, Box::new(move || writer.save_shard(&round, tree, metrics)), memory)
            }
            Err(error) => {
                self.collect(0);
                round.abandon(&error);
                Err(error)
            }
        }
    }

    fn run(&mut self, step: u64, work: Work, memory: SnapshotMemory) -> Result<()> {
        self.highest = Some(step);
        if self.options.saves_in_flight == 0 {
            self.snapshots.put_back(memory);
            return work().map(|()| self.schedule.note(step));
        }
        self.background.send(Job { step, work, memory })?;
        self.schedule.note(step);
        self.next_error()
    }

    fn read<T>(
        &mut self,
        pick: Pick,
        mut read: impl FnMut(&CheckpointReader, Pick) -> Result<Option<Restored<T>>>,
    ) -> Result<Option<Restored<T>>> {
        self.check_process()?;
        self.collect(0);
        let resume =
            self.group.as_mut().filter(|_| !matches!(pick, Pick::Step(_))).and_then(Group::next_resume);
        let known_damaged = lock(&self.reader.damaged).count;
        let mut restore = |agreeing: Option<&DamagedSteps>| {
            let mut reader = self.reader.clone();
            reader.job.iter_mut().for_each(|job| job.agreeing = agreeing.cloned());
            read(&reader, pick.clone())
        };
        let (restored, uploaded) = Demand::of_uploads(|| match resume {
            Some(resume) => resume.run(|damaged| restore(Some(damaged)), |restored| self.set_aside(restored)),
            None => restore(None)?
                .map(|mut restored| self.set_aside(&mut restored).map(|()| restored))
                .transpose(),
        });
        if lock(&self.reader.damaged).count > known_damaged {
            self.writer.forget();
        }
        let restored = restored?;
        if let Some(step) = restored.as_ref().map(|restored| restored.step.number()) {
            // In a bucket it may be another manager's, from after this one started.
            self.highest = self.highest.max(Some(step));
            // A restore in the middle of a run may be one rank's alone, and the ranks must save the same steps.
            if self.schedule.last_saved.is_none() {
                self.schedule.note(step);
            }
        }
        self.prepare_memory(uploaded.into());
        Ok(restored)
    }

    fn set_aside<T>(&self, restored: &mut Restored<T>) -> Result<()> {
        self.writer.claim.iter().for_each(|claim| claim.note_step(restored.step.number()));
        for skipped in restored.skipped.iter_mut().filter(|_| self.is_owner()) {
            self.writer.forget();
            skipped.path = self.writer.store.set_aside(skipped.step)?;
        }
        Ok(())
    }

    fn next_error(&mut self) -> Result<()> {
        let Some(error) = self.errors.pop_front() else { return Ok(()) };
        if self.background.in_flight == 0 && self.last_durable() != self.schedule.last_saved {
            self.schedule.last_saved = None;
        }
        Err(error)
    }

    /// Takes in the saves that have ended, and waits until at most `max_in_flight` are left.
    fn collect(&mut self, max_in_flight: usize) {
        self.collect_within(max_in_flight, Duration::MAX);
    }

    fn collect_within(&mut self, max_in_flight: usize, timeout: Duration) {
        while let Some((result, memory)) = self.background.next_done(max_in_flight, timeout) {
            self.snapshots.put_back(memory);
            self.errors.extend(result.err());
        }
    }

    fn check_process(&self) -> Result<()> {
        if self.process == std::process::id() {
            return Ok(());
        }
        Err(self.in_folder(Error::invalid(
            "the manager belongs to the process that this one was forked from; make it after the fork, or read \
             with a `CheckpointReader`",
        )))
    }

    /// Giving other metrics and not the ranked one is most likely a misspelling, until some step has had that one.
    fn check_metrics(&mut self, metrics: &Metrics) -> Result<()> {
        let is_ranked =
            |name: &String| self.options.retention.best.iter().any(|(_, best)| best.metric == *name);
        let unseen = metrics.missing.iter().find(|name| self.unseen_metrics.contains(name));
        if let Some((unseen, other)) = unseen.zip(metrics.values.keys().find(|name| !is_ranked(name))) {
            return Err(Error::invalid(format_args!(
                "the best steps are kept by the metric {}, which this save lacks and no step has had; if {} is not \
                 a misspelling of it, give it as NaN for now",
                Excerpt(unseen),
                Excerpt(other)
            )));
        }
        self.unseen_metrics.retain(|name| !metrics.values.contains_key(name));
        Ok(())
    }

    /// A later step would be resumed from instead of this one, so there must be none, or only damaged ones.
    fn make_way_for(&mut self, step: u64) -> Result<()> {
        if self.highest < Some(step) {
            return Ok(());
        }
        self.collect(0);
        self.writer.hold_the_folder()?;
        let mut damaged = Vec::new();
        for later in self.writer.store.numbers()?.into_iter().rev().take_while(|&number| number >= step) {
            match self.is_good(later)? {
                Some(true) => {
                    let advice = "resume from it, `remove` it, or use another folder";
                    return Err(Error::invalid(format_args!(
                        "step {step} cannot be saved, since there is a step {later}; {advice}"
                    )));
                }
                Some(false) => damaged.push(later),
                None => {}
            }
        }
        for number in damaged {
            self.writer.forget();
            let path = self.writer.store.set_aside(number)?;
            tracing::warn!(step = number, path = %path.display(), "set a damaged step aside");
        }
        self.writer.cleanup.scan(Occasion::Request).map(drop)
    }

    /// `None` if there is no such step.
    fn is_good(&self, step: u64) -> Result<Option<bool>> {
        let checking = CheckpointReader { options: LoadOptions::new(), ..self.reader.clone() };
        match checking.verify(step) {
            Err(error) if is_damage(&error) => Ok(Some(false)),
            is_there => Ok(is_there?.then_some(true)),
        }
    }

    /// Whether this is rank 0 or the only process. Any other rank only adds its shards to the folder.
    fn is_owner(&self) -> bool {
        self.group.as_ref().is_none_or(Group::is_leader)
    }

    fn in_folder(&self, error: Error) -> Error {
        error.in_file(Some(self.writer.store.root().path()))
    }
}

/// `None` where there are no locks.
fn lock_folder(store: &dyn StepStore) -> Result<Option<Box<dyn Any + Send + Sync>>> {
    let root = store.root();
    let error = match root.storage().lock(root.join(LOCK_FILE).path()) {
        Ok(lock) => return Ok(Some(lock)),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
            another_writer("is writing to this folder")
        }
        // A mounted bucket may refuse to open the file a second time.
        Err(cause) if cause.kind() == io::ErrorKind::Unsupported || !store.trusts_locks() => return Ok(None),
        Err(cause) => Error::io("cannot lock the folder", cause),
    };
    Err(error.in_file(Some(root.path())))
}

impl Drop for CheckpointManager {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // Its thread is not there, and neither is the driver that has pinned its memory.
            return std::mem::forget(std::mem::take(&mut self.snapshots));
        }
        drop(self.snapshots.stop_preparing());
        self.collect(0);
        for error in self.errors.drain(..) {
            tracing::error!(error = %format_args!("{error:#}"), "nobody collected the error of a save");
            (self.options.report)(error);
        }
    }
}

impl fmt::Debug for CheckpointManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut manager = f.debug_struct("CheckpointManager");
        manager
            .field("folder", &self.writer.store.root().path())
            .field("in_flight", &self.background.in_flight)
            .finish_non_exhaustive()
    }
}
