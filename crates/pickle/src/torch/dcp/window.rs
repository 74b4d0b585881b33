//! A range of a file as a file of its own, whose two ends are held while it is opened as an archive.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use treepack_codec::{Error, ErrorKind, Result};
use treepack_core::io::{Input, ReadPlan};
use treepack_core::parallel::lock;

/// Enough for the small members at an archive's start, and for the directory at its end.
const END_LEN: u64 = 8 << 10;

pub(super) struct Window {
    file: Arc<dyn Input>,
    range: Range<u64>,
    /// Bytes by their offset. With them, opening costs a bucket no request for each member.
    ends: Mutex<Vec<(u64, Vec<u8>)>>,
}

fn ends(range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let head = range.start..range.end.min(range.start + END_LEN);
    let tail =
        if range.end - head.end > END_LEN { range.end - END_LEN..range.end } else { head.end..range.end };
    let both = if tail.start == head.end { [range.clone(), 0..0] } else { [head, tail] };
    both.into_iter().filter(|end| !end.is_empty())
}

impl Window {
    /// Adds to `plan` what [`open`](Self::open) reads.
    pub fn plan_opening(file: &dyn Input, range: &Range<u64>, plan: &mut ReadPlan) {
        ends(range).for_each(|end| file.plan(end, plan));
    }

    /// The caller has checked that the range is inside the file.
    pub fn open<T>(
        file: Arc<dyn Input>,
        range: Range<u64>,
        parse: impl FnOnce(Arc<dyn Input>) -> Result<T>,
    ) -> Result<T> {
        let read = |end: Range<u64>| {
            let mut bytes = vec![0; (end.end - end.start) as usize];
            file.read_at(end.start, &mut bytes).map(|()| (end.start - range.start, bytes))
        };
        let ends = Mutex::new(ends(&range).map(read).collect::<Result<_>>()?);
        let window = Arc::new(Self { file, range, ends });
        let parsed = parse(window.clone());
        *lock(&window.ends) = Vec::new();
        parsed
    }
}

impl Input for Window {
    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if offset.saturating_add(out.len() as u64) > self.size() {
            return Err(Error::new(ErrorKind::Truncated, "a read went past the end"));
        }
        let is_held = lock(&self.ends).iter().any(|(start, bytes)| {
            offset.checked_sub(*start).is_some_and(|at| bytes.read_at(at, out).is_ok())
        });
        if is_held { Ok(()) } else { self.file.read_at(self.range.start + offset, out) }
    }

    fn plan(&self, range: Range<u64>, plan: &mut ReadPlan) {
        self.file.plan(self.range.start + range.start..self.range.start + range.end, plan);
    }

    fn is_remote(&self) -> bool {
        self.file.is_remote()
    }
}
