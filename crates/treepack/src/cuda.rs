#![doc = include_str!("cuda.md")]

#[doc(no_inline)]
pub use treepack_device::cudarc;
#[doc(inline)]
pub use treepack_device::{
    CudaBytes, CudaBytesMut, CudaMemory, Device, DeviceArray, DeviceElement, DeviceView, DynDeviceArray,
    ForeignMemory, byte_target, device_count, join, release_buffers, target,
};
