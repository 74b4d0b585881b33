//! What has threads of its own, which a forked child does not inherit.

use std::sync::Mutex;
use std::thread::{self, ThreadId};

use treepack::{Error, Result};
use treepack_core::parallel::lock;

/// Used by one thread at a time, in the process that made it.
pub struct Exclusive<T> {
    name: &'static str,
    process: u32,
    user: Mutex<Option<ThreadId>>,
    /// `None` once it is closed.
    inner: Mutex<Option<T>>,
}

impl<T> Exclusive<T> {
    pub fn new(name: &'static str, inner: T) -> Self {
        Self { name, process: std::process::id(), user: Mutex::default(), inner: Mutex::new(Some(inner)) }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// It waits for other threads, so the GIL must be released.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        self.with_slot(|slot| work(slot.as_mut().ok_or_else(|| self.refusal("is closed"))?))
    }

    pub fn with_slot<R>(&self, work: impl FnOnce(&mut Option<T>) -> Result<R>) -> Result<R> {
        let this_thread = Some(thread::current().id());
        if self.is_inherited() {
            return Err(self.refusal("belongs to the process that this one was forked from"));
        } else if *lock(&self.user) == this_thread {
            return Err(self.refusal("is in the middle of a call, which this signal handler has interrupted"));
        }
        let mut inner = lock(&self.inner);
        *lock(&self.user) = this_thread;
        let result = work(&mut inner);
        *lock(&self.user) = None;
        result
    }

    fn refusal(&self, problem: &str) -> Error {
        Error::invalid(format_args!("the {} {problem}", self.name))
    }
}

impl<T> Drop for Exclusive<T> {
    fn drop(&mut self) {
        // In a child, the destructor would wait for threads that are not there, and free the parent's lock.
        if self.is_inherited() {
            std::mem::forget(std::mem::take(&mut self.inner));
        }
    }
}
