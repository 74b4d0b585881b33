//! A private copy of a value's tree, in memory that is used again for the next one.
//!
//! A device's arrays are copied to pinned slots, and stay there: a second copy would take longer than the first.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::vec::IntoIter;

use serde::Serialize;
use treepack_core::memory::{Buffer, PageBuffer};
use treepack_core::remote::{Frozen, Remote, Slot};
use treepack_core::source::{Integrity, Part, RunningChecksum, Source, fill_parts};
use treepack_core::{Error, Result};

use super::collect::Collector;
use super::outline::WriteSettings;
use crate::loan::ArrayRef;
use crate::tree::{Data, Value};

/// The allocator uses smaller blocks again by itself.
const WORTH_KEEPING: usize = 16 << 10;

/// What a disk needs of an address, to write straight from it.
const PAGE: usize = 4 << 10;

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
        let (old_buffers, old_slots) = (buffers.into_iter(), slots.into_iter());
        let mut copier = Copier { old_buffers, old_slots, memory: self, filling: Vec::new(), used: 0 };
        let mut take = |array: &ArrayRef<'_>, _: Option<&Value>| {
            Ok(array.with_data(array.with_source(|source| copier.copy(source))?))
        };
        let mut tree = Collector::new(&settings.limits, &settings.registry, &mut take).collect(value)?;

        // A `Value` lends no array. Those that it has in host memory cannot change, and are shared.
        let mut others = Vec::new();
        tree.collect_arrays(&|array| !array.is_fixed(), &mut others);
        for array in others {
            *array = array.with_data(copier.copy(array.source())?);
        }
        copier.finish().map(|()| tree)
    }
}

struct Copier<'a> {
    old_buffers: IntoIter<Arc<PageBuffer>>,
    old_slots: IntoIter<SharedSlot>,
    memory: &'a mut SnapshotMemory,
    /// One for each of the memory's slots.
    filling: Vec<Box<dyn Slot>>,
    /// Of the last of them.
    used: usize,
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
        let (mut extents, mut done) = (Vec::new(), 0);
        // A large array starts at a page. A slot's room goes only to copies, so one fills the gap.
        let gap = self.used.next_multiple_of(PAGE) - self.used;
        if let Some(slot) = self.filling.last_mut().filter(|slot| (1..=slot.room_len()).contains(&gap))
            && remote.byte_len() >= PageBuffer::MIN_MAPPED
        {
            remote.start_read(0..gap, &mut **slot)?;
            self.used += gap;
        }
        while done < remote.byte_len() {
            let room = self.filling.last_mut().map_or(0, |slot| slot.room_len());
            let len = room.min(remote.byte_len() - done);
            let (Some(slot), Some(shared), 1..) = (self.filling.last_mut(), self.memory.slots.last(), len)
            else {
                self.add_slot(remote)?;
                continue;
            };
            remote.start_read(done..done + len, &mut **slot)?;
            extents.push(Extent { within_array: done..done + len, slot: shared.clone(), start: self.used });
            (done, self.used) = (done + len, self.used + len);
        }
        Ok(Data::Snapshot(Arc::new(Copied::Slots(extents))))
    }

    fn add_slot(&mut self, remote: &dyn Remote) -> Result<()> {
        let old = self.old_slots.next().and_then(Arc::into_inner).and_then(OnceLock::into_inner);
        self.filling.push(old.map_or_else(|| remote.new_slot(), |old| Ok(old.thaw()))?);
        self.memory.slots.push(SharedSlot::default());
        self.used = 0;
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
