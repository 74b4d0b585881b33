//! The status with which the program ends.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;

/// A forked child inherits the hook, but not the failure.
static FAILED_PROCESS: AtomicU32 = AtomicU32::new(0);

extern "C" fn exit_if_failed() {
    if FAILED_PROCESS.load(Relaxed) == std::process::id() {
        std::process::exit(1);
    }
}

/// Makes the program end with status 1, once Python has run every exit hook and flushed its files.
///
/// An exception in an exit hook or a finalizer is only printed. It gives `false` if Python has no room for the hook.
#[pyfunction]
pub fn fail_at_exit(_py: Python<'_>) -> bool {
    // SAFETY: the GIL is held, and the hook calls nothing of Python's, which has shut down by then.
    let is_hooked =
        FAILED_PROCESS.load(Relaxed) != 0 || unsafe { pyo3::ffi::Py_AtExit(Some(exit_if_failed)) } == 0;
    if is_hooked {
        FAILED_PROCESS.store(std::process::id(), Relaxed);
    }
    is_hooked
}
