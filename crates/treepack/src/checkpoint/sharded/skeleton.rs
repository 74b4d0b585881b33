//! A shard's skeleton: its text without its arrays' data. The tree can be parsed from that without opening the shard.

use std::ops::Range;

use treepack_core::io::{Input, Sink};

use crate::{Array, Error, ErrorKind, Result, Value};

/// The last symbols of an array stay in the text, since a parser looks at their padding.
const KEPT_SYMBOLS: u64 = 4;

#[derive(Default)]
pub(super) struct Skeleton {
    text: Vec<u8>,
    /// The ranges of the shard that the text leaves out, in order, each with the total size of the gaps so far.
    gaps: Vec<(Range<u64>, u64)>,
}

impl Skeleton {
    fn add_gap(&mut self, gap: Range<u64>) {
        let left_out = self.left_out(self.gaps.len()) + (gap.end - gap.start);
        self.gaps.push((gap, left_out));
    }

    /// The total size of the first `count` gaps.
    fn left_out(&self, count: usize) -> u64 {
        self.gaps[..count].last().map_or(0, |gap| gap.1)
    }

    pub fn into_value(self) -> Result<Value> {
        let borders: Vec<u64> = self.gaps.iter().flat_map(|(gap, _)| [gap.start, gap.end]).collect();
        let text = String::from_utf8(self.text).map_err(Error::invalid)?;
        Ok(Value::dict([
            ("text", Value::String(text)),
            ("gaps", Array::from_vec(&[self.gaps.len(), 2], borders)?.into()),
        ]))
    }

    /// `None` unless it is the skeleton of a shard of `bytes` bytes.
    pub fn of_value(value: &Value, bytes: u64) -> Option<Self> {
        let borders = value.get("gaps")?.as_array()?.to_vec::<u64>().ok()?;
        let mut skeleton = Self { text: value.get("text")?.as_str()?.into(), gaps: Vec::new() };
        (borders.is_sorted() && borders.last().is_none_or(|&end| end <= bytes)).then_some(())?;
        borders.chunks_exact(2).for_each(|gap| skeleton.add_gap(gap[0]..gap[1]));
        let size = skeleton.left_out(skeleton.gaps.len()).checked_add(skeleton.text.len() as u64);
        (size == Some(bytes)).then_some(skeleton)
    }

    /// Whether the text has all of these bytes.
    pub fn has(&self, range: &Range<u64>) -> bool {
        let next = self.gaps.partition_point(|(gap, _)| gap.end <= range.start);
        self.gaps.get(next).is_none_or(|(gap, _)| range.end <= gap.start)
    }
}

/// The shard as if the arrays in its gaps were zeros.
impl Input for Skeleton {
    fn size(&self) -> u64 {
        self.text.len() as u64 + self.left_out(self.gaps.len())
    }

    fn read_at(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        if offset.checked_add(out.len() as u64).is_none_or(|end| end > self.size()) {
            return Err(Error::new(ErrorKind::Truncated, "a read went past the end"));
        }
        while !out.is_empty() {
            let next = self.gaps.partition_point(|(gap, _)| gap.end <= offset);
            let gap = self.gaps.get(next).map_or(u64::MAX..u64::MAX, |(gap, _)| gap.clone());
            let end = if offset < gap.start { gap.start } else { gap.end };
            let part = out.split_off_mut(..(end - offset).min(out.len() as u64) as usize).unwrap_or_default();
            match offset < gap.start {
                true => self.text.read_at(offset - self.left_out(next), part)?,
                false => part.fill(b'A'),
            }
            offset += part.len() as u64;
        }
        Ok(())
    }

    fn is_remote(&self) -> bool {
        true
    }
}

/// Records the skeleton of what passes through.
pub(super) struct SkeletonSink<'a> {
    sink: &'a mut (dyn Sink + Send),
    skeleton: &'a mut Skeleton,
    position: u64,
}

impl<'a> SkeletonSink<'a> {
    pub fn new(sink: &'a mut (dyn Sink + Send), skeleton: &'a mut Skeleton) -> Self {
        Self { sink, skeleton, position: 0 }
    }
}

impl Sink for SkeletonSink<'_> {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.sink.reserve(bytes)
    }

    fn locate_data(&mut self, ranges: &mut dyn Iterator<Item = Range<u64>>) {
        let gaps = ranges.map(|data| data.start..data.end.saturating_sub(KEPT_SYMBOLS));
        gaps.filter(|gap| !gap.is_empty()).for_each(|gap| self.skeleton.add_gap(gap));
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (start, end) = (self.position, self.position + bytes.len() as u64);
        let Skeleton { text, gaps } = &mut *self.skeleton;
        let within = |offset: u64| (offset.clamp(start, end) - start) as usize;
        let ahead = &gaps[gaps.partition_point(|(gap, _)| gap.end <= start)..];
        let mut from = 0;
        for (gap, _) in ahead.iter().take_while(|(gap, _)| gap.start < end) {
            text.extend_from_slice(&bytes[from..within(gap.start)]);
            from = within(gap.end);
        }
        text.extend_from_slice(&bytes[from..]);
        self.position = end;
        self.sink.write(bytes)
    }

    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        Some(self)
    }
}
