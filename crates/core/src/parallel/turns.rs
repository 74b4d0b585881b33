//! Each thread works on a job, waits for its turn, and finishes it.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

use super::{lock, wait_awake};
use crate::error::Result;

/// Only one finishes at a time, so more than this would only wait.
const MAX_THREADS: usize = 8;
/// The turn after an error or a panic.
const STOPPED: usize = usize::MAX;

thread_local!(static IS_TAKING_TURNS: Cell<bool> = const { Cell::new(false) });

struct Turns {
    current: AtomicUsize,
    sleepers: Mutex<usize>,
    changed: Condvar,
}

impl Turns {
    /// False if the run has stopped.
    fn wait_for(&self, turn: usize) -> bool {
        let is_over = || self.current.load(Ordering::Acquire) >= turn;
        if !wait_awake(is_over) {
            let mut sleepers = lock(&self.sleepers);
            *sleepers += 1;
            *self.changed.wait_while(sleepers, |_| !is_over()).unwrap_or_else(PoisonError::into_inner) -= 1;
        }
        self.current.load(Ordering::Acquire) == turn
    }

    fn pass_to(&self, turn: usize) {
        let sleepers = lock(&self.sleepers);
        self.current.fetch_max(turn, Ordering::Release);
        if *sleepers > 0 {
            self.changed.notify_all();
        }
    }
}

/// Marks this thread as taking part, and stops the others if it leaves with a job unfinished.
struct Worker<'a> {
    turns: &'a Turns,
    was_taking_turns: bool,
    left_early: bool,
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        IS_TAKING_TURNS.set(self.was_taking_turns);
        if self.left_early {
            self.turns.pass_to(STOPPED);
        }
    }
}

pub fn run<J, R, E: Send>(
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> R + Sync,
    finish: impl FnMut(R) -> Result<(), E> + Send,
) -> Result<(), E> {
    let turns = Turns { current: AtomicUsize::new(0), sleepers: Mutex::new(0), changed: Condvar::new() };
    let (jobs, finish, failure) = (Mutex::new(jobs.enumerate().fuse()), Mutex::new(finish), Mutex::new(None));
    let take_part = || {
        let mut worker =
            Worker { turns: &turns, was_taking_turns: IS_TAKING_TURNS.replace(true), left_early: true };
        let next_job = || lock(&jobs).next();
        while let Some((turn, job)) = next_job() {
            let result = work(job);
            if !turns.wait_for(turn) {
                return;
            }
            if let Err(error) = lock(&finish)(result) {
                *lock(&failure) = Some(error);
                return;
            }
            turns.pass_to(turn + 1);
        }
        worker.left_early = false;
    };
    let busy_helpers = AtomicUsize::new(0);
    // If `finish` uses rayon, its thread may be given a helper, which would wait for the turn below it.
    let help = || {
        if !IS_TAKING_TURNS.get() {
            busy_helpers.fetch_add(1, Ordering::Relaxed);
            take_part();
            busy_helpers.fetch_sub(1, Ordering::Relaxed);
        }
    };
    rayon::in_place_scope(|scope| {
        (1..rayon::current_num_threads().min(MAX_THREADS)).for_each(|_| scope.spawn(|_| help()));
        take_part();
        // The scope would wait too, but asleep.
        wait_awake(|| busy_helpers.load(Ordering::Relaxed) == 0);
    });
    lock(&failure).take().map_or(Ok(()), Err)
}
