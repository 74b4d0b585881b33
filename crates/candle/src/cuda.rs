//! candle's CUDA tensors as memory that the ring can copy.

use std::ops::Range;

use candle_core::{CudaStorage, Storage, Tensor};
use treepack_codec::ext::{Remote, RemoteMut, Slot};
use treepack_codec::{Result, Target};
use treepack_device::CudaMemory;
use treepack_device::cudarc::driver::CudaSlice;

use crate::elements::{dtype_of, extent, outside_its_storage, with_element};
use crate::from_candle;
use crate::restore::{StorageMut, change};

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
pub(crate) struct CudaTensor(pub Tensor);

pub(crate) fn target(tensor: Tensor) -> Result<Target<'static>> {
    let shape = tensor.dims().to_vec();
    Target::remote(dtype_of(tensor.dtype())?, &shape, CudaTensor(tensor)).map(Target::native)
}

impl CudaTensor {
    fn with_memory<R>(&self, work: impl FnOnce(&dyn Remote) -> Result<R>) -> Result<R> {
        let (storage, layout) = self.0.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { return Err(outside_its_storage()) };
        with_element!(self.0.dtype(), T => {
            let all = storage.as_cuda_slice::<T>().map_err(from_candle)?;
            work(&CudaMemory(all.try_slice(extent(layout)).ok_or_else(outside_its_storage)?))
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
                CudaMemory(own).start_write(range.clone(), slot)
            })
        })
    }
}
