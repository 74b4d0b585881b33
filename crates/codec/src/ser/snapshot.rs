//! A private copy of a value's tree, in memory that is used again for the next one.
//!
//! A device's arrays are copied to pinned slots, and stay there: a second copy would take longer than the first.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::vec::IntoIter;

use serde::Serialize;
use treepack_core::memory::{Available, Buffer, PageBuffer, prefault};
use treepack_core::remote::{Barrier, Demand, Frozen, Remote, Slot, start_next_read};
use treepack_core::source::{Integrity, Part, RunningChecksum, Source, fill_parts};
use treepack_core::{Error, Result};

use super::collect::Collector;
use super::outline::WriteSettings;
use crate::loan::ArrayRef;
use crate::tree::{Array, Data, Value};

/// The allocator uses smaller blocks again by itself.
const WORTH_KEEPING: usize = 16 << 10;

/// Empty until the snapshot's copies have ended.
type SharedSlot = Arc<OnceLock<Box<dyn Frozen>>>;

/// The memory of one snapshot at a time.
#[derive(Default)]
#[allow(missing_debug_implementations)]
pub struct SnapshotMemory {
    /// In the order of their arrays, which the next snapshot most likely has too.
    buffers: Vec<Arc<PageBuffer>>,
    slots: Vec<SharedSlot>,
}

impl SnapshotMemory {
    /// The tree of `value`, which shares nothing that can change. It uses the memory of the last one, if
    /// that has been dropped.
    pub fn take<T: Serialize + ?Sized>(&mut self, value: &T, settings: &WriteSettings) -> Result<Value> {
        let Self { buffers, slots } = std::mem::take(self);
        let (old_buffers, slots) = (buffers.into_iter(), slots.into_iter());
        let mut copier = Copier {
            old_buffers,
            spare_slots: slots.filter_map(Arc::into_inner).filter_map(OnceLock::into_inner).collect(),
            memory: self,
            filling: Vec::new(),
            barrier: Barrier::new(settings.skips_device_wait),
            room_used: 0,
            room_expected: 0,
        };
        let mut take = |array: &ArrayRef<'_>, _: Option<&Value>| {
            Ok(array.with_data(array.with_source(|source| copier.copy(source))?))
        };
        let mut tree = Collector::new(&settings.limits, &settings.registry, &mut take).collect(value)?;
        let others = changeable_arrays(&mut tree);
        let on_devices = others.iter().filter_map(|array| array.source().remote());
        copier.room_expected = on_devices.map(|remote| Demand::room_for(remote.byte_len())).sum();
        for array in others {
            *array = array.with_data(copier.copy(array.source())?);
        }
        copier.finish().map(|()| tree)
    }
}

/// A `Value` lends no array. Those that it has in host memory cannot change, and are shared.
fn changeable_arrays(tree: &mut Value) -> Vec<&mut Array> {
    let mut arrays = Vec::new();
    tree.collect_arrays(&|array| !array.is_fixed(), &mut arrays);
    arrays
}

/// The memory that a snapshot will need.
#[derive(Default)]
#[allow(missing_debug_implementations)]
pub struct SnapshotPlan {
    buffers: Vec<usize>,
    slots: Demand,
}

impl From<Demand> for SnapshotPlan {
    fn from(slots: Demand) -> Self {
        Self { slots, buffers: Vec::new() }
    }
}

impl SnapshotPlan {
    /// It reads no array.
    pub fn of<T: Serialize + ?Sized>(value: &T, settings: &WriteSettings) -> Result<Self> {
        let mut plan = Self::default();
        let mut take = |array: &ArrayRef<'_>, _: Option<&Value>| {
            array.with_source(|source| plan.add(source))?;
            Ok(array.with_data(Data::Awaited { turn: 0, len: array.byte_len() }))
        };
        let mut tree = Collector::new(&settings.limits, &settings.registry, &mut take).collect(value)?;
        let mut others =
            changeable_arrays(&mut tree).into_iter().filter(|array| array.awaited_turn().is_none());
        others.try_for_each(|array| plan.add(array.source())).map(|()| plan)
    }

    fn add(&mut self, source: &dyn Source) -> Result<()> {
        match source.remote() {
            Some(remote) => self.slots.add(source.len(), || remote.device())?,
            None => self.buffers.extend(Some(source.len()).filter(|&len| len >= WORTH_KEEPING)),
        }
        Ok(())
    }

    /// Whether there is nothing to allocate.
    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty() && self.slots.bytes == 0
    }

    /// As much of the memory as can be had before `stop` is set. The snapshot allocates the rest, or says why it cannot.
    pub fn allocate(self, stop: &AtomicBool) -> SnapshotMemory {
        let (mut memory, mut wanted) = (SnapshotMemory::default(), self.slots.bytes);
        let total = self.buffers.iter().fold(wanted as u64, |total, &len| total + len as u64);
        if Available::memory(total).after(total).is_err() {
            return memory;
        }
        while wanted > 0
            && !stop.load(Relaxed)
            && let Some(Ok(slots)) = self.slots.device.as_ref().map(|device| device.new_slots(wanted))
        {
            wanted = wanted.saturating_sub(slots.iter().map(|slot| slot.capacity()).sum());
            memory.slots.extend(slots.into_iter().map(|slot| Arc::new(slot.into())));
        }
        let buffers = self.buffers.into_iter().take_while(|_| !stop.load(Relaxed));
        for mut buffer in buffers.map_while(|len| PageBuffer::new(len).ok()) {
            prefault(&mut buffer);
            memory.buffers.push(Arc::new(buffer));
        }
        memory
    }
}

struct Copier<'a> {
    old_buffers: IntoIter<Arc<PageBuffer>>,
    spare_slots: VecDeque<Box<dyn Frozen>>,
    memory: &'a mut SnapshotMemory,
    /// One for each of the memory's slots.
    filling: Vec<Box<dyn Slot>>,
    barrier: Barrier,
    room_used: usize,
    /// For the arrays that are known to come.
    room_expected: usize,
}

impl Copier<'_> {
    fn copy(&mut self, source: &dyn Source) -> Result<Data> {
        match source.remote() {
            Some(remote) if source.len() > 0 => self.start_copies(remote),
            _ if source.len() < WORTH_KEEPING => Buffer::read(source, 1).map(Data::Memory),
            _ => self.copy_to_buffer(source),
        }
    }

    fn copy_to_buffer(&mut self, source: &dyn Source) -> Result<Data> {
        let old = self.old_buffers.next().and_then(Arc::into_inner).filter(|old| old.len() == source.len());
        let is_fresh = old.is_none();
        let mut buffer = old.map_or_else(|| PageBuffer::new(source.len()), Ok)?;
        fill_parts(
            vec![Part { source, start: 0, out: &mut buffer }],
            &mut RunningChecksum::default(),
            is_fresh,
        )?;
        let buffer = Arc::new(buffer);
        self.memory.buffers.push(buffer.clone());
        Ok(Data::Snapshot(Arc::new(Copied::Buffer(buffer))))
    }

    fn start_copies(&mut self, remote: &dyn Remote) -> Result<Data> {
        self.barrier.wait_for(remote)?;
        let (mut extents, mut done) = (Vec::new(), 0);
        while done < remote.byte_len() {
            let place = self
                .filling
                .last_mut()
                .map_or(Ok(None), |slot| start_next_read(remote, done, &mut **slot))?;
            let Some((place, slot)) = place.zip(self.memory.slots.last()) else {
                self.add_slot(remote, remote.byte_len() - done)?;
                continue;
            };
            extents.push(Extent {
                within_array: done..done + place.len(),
                slot: slot.clone(),
                start: place.start,
            });
            done += place.len();
            self.room_used += place.len();
            self.room_expected = self.room_expected.saturating_sub(Demand::room_for(place.len()));
        }
        Ok(Data::Snapshot(Arc::new(Copied::Slots(extents))))
    }

    fn add_slot(&mut self, remote: &dyn Remote, bytes_left: usize) -> Result<()> {
        if self.spare_slots.is_empty() {
            // serde does not say how much is to come, so then the blocks grow with what has.
            let wanted = if self.room_expected > 0 { self.room_expected } else { self.room_used / 4 };
            self.spare_slots = remote.device()?.new_slots(wanted.max(Demand::room_for(bytes_left)))?.into();
        }
        let slot = self.spare_slots.pop_front().ok_or_else(|| Error::invalid("the device gave no slot"))?;
        self.filling.push(slot.thaw());
        self.memory.slots.push(SharedSlot::default());
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.filling.iter_mut().try_for_each(|slot| slot.close())?;
        for (slot, shared) in self.filling.into_iter().zip(&self.memory.slots) {
            let frozen = slot.freeze()?;
            shared.get_or_init(|| frozen);
        }
        Ok(())
    }
}

enum Copied {
    Buffer(Arc<PageBuffer>),
    Slots(Vec<Extent>),
}

struct Extent {
    within_array: Range<usize>,
    slot: SharedSlot,
    start: usize,
}

impl Copied {
    /// As many bytes from `offset` on as are in one place.
    fn at(&self, offset: usize) -> Option<&[u8]> {
        match self {
            Self::Buffer(buffer) => buffer.get(offset..),
            Self::Slots(extents) => {
                let Extent { within_array, slot, start } =
                    extents.get(extents.partition_point(|extent| extent.within_array.end <= offset))?;
                slot.get()?.bytes().get(start + offset - within_array.start..start + within_array.len())
            }
        }
    }
}

impl Source for Copied {
    fn len(&self) -> usize {
        match self {
            Self::Buffer(buffer) => buffer.len(),
            Self::Slots(extents) => extents.last().map_or(0, |last| last.within_array.end),
        }
    }

    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.at(range.start)?.get(..range.len())
    }

    fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let bytes =
                self.at(offset).ok_or_else(|| Error::invalid("a snapshot was read before it was whole"))?;
            let part = out.split_off_mut(..out.len().min(bytes.len())).unwrap_or_default();
            part.copy_from_slice(&bytes[..part.len()]);
            offset += part.len();
        }
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }
}
