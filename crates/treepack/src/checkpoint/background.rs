//! The thread that writes snapshots, one after another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use treepack_codec::format::SnapshotMemory;
use treepack_core::parallel::{lock, work_alone};

use crate::{Error, Result};

/// It must drop its snapshot before it returns, so that the memory can be used again.
pub(super) type Work = Box<dyn FnOnce() -> Result<()> + Send>;

pub(super) struct Job {
    pub step: u64,
    pub work: Work,
    pub memory: SnapshotMemory,
}

/// How a job ended, and its memory for the next.
pub(super) type Done = (Result<()>, SnapshotMemory);

/// Dropping it ends the thread, once that has done its jobs.
pub(super) struct Background {
    jobs: Sender<Job>,
    /// Locked only so that a manager can be shared.
    done: Mutex<Receiver<Done>>,
    pub in_flight: usize,
}

impl Background {
    pub fn start() -> Result<Self> {
        let ((jobs, queue), (report, done)) = (channel::<Job>(), channel());
        let work = move || {
            // The other cores are the training's, and rayon's threads may all be waiting for this one.
            work_alone();
            for Job { step, work, memory } in queue {
                let saved = catch_unwind(AssertUnwindSafe(work));
                let panicked =
                    |_| Err(Error::invalid(format_args!("saving step {step} failed with a panic")));
                if report.send((saved.unwrap_or_else(panicked), memory)).is_err() {
                    break;
                }
            }
        };
        let spawned = thread::Builder::new().name("treepack-checkpoint".into()).spawn(work);
        spawned.map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { jobs, done: Mutex::new(done), in_flight: 0 })
    }

    pub fn send(&mut self, job: Job) -> Result<()> {
        self.jobs.send(job).map_err(|_| gone())?;
        self.in_flight += 1;
        Ok(())
    }

    /// The oldest job that has ended. It waits for one, up to `timeout`, only while more than `max_in_flight`
    /// are in flight.
    pub fn next_done(&mut self, max_in_flight: usize, timeout: Duration) -> Option<Done> {
        let timeout = if self.in_flight > max_in_flight { timeout } else { Duration::ZERO };
        let done = match lock(&self.done).recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) if self.in_flight > 0 => {
                (Err(gone()), SnapshotMemory::default())
            }
            done => done.ok()?,
        };
        self.in_flight -= 1;
        Some(done)
    }
}

fn gone() -> Error {
    Error::invalid("the thread that saves has ended")
}
