//! Arrays in memory that the host cannot address, such as a GPU's.
//!
//! Their bytes pass through a ring of slots. Copies are started and waited for on the calling thread
//! alone; the other threads only see slots that no copy is using.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;

use crate::dtype::DType;
use crate::error::Result;

/// One slot for the threads, one for the copy under way, and one to even out their pace.
pub const RING: usize = 3;

/// Copies are cut at multiples of this: whole elements of any number, and whole groups of base64.
const GRAIN: usize = 96;

/// Host memory that copies fill or drain from front to back. Dropping it waits for them.
pub trait Slot: Any {
    /// The size of the [`room`](Self::room). Unlike that, it never has to clear new memory.
    fn room_len(&self) -> usize;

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

    /// The slot, empty again.
    fn thaw(self: Box<Self>) -> Box<dyn Slot>;
}

/// Memory that can be copied to a slot.
pub trait Remote: Send + Sync {
    /// The size of the memory.
    fn byte_len(&self) -> usize;

    /// An empty slot.
    fn new_slot(&self) -> Result<Box<dyn Slot>>;

    /// Starts to copy `range` to the front of the slot's room, after the work already queued on this
    /// memory. The copy gives these bytes even if the memory is freed as soon as this returns.
    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()>;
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

    fn new_slot(&self) -> Result<Box<dyn Slot>> {
        (**self).new_slot()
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

/// Reads a range and waits for it.
pub fn read_remote(remote: &dyn Remote, mut offset: usize, out: &mut [u8]) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let mut slot = remote.new_slot()?;
    for part in out.chunks_mut(slot.room_len()) {
        slot.reopen()?;
        remote.start_read(offset..offset + part.len(), &mut *slot)?;
        part.copy_from_slice(slot.wait()?);
        offset += part.len();
    }
    Ok(())
}

/// How much of `wanted` bytes one copy can put in the slot.
pub fn fitting(wanted: usize, room: usize) -> usize {
    if wanted <= room { wanted } else { room / GRAIN * GRAIN }
}
