//! A folder of checkpoints.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use treepack::checkpoint::{
    Best, CheckpointManager, CheckpointOptions, CheckpointReader, Due, Pick, Rank, Restored, Step,
};

use treepack::{ErrorKind, Value};

use crate::call::{OrRaise, SIGNAL_INTERVAL, exception, released, uninterrupted};
use crate::files::{Loader, Saver};
use crate::process::Exclusive;
use crate::tree::{from_value, to_value};

type Metrics = BTreeMap<String, f64>;
/// A step's number and metrics, and whether it is healthy.
type Described = (u64, Metrics, bool);
/// With its tree, and the number, the cause and the folder of each step that was skipped.
type Found<'py> = (Described, Py<PyAny>, Vec<(u64, Bound<'py, PyAny>, std::ffi::OsString)>);

/// A number, or a metric and whether its highest value is the best, or whether the newest must be healthy.
#[derive(FromPyObject)]
enum Choice {
    Newest(bool),
    Step(u64),
    Best(String, bool),
}

fn best(metric: String, is_highest: bool) -> Best {
    if is_highest { Best::highest(metric) } else { Best::lowest(metric) }
}

fn pick(choice: Choice) -> Pick {
    match choice {
        Choice::Newest(false) => Pick::Latest,
        Choice::Newest(true) => Pick::Healthy,
        Choice::Step(number) => number.into(),
        Choice::Best(metric, is_highest) => best(metric, is_highest).into(),
    }
}

fn describe(step: &Step) -> Described {
    (step.number(), step.metrics().clone(), step.is_healthy())
}

type Decode<'a> = &'a mut (dyn FnMut(Value, &Step) -> treepack::Result<Py<PyAny>> + Send);

/// Runs `restore` with a function that calls `decode(opened, path)`. If that raises, and the step is not damaged,
/// the exception is the result.
fn restoring<'py>(
    decode: &Bound<'py, PyAny>,
    restore: impl FnOnce(Decode<'_>) -> treepack::Result<Option<Restored<Py<PyAny>>>> + Send,
) -> PyResult<Option<Found<'py>>> {
    const RAISED: &str = "Python raised an exception";
    let (py, decode, mut raised) = (decode.py(), decode.as_unbound(), None);
    let mut call = |tree: Value, step: &Step| {
        Python::attach(|py| {
            // Its traceback holds all that the last try has read.
            raised = None;
            let opened = from_value(py, tree, Some(step.path()));
            let decoded = opened.and_then(|opened| decode.call1(py, (opened, step.path().as_os_str())));
            decoded.map_err(|exception| {
                let kind = exception.value(py).getattr("kind").and_then(|kind| kind.extract::<String>());
                let is_damage =
                    kind.is_ok_and(|kind| ["checksum", "truncated", "malformed"].contains(&&*kind));
                // The text is for the other ranks of a job.
                let message = format!("{RAISED}: {exception}");
                raised = Some(exception);
                treepack::Error::new(
                    if is_damage { ErrorKind::Checksum } else { ErrorKind::Invalid },
                    message,
                )
            })
        })
    };
    let restored = match (released(py, || Ok(restore(&mut call)))?, raised) {
        (Err(error), Some(exception))
            if error.message().starts_with(RAISED) || !exception.is_instance_of::<PyException>(py) =>
        {
            return Err(exception);
        }
        (restored, _) => restored.or_raise(py)?,
    };
    let Some(Restored { tree, step, skipped, .. }) = restored else { return Ok(None) };
    let skipped = skipped
        .into_iter()
        .map(|skipped| Ok((skipped.step, exception(py, &skipped.cause)?, skipped.path.into())));
    Ok(Some((describe(&step), tree, skipped.collect::<PyResult<_>>()?)))
}

/// The thread that saves never takes the GIL, so its warnings wait here for the next call.
struct Warnings(Mutex<mpsc::Receiver<String>>);

impl Warnings {
    fn of(options: CheckpointOptions) -> (CheckpointOptions, Self) {
        let (sender, warnings) = mpsc::channel();
        (
            options.on_warning(move |problem| drop(sender.send(format!("{problem:#}")))),
            Self(Mutex::new(warnings)),
        )
    }

    fn show(&self, py: Python<'_>) -> PyResult<()> {
        let messages = Vec::from_iter(treepack_core::parallel::lock(&self.0).try_iter());
        messages
            .into_iter()
            .try_for_each(|message| py.import("treepack._errors")?.call_method1("warn", (message,)).map(drop))
    }
}

#[pyclass(frozen, module = "treepack._engine")]
pub struct Reader(PathBuf);

#[pymethods]
impl Reader {
    #[new]
    fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn steps(&self, py: Python<'_>) -> PyResult<Vec<Described>> {
        Ok(released(py, || CheckpointReader::new(&self.0).steps())?.iter().map(describe).collect())
    }

    fn restore<'py>(
        &self,
        choice: Choice,
        loader: &Loader,
        decode: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Found<'py>>> {
        let (options, warnings) = Warnings::of(CheckpointOptions::new());
        let found = restoring(decode, |read| {
            options.reader(&self.0).restore_with(pick(choice), loader.0.clone(), read)
        })?;
        warnings.show(decode.py()).map(|()| found)
    }
}

/// For a signal handler, which may run while the manager is busy.
#[pyclass(frozen, module = "treepack._engine")]
pub struct Flag(Arc<AtomicBool>);

#[pymethods]
impl Flag {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    fn set(&self, value: bool) {
        self.0.store(value, SeqCst);
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Rules {
    keep_last: Option<usize>,
    keep_every: Option<u64>,
    keep_best: Vec<(String, bool, usize)>,
    every_steps: Option<u64>,
    every_seconds: Option<f64>,
    on_signal: Option<Py<Flag>>,
    saves_in_flight: usize,
    compress: bool,
    lock: bool,
    rank: Option<(usize, usize, String)>,
    rank_timeout: f64,
}

#[pyclass(frozen, module = "treepack._engine")]
pub struct Manager {
    warnings: Warnings,
    manager: Exclusive<CheckpointManager>,
    saves_in_flight: usize,
}

#[pymethods]
impl Manager {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf, saver: &Saver, rules: Rules) -> PyResult<Self> {
        let Rules {
            keep_last,
            keep_every,
            keep_best,
            saves_in_flight,
            compress,
            lock,
            rank,
            rank_timeout,
            ..
        } = rules;
        let mut options = CheckpointOptions::new()
            .save_options(saver.0.clone())
            .saves_in_flight(saves_in_flight)
            .compress(compress)
            .lock(lock)
            .rank_timeout(Duration::try_from_secs_f64(rank_timeout).unwrap_or(Duration::MAX));
        if let Some((index, count, attempt)) = rank {
            options = options.rank(Rank::new(index, count, attempt));
        }
        options = keep_last.into_iter().fold(options, CheckpointOptions::keep_last);
        options = keep_every.into_iter().fold(options, CheckpointOptions::keep_every);
        options = rules.every_steps.into_iter().fold(options, CheckpointOptions::every_steps);
        options = rules.every_seconds.into_iter().fold(options, CheckpointOptions::every_seconds);
        options = rules
            .on_signal
            .iter()
            .map(|flag| flag.get().0.clone())
            .fold(options, CheckpointOptions::on_signal);
        for (metric, is_highest, count) in keep_best {
            options = options.keep_best(count, best(metric, is_highest));
        }
        let (options, warnings) = Warnings::of(options);
        let manager = Exclusive::new("manager", released(py, || options.manager(folder))?);
        warnings.show(py).map(|()| Self { manager, saves_in_flight, warnings })
    }

    /// `encode` gives the tree and the metrics. It is called here, so that its failure counts as a try too.
    fn save(&self, step: u64, encode: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = encode.py();
        let prepare = || {
            let (tree, metrics): (Bound<'_, PyAny>, Metrics) = encode.call0()?.extract()?;
            let value = to_value(&tree)?;
            self.saves_in_flight.checked_sub(1).map_or(Ok(()), |others| self.settle(py, others))?;
            Ok((value, metrics))
        };
        let (value, metrics) = prepare().inspect_err(|cause| self.abandon_save(py, step, cause))?;
        let save = || self.manager.with(|manager| manager.save_with_metrics(step, &value, metrics));
        // No signal handler runs during the snapshot, so one that saves finds the manager free.
        if self.saves_in_flight > 0 { uninterrupted(py, save) } else { released(py, save) }?;
        self.warnings.show(py)
    }

    /// Whether a save is due, and whether the run is then to stop.
    fn due(&self, py: Python<'_>, step: u64) -> PyResult<(bool, bool)> {
        let due = released(py, || self.manager.with(|manager| manager.due(step)))?;
        self.warnings.show(py).map(|()| (due != Due::No, due == Due::Stop))
    }

    fn last_saved(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        released(py, || self.manager.with(|manager| Ok(manager.last_saved())))
    }

    fn prepare(&self, tree: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = to_value(tree)?;
        released(tree.py(), || self.manager.with(|manager| manager.prepare(&value)))
    }

    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, CheckpointManager::wait)
    }

    fn last_durable(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        released(py, || self.manager.with(|manager| Ok(manager.last_durable())))
    }

    fn remove(&self, py: Python<'_>, step: u64) -> PyResult<()> {
        self.run(py, |manager| manager.remove(step))
    }

    fn restore<'py>(
        &self,
        choice: Choice,
        loader: &Loader,
        decode: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Found<'py>>> {
        self.settle(decode.py(), 0)?;
        let found = restoring(decode, |read| {
            self.manager.with(|manager| manager.restore_with(pick(choice), loader.0.clone(), read))
        })?;
        self.warnings.show(decode.py()).map(|()| found)
    }

    /// Waits for the saves, whatever signals come, and frees the folder. It raises the first error that is left.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.manager.is_inherited() {
            return Ok(());
        }
        let settled = self.settle(py, 0);
        let close =
            |slot: &mut Option<CheckpointManager>| slot.take().map_or(Ok(()), |mut manager| manager.wait());
        released(py, || self.manager.with_slot(close)).and(settled)?;
        self.warnings.show(py)
    }
}

impl Manager {
    /// After Ctrl-C it does not wait to tell the other ranks.
    fn abandon_save(&self, py: Python<'_>, step: u64, cause: &PyErr) {
        let error = cause.is_instance_of::<PyException>(py).then(|| treepack::Error::invalid(cause));
        let _ = released(py, || self.manager.with(|manager| manager.abandon_save(step, error.as_ref())));
    }

    /// Waits until at most `most` saves are in flight. Signal handlers run meanwhile, and may use the manager.
    fn settle(&self, py: Python<'_>, most: usize) -> PyResult<()> {
        let collect = |slot: &mut Option<CheckpointManager>| {
            slot.as_mut().map_or(Ok(true), |manager| manager.wait_for_in_flight(most, SIGNAL_INTERVAL))
        };
        while !released(py, || self.manager.with_slot(collect))? {
            py.check_signals()?;
        }
        Ok(())
    }

    fn run<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut CheckpointManager) -> treepack::Result<R> + Send,
    ) -> PyResult<R> {
        self.settle(py, 0)?;
        let result = released(py, || self.manager.with(work))?;
        self.warnings.show(py).map(|()| result)
    }
}
