//! Running jobs on several threads and taking their results in order.

mod interrupt;
#[cfg(feature = "rayon")]
mod queue;
#[cfg(feature = "rayon")]
mod turns;
mod waiting;

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::interrupt::{check_interrupt, with_interrupt};
pub use self::waiting::in_flight;
use crate::error::{Error, Result};

/// Work on fewer bytes than this stays on the calling thread.
pub const WORTH_THREADS: usize = 1 << 20;

thread_local!(static WORKS_ALONE: Cell<bool> = const { Cell::new(false) });

/// Keeps this thread's work out of rayon's pool for good, since the pool may be waiting for this thread.
pub fn work_alone() {
    WORKS_ALONE.set(true);
}

/// Locks, even if a thread panicked with the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on each job, and hands each result to `finish` in the jobs' order.
///
/// `finish` runs on the calling thread, which also works whenever it has nothing to finish. At most
/// four results a thread, and 40 in all, wait their turn. The first error stops the rest.
pub fn in_order<J: Send, R: Send, E: From<Error>>(
    bytes: usize,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> R + Sync,
    mut finish: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    let finish = |result| check_interrupt().map_err(E::from).and_then(|()| finish(result));
    if may_share(bytes) {
        #[cfg(feature = "rayon")]
        if has_threads() {
            return queue::run(jobs, work, finish);
        }
    }
    jobs.map(work).try_for_each(finish)
}

/// Like [`in_order`], but each thread finishes its own results, waiting for their turn.
///
/// For a `finish` that reads much of the result, which is then still in that core's cache.
pub fn in_turns<J, R>(
    bytes: usize,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> R + Sync,
    mut finish: impl FnMut(R) -> Result<()> + Send,
) -> Result<()> {
    let finish = |result| check_interrupt().and_then(|()| finish(result));
    if may_share(bytes) {
        #[cfg(feature = "rayon")]
        if has_threads() {
            return turns::run(jobs, work, finish);
        }
    }
    jobs.map(work).try_for_each(finish)
}

/// How many threads share large work.
pub fn thread_count() -> usize {
    #[cfg(feature = "rayon")]
    if may_share(usize::MAX) && has_threads() {
        return rayon::current_num_threads();
    }
    1
}

fn may_share(bytes: usize) -> bool {
    bytes >= WORTH_THREADS && !WORKS_ALONE.get()
}

/// A forked child inherits rayon's global pool without its threads, and would wait for them for ever.
#[cfg(feature = "rayon")]
fn has_threads() -> bool {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static POOL_OWNER: AtomicU32 = AtomicU32::new(0);
    let process = std::process::id();
    if POOL_OWNER.load(Relaxed) == 0 && rayon::current_thread_index().is_none() && !pool_would_fit() {
        return false;
    }
    let owner = POOL_OWNER.compare_exchange(0, process, Relaxed, Relaxed).err().unwrap_or(process);
    (owner == process || rayon::current_thread_index().is_some()) && rayon::current_num_threads() > 1
}

/// rayon panics if it cannot start its threads, as when the process's limits leave no room for their stacks.
#[cfg(feature = "rayon")]
fn pool_would_fit() -> bool {
    let left = crate::memory::Available::under_rlimits().bytes;
    let threads = || std::thread::available_parallelism().map_or(1, usize::from) as u64;
    left == u64::MAX || left > (64 << 20) + threads() * (4 << 20)
}

/// Waits for about as long as a job takes, and says whether `is_over`. Waking from sleep can take as long.
#[cfg(feature = "rayon")]
fn wait_awake(is_over: impl Fn() -> bool) -> bool {
    let start = std::time::Instant::now();
    while !is_over() {
        if start.elapsed().as_micros() > 500 {
            return false;
        }
        std::thread::yield_now();
    }
    true
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    type Run = fn(&(dyn Fn(u64) -> u64 + Sync), &mut (dyn FnMut(u64) -> Result<()> + Send)) -> Result<()>;

    const BOTH: [Run; 2] = [
        |work, finish| in_order(usize::MAX, 0.., work, finish),
        |work, finish| in_turns(usize::MAX, 0.., work, finish),
    ];

    #[test]
    fn results_arrive_in_order_and_stop_at_the_first_error() {
        for run in BOTH {
            let mut seen = Vec::new();
            let mut finish = |square| {
                seen.push(square);
                if square >= 500 * 500 { Err(Error::invalid(square)) } else { Ok(()) }
            };
            assert_eq!(run(&|n| n * n, &mut finish).unwrap_err().message(), "250000");
            assert_eq!(seen, (0..=500).map(|n| n * n).collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_interrupt_stops_endless_work() {
        for run in BOTH {
            let stopped = with_interrupt(|| Err(Error::invalid("stop")), || run(&|n| n, &mut |_| Ok(())));
            assert_eq!(stopped.unwrap_err().message(), "stop");
            assert!(check_interrupt().is_ok());
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_hangs_nobody() {
        let fail_at_70 = |n| if n == 70 { panic!("job {n}") } else { n };
        for run in BOTH {
            let in_work = catch_unwind(|| run(&fail_at_70, &mut |_| Ok(())));
            let finish = |n| u8::try_from(fail_at_70(n)).map(drop).map_err(Error::invalid);
            for panic in [in_work, catch_unwind(|| run(&|n| n, &mut { finish }))] {
                assert_eq!(panic.unwrap_err().downcast_ref::<String>().unwrap(), "job 70");
            }
        }
    }
}
