//! Jobs that mostly wait for a disk, and so are worth more threads than there are cores.

use std::sync::Mutex;
use std::thread;

use super::{check_interrupt, lock};
use crate::error::Result;

const THREADS: usize = 8;

/// Runs `work` on each job, and returns the results in the jobs' order. The first error stops the rest.
pub fn in_flight<J: Send, R: Send>(
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (jobs, results) = (Mutex::new(Some(jobs.enumerate().fuse())), Mutex::new(Vec::new()));
    let next_job = || lock(&jobs).as_mut()?.next();
    let take_part = || {
        while let Some((number, job)) = next_job() {
            let result = check_interrupt().and_then(|()| work(job)).inspect_err(|_| *lock(&jobs) = None);
            lock(&results).push((number, result));
        }
    };
    thread::scope(|scope| {
        // If no thread can be started, this one does it all.
        (1..THREADS).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, take_part)));
        take_part();
    });
    let mut results = std::mem::take(&mut *lock(&results));
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
