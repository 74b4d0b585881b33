//! Pinned host memory, which copies fill or drain while the threads work on other slots.
#![allow(unsafe_code)]

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUevent, CUevent_flags};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use treepack_codec::Result;
use treepack_codec::ext::{Frozen, Slot};
use treepack_core::parallel::lock;

use crate::driver::{OrFail, device_error, drop_in_context, in_context};
use crate::pinned::Block;

/// The threads meet at the end of each slot, so it holds many of their jobs.
const SLOT_BYTES: usize = 16 << 20;
/// The driver holds its lock while it pins a block, and the caller's other calls wait for that.
const MAX_BLOCK_BYTES: usize = 256 << 20;
/// The largest ring. Pinning is too slow to do for each save.
const MAX_KEPT: usize = 5;

/// Blocks of one slot.
static POOL: Mutex<Vec<Arc<Block>>> = Mutex::new(Vec::new());

pub(crate) fn release_pool() {
    lock(&POOL).clear();
}

/// A stream that has copies for a slot.
struct User {
    stream: Arc<CudaStream>,
    /// Recorded after the last of them, once the slot is closed.
    event: Option<Event>,
}

struct Event(CUevent);

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is its only handle, and its `User` keeps the context.
        let _ = unsafe { result::event::destroy(self.0) };
    }
}

impl User {
    fn record(&mut self) -> Result<CUevent> {
        if let Some(event) = &self.event {
            return Ok(event.0);
        }
        let record = || {
            let event = Event(result::event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING)?);
            // SAFETY: both are alive, and of the current context.
            unsafe { result::event::record(event.0, self.stream.cu_stream()) }.map(|()| event)
        };
        let event = in_context(self.stream.context(), || record().or_cannot("mark the end of a copy"))?;
        Ok(self.event.insert(event).0)
    }

    fn wait(&mut self) -> Result<()> {
        let event = self.record()?;
        // SAFETY: `self` keeps the event.
        self.until(|| unsafe { result::event::synchronize(event) })
    }

    /// For when there is no event to be had. It also waits for whatever came after the copies.
    fn wait_for_the_stream(&self) -> Result<()> {
        // SAFETY: `self` keeps the stream.
        self.until(|| unsafe { result::stream::synchronize(self.stream.cu_stream()) })
    }

    fn until(&self, done: impl FnOnce() -> Result<(), DriverError>) -> Result<()> {
        let context = self.stream.context();
        in_context(context, || done().or_cannot(format_args!("finish a copy on GPU {}", context.ordinal())))
    }

    fn leave(self) {
        let Self { stream, event } = self;
        drop_in_context(stream.context().cu_ctx(), (event, stream));
    }
}

pub(crate) struct PinnedSlot {
    block: ManuallyDrop<Arc<Block>>,
    /// Inside the block. No other slot has any of its bytes.
    start: *mut u8,
    used: usize,
    /// A copy was given a part that it may not have filled.
    has_gap: bool,
    users: Vec<User>,
}

impl PinnedSlot {
    pub fn from_pool(context: &Arc<CudaContext>) -> Result<Self> {
        let kept = lock(&POOL).pop();
        Ok(Self::at(kept.map_or_else(|| Block::new(SLOT_BYTES, context).map(Arc::new), Ok)?, 0))
    }

    pub fn in_one_block(bytes: usize, context: &Arc<CudaContext>) -> Result<impl Iterator<Item = Self>> {
        let len = bytes.clamp(1, MAX_BLOCK_BYTES).next_multiple_of(SLOT_BYTES);
        let block = Arc::new(Block::new(len, context)?);
        Ok((0..len).step_by(SLOT_BYTES).map(move |offset| Self::at(block.clone(), offset)))
    }

    fn at(block: Arc<Block>, offset: usize) -> Self {
        let start = block.start().wrapping_add(offset);
        Self { block: ManuallyDrop::new(block), start, used: 0, has_gap: false, users: Vec::new() }
    }

    pub fn of(slot: &mut dyn Slot) -> Result<&mut Self> {
        (slot as &mut dyn Any).downcast_mut().ok_or_else(|| device_error("the slot is not a CUDA one"))
    }

    /// Gives the front of the room to `start`, which puts copies on streams to fill or drain it.
    pub fn give(&mut self, len: usize, start: impl FnOnce(&mut Given<'_>) -> Result<()>) -> Result<()> {
        if len > SLOT_BYTES - self.used {
            return Err(device_error("a copy is larger than the room in its slot"));
        }
        let mut given = Given { start: self.start.wrapping_add(self.used), users: &mut self.users };
        let had_gap = std::mem::replace(&mut self.has_gap, true);
        self.used += len;
        start(&mut given).map(|()| self.has_gap = had_gap)
    }

    fn wait_for_users(&mut self) -> Result<()> {
        self.users.iter_mut().try_for_each(User::wait)?;
        self.users.drain(..).for_each(User::leave);
        Ok(())
    }
}

/// A part of a slot.
pub(crate) struct Given<'a> {
    start: *mut u8,
    users: &'a mut Vec<User>,
}

impl Given<'_> {
    /// Its address, for a copy on `stream`. The slot then leaves it alone until that copy has ended.
    pub fn for_copy_on(&mut self, stream: &Arc<CudaStream>) -> *mut u8 {
        if !self.users.iter().any(|user| user.event.is_none() && user.stream == *stream) {
            self.users.push(User { stream: stream.clone(), event: None });
        }
        self.start
    }
}

impl Slot for PinnedSlot {
    fn used_len(&self) -> usize {
        self.used
    }

    fn skip(&mut self, len: usize) {
        self.used = SLOT_BYTES.min(self.used.saturating_add(len));
    }

    fn room(&mut self) -> &mut [u8] {
        // SAFETY: it is inside the block, which starts as zeros, and no copy has been given any of it.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(self.used), SLOT_BYTES - self.used) }
    }

    fn close(&mut self) -> Result<()> {
        self.users.iter_mut().try_for_each(|user| user.record().map(drop))
    }

    fn wait(&mut self) -> Result<&[u8]> {
        self.wait_for_users()?;
        if self.has_gap {
            return Err(device_error("a copy could not be started"));
        }
        // SAFETY: it is inside the block, and every copy has ended.
        Ok(unsafe { std::slice::from_raw_parts(self.start, self.used) })
    }

    fn reopen(&mut self) -> Result<()> {
        self.wait_for_users()?;
        (self.used, self.has_gap) = (0, false);
        Ok(())
    }

    fn freeze(mut self: Box<Self>) -> Result<Box<dyn Frozen>> {
        self.wait()?;
        Ok(Box::new(Idle(*self)))
    }
}

/// It has no users, so it is only its memory.
struct Idle(PinnedSlot);

// SAFETY: with no users it has no events, and any thread may own the memory.
unsafe impl Send for Idle {}
// SAFETY: nothing writes to the memory until `thaw`, which takes it back whole.
unsafe impl Sync for Idle {}

impl Frozen for Idle {
    fn bytes(&self) -> &[u8] {
        // SAFETY: `freeze` has had these same bytes from `wait`.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.used) }
    }

    fn capacity(&self) -> usize {
        SLOT_BYTES
    }

    fn thaw(mut self: Box<Self>) -> Box<dyn Slot> {
        self.0.used = 0;
        Box::new(self.0)
    }
}

impl Drop for PinnedSlot {
    fn drop(&mut self) {
        let mut is_idle = true;
        for mut user in self.users.drain(..) {
            is_idle &= user.wait().or_else(|_| user.wait_for_the_stream()).is_ok();
            user.leave();
        }
        // Memory that a copy may still write to can be neither used again nor freed.
        if is_idle {
            // SAFETY: the field is not used again.
            let (block, mut pool) = (unsafe { ManuallyDrop::take(&mut self.block) }, lock(&POOL));
            if pool.len() < MAX_KEPT && block.len() == SLOT_BYTES {
                pool.push(block);
            }
        }
    }
}
