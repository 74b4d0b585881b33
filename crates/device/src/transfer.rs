//! Starting copies between device memory and a slot.
#![allow(unsafe_code)]

use std::ops::Range;

use cudarc::driver::sys::{self, CUdeviceptr, CUresult};
use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use treepack_codec::Result;
use treepack_codec::ext::{Remote, RemoteMut, Slot};

use crate::driver::{OrFail, copy_stream, device_error, in_context};
use crate::slot::PinnedSlot;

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

    fn new_slot(&self) -> Result<Box<dyn Slot>> {
        Ok(Box::new(PinnedSlot::new(self.0.bytes().stream().context())?))
    }

    fn start_read(&self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        let all = self.0.bytes();
        let (part, stream) = (all.try_slice(range).ok_or_else(out_of_bounds)?, &copy_stream(all.stream()));
        PinnedSlot::of(slot)?.fill(part.len(), stream, |host| {
            // SAFETY: both ranges have this length, and the slot leaves its own alone until the copy ends.
            let copy = |device| unsafe {
                sys::cuMemcpyDtoHAsync_v2(host.cast(), device, part.len(), stream.cu_stream())
            };
            enqueue(stream, "from", || part.device_ptr(stream), copy)
        })
    }
}

impl<B: CudaBytesMut> RemoteMut for CudaMemory<B> {
    fn start_write(&mut self, range: Range<usize>, slot: &mut dyn Slot) -> Result<()> {
        let mut all = self.0.bytes_mut();
        let (stream, len) = (copy_stream(all.stream()), range.len());
        let mut part = all.try_slice_mut(range).ok_or_else(out_of_bounds)?;
        PinnedSlot::of(slot)?.drain(len, &stream, |host| {
            // SAFETY: as for reading.
            let copy =
                |device| unsafe { sys::cuMemcpyHtoDAsync_v2(device, host.cast(), len, stream.cu_stream()) };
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
