//! candle's CUDA tensors as memory that the ring can copy.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use candle_core::{CudaStorage, Layout, Storage, Tensor};
use treepack_codec::ext::{Remote, RemoteDevice, RemoteMut, Slot};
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

/// A tensor on a CUDA device. Only a contiguous one can be written.
pub(crate) struct CudaTensor {
    tensor: Tensor,
    /// Made when it is first read, which is after the wait for the GPU.
    contiguous: OnceLock<Tensor>,
}

pub(crate) fn target(tensor: Tensor) -> Result<Target<'static>> {
    let shape = tensor.dims().to_vec();
    Target::remote(dtype_of(tensor.dtype())?, &shape, CudaTensor::new(tensor)).map(Target::native)
}

impl CudaTensor {
    pub fn new(tensor: Tensor) -> Self {
        Self { tensor, contiguous: OnceLock::new() }
    }
}

/// Shows `work` the range of the tensor's storage that `range` gives for its layout.
fn with_memory<R>(
    tensor: &Tensor,
    range: impl FnOnce(&Layout) -> Range<usize>,
    work: impl FnOnce(&dyn Remote) -> Result<R>,
) -> Result<R> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { return Err(outside_its_storage()) };
    with_element!(tensor.dtype(), T => {
        let all = storage.as_cuda_slice::<T>().map_err(from_candle)?;
        work(&CudaMemory(all.try_slice(range(layout)).ok_or_else(outside_its_storage)?))
    })
}

impl Remote for CudaTensor {
    fn byte_len(&self) -> usize {
        self.tensor.elem_count() * self.tensor.dtype().size_in_bytes()
    }

    fn devices(&self) -> Result<Vec<Arc<dyn RemoteDevice>>> {
        with_memory(&self.tensor, |_| 0..0, |memory| memory.devices())
    }

    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        if self.contiguous.get().is_none() {
            let _ = self.contiguous.set(self.tensor.detach().contiguous().map_err(from_candle)?);
        }
        with_memory(self.contiguous.wait(), extent, |memory| memory.start_read(range, slot))
    }
}

impl RemoteMut for CudaTensor {
    fn start_write(&mut self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        change(&self.tensor, &mut |storage, layout| {
            let StorageMut::Cuda(storage) = storage else { return Err(outside_its_storage()) };
            with_element!(self.tensor.dtype(), T => {
                let all = storage.as_cuda_slice_mut::<T>().map_err(from_candle)?;
                let own = all.try_slice_mut(extent(layout)).ok_or_else(outside_its_storage)?;
                CudaMemory(own).start_write(range.clone(), slot)
            })
        })
    }
}
