//! A shard's skeleton: its text without its arrays' data. The tree can be parsed from that without opening the shard.

use std::ops::Range;

use treepack_core::io::Input;

use crate::{Error, ErrorKind, Result, Value};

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
