//! Threads work ahead and queue their results; the caller finishes them in order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::{lock, wait_awake};
use crate::error::Result;

const AHEAD_PER_THREAD: usize = 4;
const MAX_AHEAD: usize = 40;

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
                drop(queue);
                let is_pending = |queue: &mut Queue<I, R>| queue.slots[0].is_none();
                wait_awake(|| !is_pending(&mut lock(&self.queue)));
                queue = lock(&self.queue);
                queue.caller_waits = true;
                queue =
                    self.result_ready.wait_while(queue, is_pending).unwrap_or_else(PoisonError::into_inner);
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
    let threads = rayon::current_num_threads().min(MAX_AHEAD / 2);
    let queue =
        Queue { jobs: Some(jobs), slots: VecDeque::new(), finished: 0, helpers: 0, caller_waits: false };
    let window = (threads * AHEAD_PER_THREAD).min(MAX_AHEAD);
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
