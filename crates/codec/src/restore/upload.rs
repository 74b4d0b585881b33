//! Sending arrays to remote memory: the threads decode into some slots while the others are copied.

use std::collections::VecDeque;
use std::ops::Range;

use treepack_core::Result;
use treepack_core::io::ReadPlan;
use treepack_core::parallel::thread_count;
use treepack_core::remote::{Barrier, Demand, RING, Remote, RemoteMut, Slot, place, room_of};
use treepack_core::source::{Part, RunningChecksum, fill_parts};

use crate::tree::{Array, normalize};

/// An array, and memory of its size.
pub(crate) struct Upload<'a> {
    pub array: &'a Array,
    pub memory: &'a mut dyn RemoteMut,
    /// The memory is for Rust's elements: in the machine's byte order, with bools 0 or 1.
    pub is_native: bool,
}

/// The threads meet at the end of each round, and a slot has too few jobs for more of them than this.
const THREADS_PER_SLOT: usize = 4;
/// With more, a load would take over 128 MiB.
const MAX_SLOTS_PER_ROUND: usize = 3;

/// A range of an upload, and where in its slot that starts.
struct Cut {
    upload: usize,
    range: Range<usize>,
    start: usize,
}

#[derive(Default)]
pub(crate) struct Uploader {
    /// The oldest slot first. It is kept between arrays, so that small ones share a slot.
    ring: VecDeque<Box<dyn Slot>>,
    /// `None` for new memory, which no earlier work can be using.
    barrier: Option<Barrier>,
}

impl Uploader {
    /// For memory that the caller has been using.
    pub fn in_place() -> Self {
        Self { barrier: Some(Barrier::default()), ..Self::default() }
    }

    /// Returns when the last copy has started. Each array's checksum is checked before its last copy.
    pub fn send(&mut self, uploads: &mut [Upload<'_>]) -> Result<()> {
        let mut unsent = VecDeque::new();
        for (index, Upload { array, memory, .. }) in uploads.iter().enumerate() {
            let memory: &dyn Remote = &**memory;
            self.barrier.iter().try_for_each(|barrier| barrier.wait_for(memory))?;
            Demand::note_upload(array.byte_len(), || memory.device());
            match array.byte_len() {
                // Even an empty array may have a checksum.
                0 => array.source().check(0)?,
                len => unsent.push_back((index, 0..len)),
            }
        }
        let _plan = ReadPlan::of(uploads.iter().map(|upload| upload.array.source()));
        let mut checksum = RunningChecksum::default();
        while !unsent.is_empty() {
            let round = self.next_round(uploads, &mut unsent)?;
            let first = self.ring.len() - round.len();
            let slots = &mut self.ring.make_contiguous()[first..];
            decode(uploads, &round, slots, &mut checksum)?;
            for (index, (slot, cuts)) in slots.iter_mut().zip(&round).enumerate() {
                for Cut { upload, range, start } in cuts {
                    slot.skip(start - slot.used_len());
                    uploads[*upload].memory.start_write(range.clone(), &mut **slot)?;
                }
                (index + 1 < round.len()).then(|| slot.close()).transpose()?;
            }
        }
        Ok(())
    }

    /// Waits for every copy.
    pub fn finish(mut self) -> Result<()> {
        self.ring.iter_mut().try_for_each(|slot| slot.wait().map(drop))
    }

    /// Takes from `unsent` what goes in each of the ring's newest slots, after turning the ring as far as it must.
    fn next_round(
        &mut self,
        uploads: &[Upload<'_>],
        unsent: &mut VecDeque<(usize, Range<usize>)>,
    ) -> Result<Vec<Vec<Cut>>> {
        let slots = (thread_count() / THREADS_PER_SLOT).clamp(1, MAX_SLOTS_PER_ROUND);
        let mut round = Vec::new();
        round.extend(
            self.ring.back_mut().map(|slot| cut(unsent, &mut **slot)).filter(|cuts| !cuts.is_empty()),
        );
        while round.len() < slots
            && let Some(&(next, _)) = unsent.front()
        {
            self.ring.back_mut().map_or(Ok(()), |slot| slot.close())?;
            let oldest = (self.ring.len() >= RING - 1 + slots).then(|| self.ring.pop_front()).flatten();
            let memory: &dyn Remote = &*uploads[next].memory;
            let mut slot = oldest.map_or_else(|| memory.device()?.new_slot(), Ok)?;
            slot.reopen()?;
            round.push(cut(unsent, &mut *slot));
            self.ring.push_back(slot);
        }
        Ok(round)
    }
}

/// Takes from the front of `unsent` what the slot has room for.
fn cut(unsent: &mut VecDeque<(usize, Range<usize>)>, slot: &mut dyn Slot) -> Vec<Cut> {
    let (mut cuts, mut room) = (Vec::new(), room_of(slot));
    while let Some((upload, rest)) = unsent.front_mut()
        && let Some(place) = place(rest.len(), room.clone())
    {
        cuts.push(Cut { upload: *upload, range: rest.start..rest.start + place.len(), start: place.start });
        (rest.start, room.start) = (rest.start + place.len(), place.end);
        if rest.start == rest.end {
            unsent.pop_front();
        }
    }
    cuts
}

fn decode(
    uploads: &[Upload<'_>],
    round: &[Vec<Cut>],
    slots: &mut [Box<dyn Slot>],
    checksum: &mut RunningChecksum,
) -> Result<()> {
    let parts = places(round, slots).map(|(cut, out)| Part {
        source: uploads[cut.upload].array.source(),
        start: cut.range.start,
        out,
    });
    fill_parts(parts.collect(), checksum, false)?;
    for (cut, bytes) in places(round, slots).filter(|(cut, _)| uploads[cut.upload].is_native) {
        normalize(uploads[cut.upload].array.dtype(), bytes);
    }
    Ok(())
}

/// Each cut, and its part of its slot's room.
fn places<'a>(
    round: &'a [Vec<Cut>],
    slots: &'a mut [Box<dyn Slot>],
) -> impl Iterator<Item = (&'a Cut, &'a mut [u8])> {
    round.iter().zip(slots).flat_map(|(cuts, slot)| {
        let (mut position, mut rest) = (slot.used_len(), slot.room());
        cuts.iter().map(move |cut| {
            let gap = cut.start - std::mem::replace(&mut position, cut.start + cut.range.len());
            (cut, &mut rest.split_off_mut(..gap + cut.range.len()).unwrap_or_default()[gap..])
        })
    })
}
