//! candle's CUDA tensors as memory that the ring can copy.

use std::ops::Range;

use candle_core::{CudaStorage, Storage, Tensor};
use treepack_codec::internal::{Remote, RemoteMut, Slot};
use treepack_device::cudarc::driver::CudaSlice;
use treepack_device::internal::Cuda;

use super::elements::{extent, outside_its_storage, with_element};
use super::from_candle;
use super::restore::{StorageMut, change};
use crate::Result;

/// With its own feature `cuda`, candle has methods of these names, and they win over a trait's.
///
/// That feature needs a CUDA toolkit to build, so it is the user's to turn on, and no `cfg` here can see it.
#[allow(dead_code)]
trait WithoutCuda {
    fn as_cuda_slice<T>(&self) -> candle_core::Result<&CudaSlice<T>> {
        Err(candle_core::Error::NotCompiledWithCudaSupport)
    }

    fn as_cuda_slice_mut<T>(&mut self) -> candle_core::Result<&mut CudaSlice<T>> {
        Err(candle_core::Error::NotCompiledWithCudaSupport)
    }
}

impl WithoutCuda for CudaStorage {}

/// A contiguous tensor on a CUDA device.
pub(super) struct CudaTensor(pub Tensor);

impl CudaTensor {
    fn with_memory<R>(&self, work: impl FnOnce(&dyn Remote) -> Result<R>) -> Result<R> {
        let (storage, layout) = self.0.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { return Err(outside_its_storage()) };
        with_element!(self.0.dtype(), T => {
            let all = storage.as_cuda_slice::<T>().map_err(from_candle)?;
            work(&Cuda(all.try_slice(extent(layout)).ok_or_else(outside_its_storage)?))
        })
    }
}

impl Remote for CudaTensor {
    fn byte_len(&self) -> usize {
        self.0.elem_count() * self.0.dtype().size_in_bytes()
    }

    fn new_slot(&self) -> Result<Box<dyn Slot>> {
        self.with_memory(|memory| memory.new_slot())
    }

    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        self.with_memory(|memory| memory.start_read(range, slot))
    }
}

impl RemoteMut for CudaTensor {
    fn start_write(&mut self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        change(&self.0, &mut |storage, layout| {
            let StorageMut::Cuda(storage) = storage else { return Err(outside_its_storage()) };
            with_element!(self.0.dtype(), T => {
                let all = storage.as_cuda_slice_mut::<T>().map_err(from_candle)?;
                let own = all.try_slice_mut(extent(layout)).ok_or_else(outside_its_storage)?;
                Cuda(own).start_write(range.clone(), slot)
            })
        })
    }
}
