//! An array made of ranges of others, with no copy until it is read.

use std::ops::Range;

use super::source::needs_one_thread;
use super::{Array, ReadPlan, Source};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::memory::HUGE_PAGE;

/// The given bytes of each array, end to end. Their checksums are left for the caller to check.
pub fn joined(dtype: DType, shape: &[usize], ranges: Vec<(Array, Range<usize>)>) -> Result<Array> {
    let mut len = 0;
    let place = |(array, range): (Array, Range<usize>)| {
        len += range.len();
        Span { array, start: range.start, within_whole: len - range.len()..len }
    };
    let spans: Vec<_> = ranges.into_iter().map(place).collect();
    let is_sequential = spans.iter().any(|span| needs_one_thread(span.array.source()));
    Array::from_source(dtype, shape, Joined { spans, len, is_sequential })
}

struct Span {
    array: Array,
    start: usize,
    within_whole: Range<usize>,
}

struct Joined {
    spans: Vec<Span>,
    len: usize,
    is_sequential: bool,
}

impl Source for Joined {
    fn len(&self) -> usize {
        self.len
    }

    fn in_memory(&self) -> Option<&[u8]> {
        let [only] = &self.spans[..] else { return None };
        only.array.source().range_in_memory(only.start..only.start + self.len)
    }

    fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        let first = self.spans.partition_point(|span| span.within_whole.end <= offset);
        for span in &self.spans[first..] {
            if out.is_empty() {
                break;
            }
            let len = out.len().min(span.within_whole.end - offset);
            let part = out.split_off_mut(..len).unwrap_or_default();
            span.array.source().read_at(span.start + offset - span.within_whole.start, part)?;
            offset += len;
        }
        Ok(())
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        for Span { array, start, within_whole } in &self.spans {
            let (from, to) = (range.start.max(within_whole.start), range.end.min(within_whole.end));
            if from < to {
                array.source().plan(start + from - within_whole.start..start + to - within_whole.start, plan);
            }
        }
    }

    fn sequential_step(&self) -> Option<usize> {
        self.is_sequential.then_some(HUGE_PAGE)
    }

    fn place_error(&self, error: Error) -> Error {
        if let [only] = &self.spans[..] { only.array.source().place_error(error) } else { error }
    }
}
