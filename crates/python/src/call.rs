//! Calling the library with the GIL released, and raising its errors.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use treepack::Error;
use treepack_core::parallel::with_interrupt;

/// Taking the GIL can cost 5 ms while other Python threads run.
pub const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What Python raised in the middle of the work, from a signal handler or a file object.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs `work` with the GIL released. An exception from a signal handler, as for Ctrl-C, stops it.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> treepack::Result<T> + Send) -> PyResult<T> {
    LAST_CHECK.set(Some(Instant::now()));
    let result = py.detach(|| with_interrupt(check_signals, work));
    RAISED.take().map_or_else(|| result.or_raise(py), Err)
}

/// Like [`released`], on a thread of its own. No signal handler runs meanwhile, even if `work` calls Python.
pub fn uninterrupted<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> treepack::Result<T> + Send,
) -> PyResult<T> {
    let (result, raised) = py.detach(|| {
        thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, || (work(), RAISED.take())) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(cause) => (Err(Error::io("cannot start a thread", cause)), None),
        })
    });
    raised.map_or_else(|| result.or_raise(py), Err)
}

fn check_signals() -> treepack::Result<()> {
    if LAST_CHECK.get().is_some_and(|last| last.elapsed() < SIGNAL_INTERVAL) {
        return Ok(());
    }
    let checked = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
    LAST_CHECK.set(Some(Instant::now()));
    checked.map_err(|raised| Error::io("interrupted", keep(raised)))
}

/// Keeps an exception for [`released`] to raise, and gives the error that stops the work.
pub fn keep(raised: PyErr) -> std::io::Error {
    RAISED.set(RAISED.take().or(Some(raised)));
    std::io::Error::other("Python raised an exception")
}

pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for treepack::Result<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error).map_or_else(|failure| failure, PyErr::from_value))
    }
}

/// The exception object for an error.
pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let details = PyDict::new(py);
    details.set_item("kind", format!("{:?}", error.kind()).to_lowercase())?;
    details.set_item("file", error.file().map(std::path::Path::as_os_str))?;
    details.set_item("path", error.path())?;
    details.set_item("line", error.line())?;
    details.set_item("column", error.column())?;
    let describe = |each: &treepack::Difference| (each.path().to_owned(), each.description().to_owned());
    details.set_item("mismatches", Vec::from_iter(error.mismatches().iter().map(describe)))?;
    let (errors, text) = (py.import("treepack._errors")?, format!("{error:#}"));
    match error.io_error() {
        Some(cause) => {
            let arguments =
                (text, cause.raw_os_error(), format!("{:?}", cause.kind()), details.get_item("file")?);
            errors.call_method1("os_error", arguments)
        }
        None => errors.call_method("Error", (text,), Some(&details)),
    }
}
