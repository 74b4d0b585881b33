//! Running jobs on several threads and taking their results in order.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Work on fewer bytes than this stays on the calling thread.
pub(crate) const WORTH_THREADS: usize = 1 << 20;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on each job, and hands each result to `finish` in the jobs' order.
///
/// `finish` runs on the calling thread, which also works whenever it has nothing to finish. At most
/// four results a thread, and 40 in all, wait their turn. The first error stops the rest.
pub(crate) fn in_order<J: Send, R: Send, E>(
    bytes: usize,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> R + Sync,
    finish: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    if bytes >= WORTH_THREADS {
        #[cfg(feature = "rayon")]
        if rayon::current_num_threads() > 1 {
            return threaded::run(jobs, work, finish);
        }
    }
    jobs.map(work).try_for_each(finish)
}

#[cfg(feature = "rayon")]
mod threaded {
    use std::collections::VecDeque;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
    use std::thread;

    use super::lock;

    const AHEAD_PER_THREAD: usize = 4;
    const MOST_AHEAD: usize = 40;

    struct Queue<I, R> {
        /// `None` once the jobs have run out or the run has stopped.
        jobs: Option<I>,
        /// One slot for each job that is started and not finished, oldest first.
        slots: VecDeque<Option<thread::Result<R>>>,
        finished: usize,
        helpers: usize,
        caller_waits: bool,
    }

    struct Run<I, R, W> {
        queue: Mutex<Queue<I, R>>,
        result_ready: Condvar,
        window: usize,
        work: W,
    }

    type Guard<'a, I, R> = MutexGuard<'a, Queue<I, R>>;

    impl<I: Iterator, R, W: Fn(I::Item) -> R> Run<I, R, W> {
        /// Does one job if there is one and room for its result. Says whether it did.
        fn work_once<'a>(&'a self, mut queue: Guard<'a, I, R>) -> (Guard<'a, I, R>, bool) {
            if queue.slots.len() >= self.window {
                return (queue, false);
            }
            let Some(job) = queue.jobs.as_mut().and_then(Iterator::next) else {
                queue.jobs = None;
                return (queue, false);
            };
            let number = queue.finished + queue.slots.len();
            queue.slots.push_back(None);
            drop(queue);

            // A panic must fill its slot too, or the caller would wait for it for ever.
            let result = catch_unwind(AssertUnwindSafe(|| (self.work)(job)));
            let mut queue = lock(&self.queue);
            let slot = number - queue.finished;
            queue.slots[slot] = Some(result);
            if slot == 0 && queue.caller_waits {
                self.result_ready.notify_one();
            }
            (queue, true)
        }

        /// Never blocks: with no room it gives the thread back to the pool, and is spawned again later.
        fn help(&self) {
            let (mut queue, mut worked) = (lock(&self.queue), true);
            while worked {
                (queue, worked) = self.work_once(queue);
            }
            queue.helpers -= 1;
        }

        fn next_result(&self) -> Option<R> {
            let mut queue = lock(&self.queue);
            loop {
                if let Some(result) = queue.slots.front_mut().and_then(Option::take) {
                    queue.slots.pop_front();
                    queue.finished += 1;
                    return Some(result.unwrap_or_else(|panic| resume_unwind(panic)));
                }
                let worked;
                (queue, worked) = self.work_once(queue);
                if !worked {
                    queue.slots.front()?;
                    queue.caller_waits = true;
                    queue = self.result_ready.wait(queue).unwrap_or_else(PoisonError::into_inner);
                    queue.caller_waits = false;
                }
            }
        }
    }

    pub fn run<J: Send, R: Send, E>(
        jobs: impl Iterator<Item = J> + Send,
        work: impl Fn(J) -> R + Sync,
        mut finish: impl FnMut(R) -> Result<(), E>,
    ) -> Result<(), E> {
        let threads = rayon::current_num_threads().min(MOST_AHEAD / 2);
        let queue =
            Queue { jobs: Some(jobs), slots: VecDeque::new(), finished: 0, helpers: 0, caller_waits: false };
        let window = (threads * AHEAD_PER_THREAD).min(MOST_AHEAD);
        let run = Run { queue: Mutex::new(queue), result_ready: Condvar::new(), window, work };

        rayon::in_place_scope(|scope| {
            let call_helpers = || {
                let mut queue = lock(&run.queue);
                let room = if queue.jobs.is_some() { window - queue.slots.len() } else { 0 };
                let missing = (threads - 1 - queue.helpers).min(room);
                queue.helpers += missing;
                drop(queue);
                (0..missing).for_each(|_| scope.spawn(|_| run.help()));
            };
            call_helpers();
            while let Some(result) = run.next_result() {
                call_helpers();
                finish(result).inspect_err(|_| lock(&run.queue).jobs = None)?;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_arrive_in_order_and_stop_at_the_first_error() {
        let mut seen = Vec::new();
        let finish = |square| {
            seen.push(square);
            if square == 500 * 500 { Err("stop") } else { Ok(()) }
        };
        assert_eq!(in_order(usize::MAX, 0u64.., |n| n * n, finish), Err("stop"));
        assert_eq!(seen, (0..=500).map(|n| n * n).collect::<Vec<_>>());
    }

    #[test]
    #[should_panic(expected = "job 70")]
    fn a_panic_in_a_job_reaches_the_caller() {
        let _ = in_order(usize::MAX, 0..100, |n| assert!(n != 70, "job {n}"), Ok::<(), ()>);
    }
}
