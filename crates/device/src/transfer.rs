//! Starting copies between device memory and a slot.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::{self, CUdeviceptr, CUmemorytype, CUresult};
use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use treepack_codec::Result;
use treepack_codec::ext::{Remote, RemoteDevice, RemoteMut, Slot};
use treepack_core::view::Rows;

use crate::driver::{OrFail, copy_stream, device_error, in_context};
use crate::gpu::Gpu;
use crate::slot::{Given, PinnedSlot};
use crate::usage::{FROM_GPU, TO_GPU};

/// Device memory, seen as bytes.
pub trait CudaBytes: Send + Sync {
    /// All of it.
    fn bytes(&self) -> CudaView<'_, u8>;
}

/// Device memory that can be written as bytes. Whoever writes must leave valid elements.
pub trait CudaBytesMut: CudaBytes {
    /// All of it.
    fn bytes_mut(&mut self) -> CudaViewMut<'_, u8>;
}

fn always_fits<V>(view: Option<V>) -> V {
    view.unwrap_or_else(|| unreachable!("a slice has room for its own bytes"))
}

macro_rules! as_bytes {
    ($($slice:ty),*) => {$(
        impl<T: Send + Sync> CudaBytes for $slice {
            fn bytes(&self) -> CudaView<'_, u8> {
                // SAFETY: anything in device memory can be read as bytes.
                always_fits(unsafe { self.transmute(DeviceSlice::num_bytes(self)) })
            }
        }
    )*};
}

macro_rules! as_bytes_mut {
    ($($slice:ty),*) => {$(
        impl<T: Send + Sync> CudaBytesMut for $slice {
            fn bytes_mut(&mut self) -> CudaViewMut<'_, u8> {
                // SAFETY: uploads write whole arrays of the slice's own dtype.
                always_fits(unsafe { self.transmute_mut(DeviceSlice::num_bytes(self)) })
            }
        }
    )*};
}

as_bytes!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
as_bytes_mut!(CudaSlice<T>, CudaViewMut<'_, T>);

/// A cudarc slice or view as [`Remote`] memory, for the adapter of a framework that is built on cudarc.
#[derive(Debug)]
pub struct CudaMemory<B>(pub B);

impl<B: CudaBytes> Remote for CudaMemory<B> {
    fn byte_len(&self) -> usize {
        self.0.bytes().len()
    }

    fn devices(&self) -> Result<Vec<Arc<dyn RemoteDevice>>> {
        Ok(vec![Gpu::of(self.0.bytes().stream().context().clone())])
    }

    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        let (from, width) = (range.start, range.len());
        let row = Rows { from, to: 0, width, count: 1, from_pitch: width, to_pitch: width };
        // SAFETY: the row is all of the given part.
        PinnedSlot::of(slot)?.give(width, |given| unsafe { start_reading(&self.0.bytes(), row, given) })
    }
}

/// # Safety
///
/// The rows must go inside the given part of the slot.
pub(crate) unsafe fn start_reading(all: &CudaView<'_, u8>, rows: Rows, given: &mut Given<'_>) -> Result<()> {
    let Rows { from, to, width, count, from_pitch, to_pitch } = rows;
    let part = all.try_slice(from..from + (count - 1) * from_pitch + width).ok_or_else(out_of_bounds)?;
    let stream = &copy_stream(all.stream());
    let host = given.for_copy_on(stream).wrapping_add(to).cast();
    let rectangle = |device| sys::CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcHost: std::ptr::null(),
        srcDevice: device,
        srcArray: std::ptr::null_mut(),
        srcPitch: from_pitch,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
        dstHost: host,
        dstDevice: 0,
        dstArray: std::ptr::null_mut(),
        dstPitch: to_pitch,
        WidthInBytes: width,
        Height: count,
    };
    // SAFETY: the rows are inside `part`, and the caller has vouched for the other side.
    let copy = |device| unsafe {
        match count {
            1 => sys::cuMemcpyDtoHAsync_v2(host, device, width, stream.cu_stream()),
            _ => sys::cuMemcpy2DAsync_v2(&rectangle(device), stream.cu_stream()),
        }
    };
    FROM_GPU.fetch_add(width * count, Relaxed);
    enqueue(stream, "from", || part.device_ptr(stream), copy)
}

impl<B: CudaBytesMut> RemoteMut for CudaMemory<B> {
    fn start_write(&mut self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        let mut all = self.0.bytes_mut();
        let (stream, len) = (copy_stream(all.stream()), range.len());
        let mut part = all.try_slice_mut(range).ok_or_else(out_of_bounds)?;
        PinnedSlot::of(slot)?.give(len, |given| {
            let host = given.for_copy_on(&stream);
            // SAFETY: both ranges have this length.
            let copy =
                |device| unsafe { sys::cuMemcpyHtoDAsync_v2(device, host.cast(), len, stream.cu_stream()) };
            TO_GPU.fetch_add(len, Relaxed);
            enqueue(&stream, "to", || part.device_ptr_mut(&stream), copy)
        })
    }
}

fn out_of_bounds() -> treepack_codec::Error {
    device_error("a copy goes past the end of its array")
}

/// `access` makes the stream wait for the uses that cudarc has tracked on other streams, and its guard
/// makes later ones wait for the copy. Both leave their errors in the context.
fn enqueue<'a>(
    stream: &CudaStream,
    direction: &str,
    access: impl FnOnce() -> (CUdeviceptr, SyncOnDrop<'a>),
    copy: impl FnOnce(CUdeviceptr) -> CUresult,
) -> Result<()> {
    let context = stream.context();
    in_context(context, || {
        let (pointer, guard) = access();
        let copied = context.check_err().and_then(|()| copy(pointer).result());
        drop(guard);
        copied.and(context.check_err()).or_cannot(format_args!("copy {direction} GPU {}", context.ordinal()))
    })
}
