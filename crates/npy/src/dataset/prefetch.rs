//! Threads that read chunks ahead of the caller, within a bound on their bytes.
//!
//! Chunks get their room in the order in which they will be taken, so the next one never waits for room that
//! a later one holds.

use std::collections::VecDeque;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use treepack_codec::{Error, Result};
use treepack_core::parallel::{lock, work_alone};

use super::chunks::{Chunk, Plan};

/// What a chunk costs besides its bytes, so that empty files are not all read ahead.
const OVERHEAD: usize = 16 << 10;

/// Dropping it stops the threads once they have finished the reads that they are in.
pub(super) struct Prefetch(Arc<Shared>);

struct Shared {
    plan: Arc<Plan>,
    next_file: AtomicUsize,
    queue: Mutex<Queue>,
    has_room: Condvar,
    has_chunk: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Each chunk that has room: its cost, and itself once it is read.
    slots: VecDeque<(usize, Option<Vec<Chunk>>)>,
    taken: usize,
    held: usize,
    /// Of all the chunks that have had room.
    rows: usize,
    /// The file whose chunks get room next.
    turn: usize,
    is_stopped: bool,
    panic: Option<Box<dyn std::any::Any + Send>>,
}

impl Prefetch {
    pub fn start(plan: Arc<Plan>, threads: usize) -> Result<Self> {
        // glibc keeps free memory up to twice the largest block that it has seen freed. With only small chunks, it
        // would give the queue's memory back whenever the caller caught up, and page faults would double the time.
        drop(black_box(Vec::<u8>::with_capacity(plan.dataset.max_chunk_len())));
        let (next_file, queue, has_room, has_chunk) = Default::default();
        let threads = threads.min(plan.files.len());
        let prefetch = Self(Arc::new(Shared { plan, next_file, queue, has_room, has_chunk }));
        for _ in 0..threads {
            let shared = prefetch.0.clone();
            let spawned = thread::Builder::new().name("treepack-dataset".into()).spawn(move || shared.run());
            spawned.map_err(|cause| Error::io("cannot start a thread", cause))?;
        }
        Ok(prefetch)
    }
}

impl Shared {
    fn run(&self) {
        // The caller may be taking blocks on every thread of rayon's pool.
        work_alone();
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.read_files())) {
            lock(&self.queue).panic = Some(panic);
            self.has_chunk.notify_one();
        }
    }

    /// `None` if it was stopped.
    fn read_files(&self) -> Option<()> {
        loop {
            let file = self.next_file.fetch_add(1, Ordering::Relaxed);
            if file >= self.plan.files.len() || lock(&self.queue).is_stopped {
                return Some(());
            }
            let mut chunks = self.plan.chunks(file).peekable();
            while let Some(chunk) = chunks.next() {
                let (number, rows_before) = self.wait_for_room(&chunk, chunks.peek().is_none())?;
                let chunk = self.plan.read(chunk, rows_before);
                let mut queue = lock(&self.queue);
                let slot = number - queue.taken;
                queue.slots.get_mut(slot)?.1 = Some(chunk);
                drop(queue);
                if slot == 0 {
                    self.has_chunk.notify_one();
                }
            }
        }
    }

    /// Returns the chunk's number, and how many rows come before it.
    fn wait_for_room(&self, chunk: &Chunk, is_last_of_file: bool) -> Option<(usize, usize)> {
        let (cost, bound) = (chunk.byte_len().saturating_add(OVERHEAD), self.plan.dataset.prefetch_bytes);
        let mut queue = self.wait(&self.has_room, |queue| {
            queue.is_stopped
                || (queue.turn == chunk.file && (queue.held == 0 || queue.held.saturating_add(cost) <= bound))
        });
        if queue.is_stopped {
            return None;
        }
        queue.held += cost;
        queue.slots.push_back((cost, None));
        if is_last_of_file {
            queue.turn += 1;
            self.has_room.notify_all();
        }
        Some((queue.taken + queue.slots.len() - 1, chunk.count_rows(&mut queue.rows)))
    }

    fn wait(&self, signal: &Condvar, is_over: impl Fn(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        signal.wait_while(lock(&self.queue), |queue| !is_over(queue)).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Iterator for Prefetch {
    type Item = Vec<Chunk>;

    fn next(&mut self) -> Option<Vec<Chunk>> {
        let shared = &self.0;
        let mut queue = shared.wait(&shared.has_chunk, |queue| {
            let is_at_end = queue.turn == shared.plan.files.len();
            queue.is_stopped
                || queue.panic.is_some()
                || queue.slots.front().map_or(is_at_end, |slot| slot.1.is_some())
        });
        if let Some(panic) = queue.panic.take() {
            queue.is_stopped = true;
            resume_unwind(panic);
        }
        let chunk = queue.slots.front_mut()?.1.take()?;
        let (cost, _) = queue.slots.pop_front()?;
        queue.taken += 1;
        queue.held -= cost;
        drop(queue);
        shared.has_room.notify_all();
        Some(chunk)
    }
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        let mut queue = lock(&self.0.queue);
        queue.is_stopped = true;
        queue.slots.clear();
        self.0.has_room.notify_all();
    }
}
