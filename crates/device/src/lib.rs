//! CUDA arrays for `treepack`, which re-exports what programs need as `treepack::cuda`.
//!
//! The codec drives the copies; this crate gives it pinned slots and device memory. Each copy goes on its
//! array's own stream. That puts it after the work that produced the array and before the array is freed,
//! with no stream of our own to join.

mod array;
mod destination;
mod driver;
mod dynamic;
mod gpu;
mod join;
mod memory;
mod pinned;
mod slot;
mod transfer;
mod usage;
mod view;

pub use cudarc;

pub use crate::array::{DeviceArray, DeviceElement};
pub use crate::destination::{Device, device_count};
pub use crate::dynamic::DynDeviceArray;
pub use crate::gpu::foreign_gpu;
pub use crate::join::join;
pub use crate::memory::ForeignMemory;
pub use crate::transfer::{CudaBytes, CudaBytesMut, CudaMemory};
pub use crate::usage::usage;
pub use crate::view::{DeviceView, byte_target, target};

/// Frees what treepack keeps between calls: up to 80 MiB of pinned memory, and its hold on each GPU's
/// context, unless arrays on that GPU are still alive. A later save or load makes them again.
pub fn release_buffers() {
    slot::release_pool();
    destination::release_unused_gpus();
}
