//! Running requests on threads of our own, so that a caller may block wherever it is, in tokio or out of it.

use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;
use treepack_core::parallel::{check_interrupt, lock};

use super::failure::Failure;

const MAX_THREADS: usize = 8;
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(50);

/// A forked child has none of its parent's threads, and starts its own.
fn runtime() -> io::Result<Handle> {
    static RUNTIME: Mutex<Option<(u32, Handle)>> = Mutex::new(None);
    let mut current = lock(&RUNTIME);
    if let Some((_, handle)) = current.as_ref().filter(|(process, _)| *process == std::process::id()) {
        return Ok(handle.clone());
    }
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("treepack-store")
        .enable_all()
        .build()?;
    Ok(current.insert((std::process::id(), Box::leak(Box::new(runtime)).handle().clone())).1.clone())
}

/// A request under way. Dropping it gives it up.
pub(super) struct Task<T> {
    outcome: Receiver<Result<T, Failure>>,
    abort: AbortHandle,
    process: u32,
}

impl<T: Send + 'static> Task<T> {
    pub fn start(work: impl Future<Output = Result<T, Failure>> + Send + 'static) -> io::Result<Self> {
        let (report, outcome) = channel();
        let task = runtime()?.spawn(async move { drop(report.send(work.await)) });
        Ok(Self { outcome, abort: task.abort_handle(), process: std::process::id() })
    }

    pub fn wait(&self) -> Result<T, Failure> {
        let fail = |message: &str| Failure::new(ErrorKind::Other, message);
        if self.process != std::process::id() {
            return Err(fail("the request belongs to the process that this one was forked from"));
        }
        loop {
            match self.outcome.recv_timeout(INTERRUPT_INTERVAL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => check_interrupt().map_err(|_| fail("interrupted"))?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(fail("the store's client failed; check its settings"));
                }
            }
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.abort.abort();
        }
    }
}

pub(super) fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> io::Result<T> {
    Ok(Task::start(work)?.wait()?)
}
