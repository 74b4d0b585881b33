//! The memory of a manager's snapshots, between saves and before the first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use treepack_codec::format::{SnapshotMemory, SnapshotPlan};
use treepack_core::parallel::work_alone;

#[derive(Default)]
pub(super) struct Snapshots {
    idle: Vec<SnapshotMemory>,
    /// The thread, and what tells it to stop.
    preparing: Option<(JoinHandle<SnapshotMemory>, Arc<AtomicBool>)>,
    /// A snapshot leaves its memory for the next, so only the first needs preparing.
    has_taken_one: bool,
}

impl Snapshots {
    /// Starts to allocate in the background, in place of any earlier plan. If it cannot, the first snapshot does.
    pub fn prepare(&mut self, plan: SnapshotPlan) {
        if self.has_taken_one || plan.is_empty() {
            return;
        }
        drop(self.stop_preparing());
        let stop = Arc::new(AtomicBool::new(false));
        let is_stopped = stop.clone();
        let allocate = move || {
            work_alone();
            plan.allocate(&is_stopped)
        };
        let spawned = thread::Builder::new().name("treepack-prepare".into()).spawn(allocate);
        self.preparing = spawned.ok().map(|thread| (thread, stop));
    }

    /// What has been allocated by now. The rest is quicker done in the pause, on all threads.
    pub fn stop_preparing(&mut self) -> Option<SnapshotMemory> {
        let (thread, stop) = self.preparing.take()?;
        stop.store(true, Relaxed);
        thread.join().ok()
    }

    pub fn take(&mut self) -> SnapshotMemory {
        self.has_taken_one = true;
        self.stop_preparing().or_else(|| self.idle.pop()).unwrap_or_default()
    }

    pub fn put_back(&mut self, memory: SnapshotMemory) {
        self.idle.push(memory);
    }
}
