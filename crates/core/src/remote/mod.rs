//! Arrays in memory that the host cannot address, such as a GPU's.
//!
//! Their bytes pass through a ring of slots. Copies are started and waited for on the calling thread
//! alone; the other threads only see slots that no copy is using.

mod demand;

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Mutex};

pub use self::demand::Demand;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::parallel::lock;

/// One slot for the threads, one for the copy under way, and one to even out their pace.
pub const RING: usize = 3;

/// Copies are cut at multiples of this: whole elements of any number, whole groups of base64, and whole
/// checksummed blocks of a step.
const GRAIN: usize = 384 << 10;

/// What a disk needs of an address, to read or write there with no copy.
const PAGE: usize = 4 << 10;

/// At least 1 MiB of host memory, which copies fill or drain from front to back. Dropping it waits for them.
pub trait Slot: Any {
    /// The size of the part that has been given to copies, or skipped.
    fn used_len(&self) -> usize;

    /// Passes over the front of the room.
    fn skip(&mut self, len: usize);

    /// The part that no copy has been given yet.
    fn room(&mut self) -> &mut [u8];

    /// Says that no more copies are coming, so that a later wait need not cover later work.
    fn close(&mut self) -> Result<()>;

    /// Waits for the copies, and returns the part that they were given.
    fn wait(&mut self) -> Result<&[u8]>;

    /// Waits for the copies, and makes all of the slot room again.
    fn reopen(&mut self) -> Result<()>;

    /// Waits for the copies, and keeps what they gave for any thread to read.
    fn freeze(self: Box<Self>) -> Result<Box<dyn Frozen>>;
}

/// A slot that no copy is using.
pub trait Frozen: Send + Sync {
    /// The part that the copies were given.
    fn bytes(&self) -> &[u8];

    /// The size of the whole slot.
    fn capacity(&self) -> usize;

    /// The slot, empty again.
    fn thaw(self: Box<Self>) -> Box<dyn Slot>;
}

/// A device, such as one GPU.
pub trait RemoteDevice: Send + Sync {
    /// The same for every handle on one device, and different for any other.
    fn id(&self) -> usize;

    /// Waits for all the work that has been queued on it.
    fn synchronize(&self) -> Result<()>;

    /// An empty slot.
    fn new_slot(&self) -> Result<Box<dyn Slot>>;

    /// At least one empty slot, from one allocation. They hold `bytes` unless that is more than it takes at once.
    fn new_slots(&self, bytes: usize) -> Result<Vec<Box<dyn Frozen>>>;
}

/// Memory that can be copied to a slot.
pub trait Remote: Send + Sync {
    /// The size of the memory.
    fn byte_len(&self) -> usize;

    /// The devices that it is on. A slot of any of them serves them all.
    fn devices(&self) -> Result<Vec<Arc<dyn RemoteDevice>>>;

    /// Starts to copy `range` to the front of the slot's room, after the work already queued on this
    /// memory. The copy gives these bytes even if the memory is freed as soon as this returns.
    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()>;
}

impl dyn Remote + '_ {
    /// The first of its devices.
    pub fn device(&self) -> Result<Arc<dyn RemoteDevice>> {
        self.devices()?.into_iter().next().ok_or_else(|| Error::invalid("the memory is on no device"))
    }
}

/// Memory that can also be copied to.
pub trait RemoteMut: Remote {
    /// Starts to copy the front of the slot's room to `range`, after the work already queued.
    fn start_write(&mut self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()>;
}

impl<M: Remote + ?Sized> Remote for &mut M {
    fn byte_len(&self) -> usize {
        (**self).byte_len()
    }

    fn devices(&self) -> Result<Vec<Arc<dyn RemoteDevice>>> {
        (**self).devices()
    }

    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        (**self).start_read(range, slot)
    }
}

impl<M: RemoteMut + ?Sized> RemoteMut for &mut M {
    fn start_write(&mut self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        (**self).start_write(range, slot)
    }
}

/// Memory that an array owns.
pub trait Resident: RemoteMut + Any {}

/// Where a load puts the arrays that are marked for a device.
pub trait Destination: Any + Debug + Send + Sync {
    /// Memory with any content, or `None` to leave the array on the host.
    fn allocate(&self, dtype: &DType, bytes: usize) -> Result<Option<Box<dyn Resident>>>;
}

/// Waits for each device once, before the first copy. A copy itself comes after the work on only one stream.
#[derive(Default)]
pub struct Barrier {
    is_skipped: bool,
    passed: Mutex<Vec<usize>>,
}

impl Barrier {
    /// With `is_skipped`, it never waits.
    pub fn new(is_skipped: bool) -> Self {
        Self { is_skipped, passed: Mutex::default() }
    }

    /// Waits for those of the memory's devices that it has not waited for yet.
    pub fn wait_for(&self, remote: &dyn Remote) -> Result<()> {
        if self.is_skipped || remote.byte_len() == 0 {
            return Ok(());
        }
        let mut passed = lock(&self.passed);
        for device in remote.devices()? {
            if !passed.contains(&device.id()) {
                device.synchronize()?;
                passed.push(device.id());
            }
        }
        Ok(())
    }
}

/// Reads a range, after all the work on its devices.
pub fn read_remote(remote: &dyn Remote, mut offset: usize, out: &mut [u8]) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    Barrier::default().wait_for(remote)?;
    let mut slot = remote.device()?.new_slot()?;
    for part in out.chunks_mut(slot.room().len()) {
        slot.reopen()?;
        remote.start_read(offset..offset + part.len(), &mut *slot)?;
        part.copy_from_slice(slot.wait()?);
        offset += part.len();
    }
    Ok(())
}

/// Where one copy puts all or some of `wanted` bytes, in the `room` of a slot. `None` if there is too little.
pub fn place(wanted: usize, room: Range<usize>) -> Option<Range<usize>> {
    let start = room.start.next_multiple_of(alignment(wanted));
    let left = room.end.saturating_sub(start);
    let len = if wanted <= left { wanted } else { left / GRAIN * GRAIN };
    (len > 0).then_some(start..start + len)
}

/// A slot's room, counted from the slot's start.
pub fn room_of(slot: &mut dyn Slot) -> Range<usize> {
    slot.used_len()..slot.used_len() + slot.room().len()
}

/// Starts to copy as much from `offset` on as the slot has room for, and says where in the slot that goes.
pub fn start_next_read(
    remote: &dyn Remote,
    offset: usize,
    slot: &mut dyn Slot,
) -> Result<Option<Range<usize>>> {
    let Some(place) = place(remote.byte_len() - offset, room_of(slot)) else { return Ok(None) };
    slot.skip(place.start - slot.used_len());
    remote.start_read(offset..offset + place.len(), slot).map(|()| Some(place))
}

/// A device copies more slowly from the middle of a cache line.
fn alignment(len: usize) -> usize {
    if len >= 16 * PAGE { PAGE } else { 128 }
}
