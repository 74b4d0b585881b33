//! A GPU as the codec sees it: something to wait for, and to get slots from.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result};
use treepack_codec::Result;
use treepack_codec::ext::{Frozen, RemoteDevice, Slot};

use crate::destination::with_untracked_context;
use crate::driver::{OrFail, check_is_shared, drop_in_context, in_context};
use crate::slot::PinnedSlot;

pub(crate) struct Gpu(ManuallyDrop<Arc<CudaContext>>);

impl Gpu {
    pub fn of(context: Arc<CudaContext>) -> Arc<dyn RemoteDevice> {
        Arc::new(Self(ManuallyDrop::new(context)))
    }
}

/// The GPU with this ordinal, for memory that another library has there. Fails if our driver cannot reach that.
pub fn foreign_gpu(ordinal: usize) -> Result<Arc<dyn RemoteDevice>> {
    check_is_shared().and_then(|()| with_untracked_context(ordinal, |context| Ok(Gpu::of(context))))
}

impl RemoteDevice for Gpu {
    fn id(&self) -> usize {
        self.0.cu_ctx().addr()
    }

    fn synchronize(&self) -> Result<()> {
        let action = format_args!("wait for the work on GPU {}", self.0.ordinal());
        in_context(&self.0, || result::ctx::synchronize().or_cannot(action))
    }

    fn new_slot(&self) -> Result<Box<dyn Slot>> {
        Ok(Box::new(PinnedSlot::from_pool(&self.0)?))
    }

    fn new_slots(&self, bytes: usize) -> Result<Vec<Box<dyn Frozen>>> {
        PinnedSlot::in_one_block(bytes, &self.0)?.map(|slot| Box::new(slot).freeze()).collect()
    }
}

/// The last handle on a context binds it to the thread as it goes.
impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        if let Some(last) = Arc::into_inner(unsafe { ManuallyDrop::take(&mut self.0) }) {
            drop_in_context(last.cu_ctx(), last);
        }
    }
}
