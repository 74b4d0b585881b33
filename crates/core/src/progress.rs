//! Reporting progress to the caller.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::parallel::lock;

/// A callback that is told the bytes done and the total.
#[derive(Clone)]
pub struct ProgressFn(pub Arc<dyn Fn(u64, u64) + Send + Sync>);

impl fmt::Debug for ProgressFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ProgressFn")
    }
}

/// Adds up the work of several threads, and reports one call at a time, never going back.
pub struct Meter {
    report: ProgressFn,
    /// `None` until the total is known.
    done_and_total: Mutex<Option<(u64, u64)>>,
}

impl Meter {
    /// A meter that is silent until it is started.
    pub fn new(report: ProgressFn) -> Self {
        Self { report, done_and_total: Mutex::new(None) }
    }

    /// Reports the first figures.
    pub fn start(&self, done: u64, total: u64) {
        *lock(&self.done_and_total) = Some((done, total));
        self.advance(0);
    }

    /// Reports that this many more bytes are done.
    pub fn advance(&self, bytes: u64) {
        if let Some((done, total)) = &mut *lock(&self.done_and_total) {
            *done = done.saturating_add(bytes).min(*total);
            (self.report.0)(*done, *total);
        }
    }

    /// Reports that all is done.
    pub fn finish(&self) {
        self.advance(u64::MAX);
    }
}
