//! Pinned host memory, which copies fill or drain while the threads work on other slots.
#![allow(unsafe_code)]

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_PORTABLE, CUevent, CUevent_flags};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use treepack_codec::Result;
use treepack_codec::ext::{Frozen, Slot};

use crate::driver::{OrFail, device_error, drop_in_context, in_context};

/// The threads meet at the end of each slot, so it holds many of their jobs.
const SLOT_BYTES: usize = 16 << 20;
/// A ring, and one more for an array that goes from a GPU to a GPU. Pinning is too slow to do per save.
const MAX_KEPT: usize = 4;

static POOL: Mutex<Vec<Pinned>> = Mutex::new(Vec::new());

fn pool() -> MutexGuard<'static, Vec<Pinned>> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn release_pool() {
    pool().clear();
}

struct Pinned {
    start: NonNull<u8>,
    /// The driver does not initialise the memory. It has been from here to its end.
    initialised_from: usize,
    /// The memory lasts only as long as the context that it was pinned in.
    context: ManuallyDrop<Arc<CudaContext>>,
}

// SAFETY: it owns its memory, which any thread may use or free.
unsafe impl Send for Pinned {}

impl Pinned {
    fn new(context: &Arc<CudaContext>) -> Result<Self> {
        in_context(context, || {
            // Portable, to serve every GPU; not write-combined, which the CPU reads very slowly.
            // SAFETY: no byte is lent until `room` has cleared it or a copy has filled it.
            let start = unsafe { result::malloc_host(SLOT_BYTES, CU_MEMHOSTALLOC_PORTABLE) }
                .or_cannot(format_args!("pin {SLOT_BYTES} bytes of host memory"))?;
            let start =
                NonNull::new(start.cast()).ok_or_else(|| device_error("the driver pinned no memory"))?;
            Ok(Self { start, initialised_from: SLOT_BYTES, context: ManuallyDrop::new(context.clone()) })
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        struct Free(NonNull<u8>);
        impl Drop for Free {
            fn drop(&mut self) {
                // SAFETY: a slot lets go of its memory only when no copy is using it.
                let _ = unsafe { result::free_host(self.0.as_ptr().cast()) };
            }
        }
        // SAFETY: the field is not used again.
        let context = unsafe { ManuallyDrop::take(&mut self.context) };
        drop_in_context(context.cu_ctx(), (Free(self.start), context));
    }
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
    memory: ManuallyDrop<Pinned>,
    /// How much of it has been given to copies.
    used: usize,
    /// A copy was given a part that it may not have filled.
    has_gap: bool,
    users: Vec<User>,
}

impl PinnedSlot {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let kept = pool().pop();
        let memory = ManuallyDrop::new(kept.map_or_else(|| Pinned::new(context), Ok)?);
        Ok(Self { memory, used: 0, has_gap: false, users: Vec::new() })
    }

    pub fn of(slot: &mut dyn Slot) -> Result<&mut Self> {
        (slot as &mut dyn Any).downcast_mut().ok_or_else(|| device_error("the slot is not a CUDA one"))
    }

    /// Has `start` put a copy on `stream` that fills the front of the room.
    pub fn fill(
        &mut self,
        len: usize,
        stream: &Arc<CudaStream>,
        start: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        let (part, had_gap) = (self.give(len, stream)?, std::mem::replace(&mut self.has_gap, true));
        start(part).map(|()| self.has_gap = had_gap)
    }

    /// Has `start` put a copy on `stream` that reads the front of the room.
    pub fn drain(
        &mut self,
        len: usize,
        stream: &Arc<CudaStream>,
        start: impl FnOnce(*const u8) -> Result<()>,
    ) -> Result<()> {
        self.initialise_room();
        start(self.give(len, stream)?)
    }

    /// Only the first load into this memory pays for it. A save has its copies fill the memory.
    fn initialise_room(&mut self) {
        let Pinned { start, initialised_from, .. } = &mut *self.memory;
        if self.used < *initialised_from {
            // SAFETY: it is inside the allocation, and no copy has been given any of it.
            unsafe { start.add(self.used).write_bytes(0, *initialised_from - self.used) };
            *initialised_from = self.used;
        }
    }

    fn wait_for_users(&mut self) -> Result<()> {
        self.users.iter_mut().try_for_each(User::wait)?;
        self.users.drain(..).for_each(User::leave);
        Ok(())
    }

    fn give(&mut self, len: usize, stream: &Arc<CudaStream>) -> Result<*mut u8> {
        if len > SLOT_BYTES - self.used {
            return Err(device_error("a copy is larger than the room in its slot"));
        }
        if !self.users.iter().any(|user| user.event.is_none() && user.stream == *stream) {
            self.users.push(User { stream: stream.clone(), event: None });
        }
        self.used += len;
        Ok(self.memory.start.as_ptr().wrapping_add(self.used - len))
    }
}

impl Slot for PinnedSlot {
    fn room_len(&self) -> usize {
        SLOT_BYTES - self.used
    }

    fn room(&mut self) -> &mut [u8] {
        self.initialise_room();
        // SAFETY: it is inside the allocation, it is initialised, and no copy has been given any of it.
        unsafe {
            std::slice::from_raw_parts_mut(self.memory.start.as_ptr().add(self.used), SLOT_BYTES - self.used)
        }
    }

    fn close(&mut self) -> Result<()> {
        self.users.iter_mut().try_for_each(|user| user.record().map(drop))
    }

    fn wait(&mut self) -> Result<&[u8]> {
        self.wait_for_users()?;
        if self.has_gap {
            return Err(device_error("a copy from the GPU could not be started"));
        }
        // SAFETY: it is inside the allocation, every copy has ended, and each has filled its part or found it
        // initialised.
        Ok(unsafe { std::slice::from_raw_parts(self.memory.start.as_ptr(), self.used) })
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
        unsafe { std::slice::from_raw_parts(self.0.memory.start.as_ptr(), self.0.used) }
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
            let (memory, mut pool) = (unsafe { ManuallyDrop::take(&mut self.memory) }, pool());
            if pool.len() < MAX_KEPT {
                pool.push(memory);
            }
        }
    }
}
