//! Counts that show which way the bytes have gone.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) static FROM_GPU: AtomicUsize = AtomicUsize::new(0);
pub(crate) static TO_GPU: AtomicUsize = AtomicUsize::new(0);
pub(crate) static PINNED: AtomicUsize = AtomicUsize::new(0);
pub(crate) static PAGEABLE: AtomicUsize = AtomicUsize::new(0);

/// By name: the bytes that this process has copied each way, and those that it now holds for copies.
pub fn usage() -> [(&'static str, usize); 4] {
    [("from_gpu", &FROM_GPU), ("to_gpu", &TO_GPU), ("pinned", &PINNED), ("pageable", &PAGEABLE)]
        .map(|(name, count)| (name, count.load(Relaxed)))
}
