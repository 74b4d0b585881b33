//! Faulting in the pages of one load, with huge pages only while they pay.
//!
//! A huge page usually costs a tenth of as many small ones. It costs several times more than they do when the kernel
//! must compact memory to make one, or when a virtual machine has handed its free huge pages back to the host.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::system::{refuse_huge_pages, thread_time};
use super::{HUGE_PAGE, MIN_PREFAULT, prefault};

/// What small pages cost, with room to spare.
const NANOS_PER_KIB: u64 = 600;
/// How far huge pages may fall behind that. A few slow ones among many are still a gain.
const MAX_LAG_NANOS: u64 = 20_000_000;
/// Buffers closer than this have no whole page between them.
const MIN_PAGE: usize = 4096;

/// The buffers of one load, whose pages may be untouched. The default never gives huge pages up.
#[derive(Default)]
pub(crate) struct FreshPages {
    /// The runs of addresses that have room for a huge page.
    spans: Vec<Range<usize>>,
    lag_nanos: AtomicU64,
}

impl FreshPages {
    pub fn new<'a>(buffers: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut spans = Vec::<Range<usize>>::new();
        for buffer in buffers.filter(|buffer| buffer.len() >= MIN_PREFAULT) {
            let start = buffer.as_ptr().addr();
            match spans.last_mut() {
                Some(last) if start.wrapping_sub(last.end) < MIN_PAGE => last.end = start + buffer.len(),
                _ => spans.push(start..start + buffer.len()),
            }
        }
        spans.retain(|span| span.len() >= HUGE_PAGE);
        Self { spans, lag_nanos: AtomicU64::new(0) }
    }

    /// Faults in a part of a buffer that is about to be written.
    pub fn prefault(&self, part: &mut [u8]) {
        if self.spans.is_empty() || part.len() < MIN_PREFAULT {
            return prefault(part);
        }
        // Not the wall clock, which would count the turns of other threads.
        let start = thread_time();
        prefault(part);
        if self.gives_up(part.len(), thread_time().saturating_sub(start)) {
            self.spans.iter().cloned().for_each(refuse_huge_pages);
        }
    }

    /// Counts what faulting in `len` bytes took. It is true once at most.
    fn gives_up(&self, len: usize, took: Duration) -> bool {
        let after =
            |lag: u64| (lag + took.as_nanos() as u64).saturating_sub((len >> 10) as u64 * NANOS_PER_KIB);
        let update = |lag| (lag <= MAX_LAG_NANOS).then(|| after(lag));
        let before = self.lag_nanos.fetch_update(Ordering::Relaxed, Ordering::Relaxed, update);
        before.is_ok_and(|lag| after(lag) > MAX_LAG_NANOS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the huge pages at which it gives up, if they take these times.
    fn gives_up_at(micros: impl Iterator<Item = u64>) -> Vec<usize> {
        let pages = FreshPages::default();
        let answers = micros.map(|micros| pages.gives_up(HUGE_PAGE, Duration::from_micros(micros)));
        answers.enumerate().filter_map(|(page, gives_up)| gives_up.then_some(page)).collect()
    }

    #[test]
    fn a_few_slow_huge_pages_among_many_are_borne() {
        assert_eq!(gives_up_at((0..10_000).map(|page| if page % 20 < 2 { 5000 } else { 60 })), [0; 0]);
    }

    #[test]
    fn slow_huge_pages_are_given_up_once_and_soon_however_many_were_quick() {
        assert_eq!(gives_up_at((0..10_000).map(|page| if page < 9000 { 60 } else { 5000 })), [9005]);
    }

    #[test]
    fn neighbours_that_share_a_huge_page_are_one_span() {
        let (memory, half) = (vec![0; 3 * HUGE_PAGE], HUGE_PAGE / 2);
        let buffers = [0..half - 100, half..HUGE_PAGE, 3 * half..4 * half].map(|range| &memory[range]);
        let start = memory.as_ptr().addr();
        assert_eq!(FreshPages::new(buffers.into_iter()).spans, [Range { start, end: start + HUGE_PAGE }]);
    }
}
