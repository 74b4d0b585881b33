//! Host memory that a GPU can copy to and from while the CPU goes on.
//!
//! The pages are our own, and the driver only registers them. So they can be huge, which is quicker to pin; a disk
//! can use them directly; a forked child does not keep them; and they still serve if the driver refuses.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CU_MEMHOSTREGISTER_PORTABLE, CUstreamCaptureMode};
use treepack_codec::{Error, ErrorKind, Result};
use treepack_core::memory::{Available, HUGE_PAGE, PageBuffer, prefault};
use treepack_core::parallel::in_order;

use crate::driver::{OrFail, drop_in_context, in_context};
use crate::usage::{PAGEABLE, PINNED};

pub(crate) struct Block {
    start: *mut u8,
    len: usize,
    /// Only kept: the bytes are reached through `start`.
    pages: ManuallyDrop<PageBuffer>,
    /// The one that the pages are registered in, if they are.
    context: Option<Arc<CudaContext>>,
}

// SAFETY: it owns its memory, which any thread may free.
unsafe impl Send for Block {}
// SAFETY: it only gives out a pointer.
unsafe impl Sync for Block {}

impl Block {
    /// Zeroed bytes.
    pub fn new(len: usize, context: &Arc<CudaContext>) -> Result<Self> {
        let available = Available::memory(len as u64);
        if available.after(len as u64).is_err() {
            return Err(Error::new(
                ErrorKind::Limit,
                format_args!(
                    "out of host memory: copying the GPU's arrays needs {len} more bytes, and only {available}; give \
                     the process more memory, or have its manager take no snapshot, with `saves_in_flight` of 0"
                ),
            ));
        }
        let mut pages = PageBuffer::new(len)?;
        // The driver would fault them in on one thread, with its lock held against the caller's launches.
        in_order(len, pages.chunks_mut(HUGE_PAGE), prefault, Ok::<(), Error>)?;
        let mut block =
            Self { start: pages.as_mut_ptr(), len, pages: ManuallyDrop::new(pages), context: None };
        let registered = in_context(context, || {
            // Portable, to serve every GPU.
            // SAFETY: the pages stay mapped until they have been unregistered.
            beside_captures(|| unsafe {
                sys::cuMemHostRegister_v2(block.start.cast(), len, CU_MEMHOSTREGISTER_PORTABLE)
            })
            .result()
            .or_cannot(format_args!("pin {len} bytes of host memory"))
            .map(|()| block.context = Some(context.clone()))
        });
        block.counter().fetch_add(len, Relaxed);
        match registered {
            Err(error) if block.context.is_some() => return Err(error),
            Err(error) => tracing::warn!(%error, "copies go through pageable memory, which is slower"),
            Ok(()) => {}
        }
        Ok(block)
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn counter(&self) -> &'static AtomicUsize {
        if self.context.is_some() { &PINNED } else { &PAGEABLE }
    }
}

/// While another thread captures a CUDA graph, a call that pins memory would otherwise fail, and end that capture.
fn beside_captures<R>(call: impl FnOnce() -> R) -> R {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it only swaps `mode` with the thread's own.
    let mut exchange = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result().is_ok();
    let is_relaxed = exchange();
    (call(), is_relaxed && exchange()).0
}

impl Drop for Block {
    fn drop(&mut self) {
        struct Unregister<'a>(*mut u8, &'a mut bool);
        impl Drop for Unregister<'_> {
            fn drop(&mut self) {
                // SAFETY: a slot lets go of its block only when no copy is using it.
                *self.1 =
                    beside_captures(|| unsafe { sys::cuMemHostUnregister(self.0.cast()) }).result().is_ok();
            }
        }
        self.counter().fetch_sub(self.len, Relaxed);
        let mut is_ours = self.context.is_none();
        if let Some(context) = self.context.take() {
            drop_in_context(context.cu_ctx(), (Unregister(self.start, &mut is_ours), context));
        }
        // Otherwise the driver would take whatever is mapped there next for these pages.
        if is_ours {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.pages) };
        }
    }
}
