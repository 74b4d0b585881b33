//! Ranges of several sources, end to end.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::io::ReadPlan;
use crate::memory::HUGE_PAGE;
use crate::source::{Access, Integrity, Source};

/// The given bytes of each source, end to end. Their checksums are left for the caller to check.
pub fn joined(ranges: Vec<(Arc<dyn Source>, Range<usize>)>) -> Arc<dyn Source> {
    let mut ends = Vec::with_capacity(ranges.len());
    ranges.iter().for_each(|(_, range)| ends.push(ends.last().unwrap_or(&0) + range.len()));
    let is_sequential = ranges.iter().any(|(source, _)| source.access().needs_one_thread());
    Arc::new(Joined { ranges, ends, is_sequential })
}

struct Joined {
    ranges: Vec<(Arc<dyn Source>, Range<usize>)>,
    /// Where each range ends in the whole.
    ends: Vec<usize>,
    is_sequential: bool,
}

impl Joined {
    /// The sources that have a part of `wanted`, each with its own range for that part.
    fn parts(&self, wanted: Range<usize>) -> impl Iterator<Item = (&dyn Source, Range<usize>)> {
        let first = self.ends.partition_point(|&end| end <= wanted.start);
        self.ranges[first..].iter().zip(&self.ends[first..]).map_while(move |((source, range), &end)| {
            let start = end - range.len();
            let own = |offset: usize| range.start + offset.clamp(start, end) - start;
            (start < wanted.end).then(|| (&**source, own(wanted.start)..own(wanted.end)))
        })
    }
}

impl Source for Joined {
    fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn read_at(&self, offset: usize, mut out: &mut [u8]) -> Result<()> {
        self.parts(offset..offset + out.len()).try_for_each(|(source, range)| {
            source.read_at(range.start, out.split_off_mut(..range.len()).unwrap_or_default())
        })
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn access(&self) -> Access<'_> {
        if self.is_sequential { Access::Sequential(HUGE_PAGE) } else { Access::Random }
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        let (source, part) =
            self.parts(range.clone()).next().filter(|(_, part)| part.len() == range.len())?;
        source.in_memory(part)
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.parts(range).for_each(|(source, range)| source.plan(range, plan));
    }

    fn place_error(&self, error: Error) -> Error {
        if let [(only, _)] = &self.ranges[..] { only.place_error(error) } else { error }
    }
}
