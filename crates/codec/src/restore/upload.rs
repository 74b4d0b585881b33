//! Sending arrays to remote memory: the threads decode into one slot while the others are copied.

use std::collections::VecDeque;
use std::ops::Range;

use treepack_core::Result;
use treepack_core::io::ReadPlan;
use treepack_core::remote::{RING, RemoteMut, Slot, fitting};
use treepack_core::source::{Part, RunningChecksum, fill_parts};

use crate::tree::{Array, normalize};

/// An array, and memory of its size.
pub(crate) struct Upload<'a> {
    pub array: &'a Array,
    pub memory: &'a mut dyn RemoteMut,
    /// The memory is for Rust's elements: in the machine's byte order, with bools 0 or 1.
    pub is_native: bool,
}

/// The ring, oldest slot first. It is kept between arrays, so that small ones share a slot.
#[derive(Default)]
pub(crate) struct Uploader(VecDeque<Box<dyn Slot>>);

impl Uploader {
    /// Returns when the last copy has started. Each array's checksum is checked before its last copy.
    pub fn send(&mut self, mut uploads: &mut [Upload<'_>]) -> Result<()> {
        let (mut offset, mut checksum) = (0, RunningChecksum::default());
        let _plan = ReadPlan::of(uploads.iter().map(|upload| upload.array.source()));
        while let Some(first) = uploads.first() {
            let wanted = first.array.byte_len() - offset;
            if wanted == 0 {
                // Even an empty array may have a checksum.
                first.array.source().check(0)?;
                uploads = &mut uploads[1..];
                continue;
            }
            let slot = self.slot_for(first.memory, wanted)?;
            let ranges = ranges_that_fit(uploads, offset, slot.room_len());
            decode(uploads, &ranges, slot.room(), &mut checksum)?;
            for (upload, range) in uploads.iter_mut().zip(&ranges).filter(|(_, range)| !range.is_empty()) {
                upload.memory.start_write(range.clone(), slot)?;
            }
            let last = ranges.len() - 1;
            let is_whole = ranges[last].end == uploads[last].array.byte_len();
            offset = if is_whole { 0 } else { ranges[last].end };
            uploads = &mut uploads[last + usize::from(is_whole)..];
        }
        Ok(())
    }

    /// Waits for every copy.
    pub fn finish(mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|slot| slot.wait().map(drop))
    }

    /// The newest slot, after turning the ring if it has no room for any of the `wanted` bytes.
    fn slot_for(&mut self, memory: &dyn RemoteMut, wanted: usize) -> Result<&mut dyn Slot> {
        if self.0.back_mut().is_none_or(|slot| fitting(wanted, slot.room_len()) == 0) {
            self.0.back_mut().map_or(Ok(()), |slot| slot.close())?;
            if self.0.len() < RING {
                self.0.push_back(memory.new_slot()?);
            } else {
                self.0[0].reopen()?;
                self.0.rotate_left(1);
            }
        }
        let newest = self.0.len() - 1;
        Ok(&mut *self.0[newest])
    }
}

/// A range of each of the first arrays, starting at `offset` in the first.
fn ranges_that_fit(uploads: &[Upload<'_>], mut offset: usize, mut room: usize) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for upload in uploads {
        let wanted = upload.array.byte_len() - offset;
        let len = fitting(wanted, room);
        ranges.extend((len > 0 || wanted == 0).then_some(offset..offset + len));
        if len < wanted {
            break;
        }
        (offset, room) = (0, room - len);
    }
    ranges
}

/// Puts the ranges end to end in `room`.
fn decode(
    uploads: &[Upload<'_>],
    ranges: &[Range<usize>],
    room: &mut [u8],
    checksum: &mut RunningChecksum,
) -> Result<()> {
    let places = || uploads.iter().zip(ranges);
    let mut rest = &mut *room;
    let parts = places().map(|(upload, range)| Part {
        source: upload.array.source(),
        start: range.start,
        out: rest.split_off_mut(..range.len()).unwrap_or_default(),
    });
    fill_parts(parts.collect(), checksum, false)?;

    let mut rest = room;
    for (upload, range) in places() {
        let (bytes, dtype) = (rest.split_off_mut(..range.len()).unwrap_or_default(), upload.array.dtype());
        if upload.is_native {
            normalize(dtype, bytes);
        }
    }
    Ok(())
}
