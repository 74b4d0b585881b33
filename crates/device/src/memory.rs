//! Device memory that an array owns: a cudarc slice, or someone else's allocation and its owner.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceSlice};
use treepack_codec::{Array, DType, Element, Error, ErrorKind, Result};
use treepack_core::remote::Resident;

use crate::array::DeviceElement;
use crate::destination::with_untracked_context;
use crate::driver::{OrFail, copy_stream, device_error, drop_in_context, in_context};
use crate::transfer::{CudaBytes, CudaBytesMut, CudaMemory};

type Owner = Box<dyn Any + Send + Sync>;

/// Device memory from another library, such as a DLPack tensor's or another version of cudarc's.
pub struct ForeignMemory {
    memory: Memory<CudaSlice<u8>>,
    pointer: u64,
}

impl ForeignMemory {
    /// `bytes` bytes at `pointer` on the GPU `ordinal`, which `owner` frees when it is dropped.
    ///
    /// Saves wait for the work on `stream`, a `CUstream`. The owner is dropped after that stream is idle.
    ///
    /// # Safety
    ///
    /// - The memory and the stream must belong to that GPU's primary context.
    /// - The memory must stay valid until `owner` is dropped.
    /// - The stream must outlive every array, slice and save that comes of this memory, copies included.
    /// - No other stream may write the memory while treepack copies it.
    /// - If it becomes an array of `bool`, each byte must be 0 or 1.
    pub unsafe fn new(
        pointer: u64,
        bytes: usize,
        ordinal: usize,
        stream: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        with_untracked_context(ordinal, |context| {
            // SAFETY: the caller vouches for both. With an owner, `Memory` never lets the slice free them.
            let slice =
                unsafe { context.wrap_borrowed_stream(stream.cast()).upgrade_device_ptr(pointer, bytes) };
            let memory = Memory { slice: ManuallyDrop::new(Box::new(slice)), owner: Some(Box::new(owner)) };
            Ok(Self { memory, pointer })
        })
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.memory.slice.len()
    }

    /// The caller has checked that the memory is a whole number of `T`.
    pub(crate) fn into_memory<T: DeviceElement>(self) -> Result<Memory<CudaSlice<T>>> {
        let pointer = self.pointer;
        if !pointer.is_multiple_of(align_of::<T>() as u64) {
            let message = format!("the address {pointer:#x} is not aligned for {}", T::DTYPE);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let (bytes, owner) = self.memory.into_parts();
        let (stream, len) = (bytes.stream().clone(), bytes.len() / size_of::<T>());
        // SAFETY: it is the same memory, and the context tracks nothing, so this calls no driver.
        let slice = unsafe { stream.upgrade_device_ptr(CudaSlice::leak(*bytes), len) };
        Ok(Memory { slice: ManuallyDrop::new(Box::new(slice)), owner })
    }
}

impl fmt::Debug for ForeignMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on GPU {}", self.byte_len(), self.memory.slice.ordinal())
    }
}

/// A `CudaSlice` of any element.
pub(crate) trait Slice: Any + CudaBytesMut {
    fn forget_the_memory(self: Box<Self>);
}

impl<T: DeviceElement> Slice for CudaSlice<T> {
    fn forget_the_memory(self: Box<Self>) {
        self.leak();
    }
}

/// Frees its slice with the right context current, which the slice's own destructor does not see to.
pub(crate) struct Memory<S: Slice + ?Sized> {
    slice: ManuallyDrop<Box<S>>,
    /// If there is one, it frees the memory, and the slice must not.
    owner: Option<Owner>,
}

pub(crate) type AnyMemory = Memory<dyn Slice>;

impl<S: Slice + ?Sized> Memory<S> {
    pub fn stream(&self) -> Arc<CudaStream> {
        self.bytes().stream().clone()
    }

    fn into_parts(self) -> (Box<S>, Option<Owner>) {
        let mut parts = ManuallyDrop::new(self);
        // SAFETY: `parts` is never dropped or used again.
        (unsafe { ManuallyDrop::take(&mut parts.slice) }, parts.owner.take())
    }
}

impl<T: DeviceElement> Memory<CudaSlice<T>> {
    pub fn new(slice: CudaSlice<T>) -> Self {
        Self { slice: ManuallyDrop::new(Box::new(slice)), owner: None }
    }

    /// Memory with any content, for the caller to fill.
    pub fn allocate(stream: &Arc<CudaStream>, len: usize) -> Result<Self> {
        let (context, bytes) = (stream.context(), len.saturating_mul(size_of::<T>()));
        let action = format_args!("allocate {bytes} bytes on GPU {}", context.ordinal());
        // SAFETY: whoever gets it fills it before anything reads it.
        let memory =
            in_context(context, || unsafe { stream.alloc(len.max(1)) }.map(Self::new).or_cannot(action))?;
        if len == 0 { memory.emptied() } else { Ok(memory) }
    }

    /// Drivers differ on a size of zero, so an empty slice has one element behind it.
    fn emptied(self) -> Result<Self> {
        let stream = self.stream();
        in_context(stream.context(), || {
            let pointer = self.into_parts().0.leak();
            // SAFETY: it is the allocation that has just been given up.
            let upgrade = || unsafe { stream.upgrade_device_ptr(pointer, 0) };
            // cudarc panics if it cannot make the slice's events.
            let slice = catch_unwind(AssertUnwindSafe(upgrade));
            slice.map(Self::new).map_err(|_| device_error("cannot make the events of an empty array"))
        })
    }

    /// The copy has ended when this returns.
    pub fn copy_of(source: &CudaView<'_, T>) -> Result<Self> {
        let (mut copy, stream) =
            (Self::allocate(source.stream(), source.len())?, copy_stream(source.stream()));
        if !source.is_empty() {
            let mut run =
                || stream.memcpy_dtod(source, &mut **copy.slice).and_then(|()| stream.synchronize());
            let context = stream.context();
            in_context(context, || {
                run().or_cannot(format_args!("copy an array on GPU {}", context.ordinal()))
            })?;
        }
        Ok(copy)
    }

    pub fn slice(&self) -> &CudaSlice<T> {
        &self.slice
    }

    pub fn view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice.as_view_mut()
    }

    pub fn into_slice(self) -> Result<CudaSlice<T>> {
        let own = if self.owner.is_some() { Self::copy_of(&self.slice.as_view())? } else { self };
        Ok(*own.into_parts().0)
    }

    pub fn erase(self) -> AnyMemory {
        let (slice, owner) = self.into_parts();
        Memory { slice: ManuallyDrop::new(slice), owner }
    }
}

impl AnyMemory {
    /// A slice of the dtype's element where that needs no conversion, so that it can become a
    /// `DeviceArray` with no copy; else of bytes.
    pub fn for_dtype(stream: &Arc<CudaStream>, dtype: &DType, bytes: usize) -> Result<Self> {
        macro_rules! try_elements {
            ($($element:ty)*) => {$(
                if *dtype == <$element>::DTYPE {
                    return Memory::<CudaSlice<$element>>::allocate(stream, bytes / size_of::<$element>()).map(Memory::erase);
                }
            )*};
        }
        try_elements!(f32 f64 half::f16 half::bf16 i8 i16 i32 i64 u16 u32 u64);
        Memory::<CudaSlice<u8>>::allocate(stream, bytes).map(Memory::erase)
    }

    pub fn into_resident(self) -> Box<dyn Resident> {
        Box::new(CudaMemory(self))
    }

    /// The array's memory, if it is on a GPU.
    pub fn of(array: &Array) -> Option<&Self> {
        (array.resident()? as &dyn Any).downcast_ref().map(|CudaMemory(memory)| memory)
    }

    /// `None` too if a clone shares it.
    pub fn of_mut(array: &mut Array) -> Option<&mut Self> {
        (array.resident_mut()? as &mut dyn Any).downcast_mut().map(|CudaMemory(memory)| memory)
    }

    pub fn typed<T: DeviceElement>(&self) -> Option<&CudaSlice<T>> {
        (&**self.slice as &dyn Any).downcast_ref()
    }

    /// Takes the array's memory if that is a slice of `T` and no clone shares it, or gives the array back.
    pub fn take_typed<T: DeviceElement>(array: Array) -> Result<Memory<CudaSlice<T>>, Array> {
        if Self::of(&array).and_then(Self::typed::<T>).is_none() {
            return Err(array);
        }
        let checked = "the type has just been checked";
        let Ok(memory) = (array.into_resident()? as Box<dyn Any>).downcast::<CudaMemory<Self>>() else {
            unreachable!("{checked}")
        };
        let (slice, owner) = memory.0.into_parts();
        let Ok(slice) = (slice as Box<dyn Any>).downcast() else { unreachable!("{checked}") };
        Ok(Memory { slice: ManuallyDrop::new(slice), owner })
    }
}

impl Resident for CudaMemory<AnyMemory> {}

impl<S: Slice + ?Sized> CudaBytes for Memory<S> {
    fn bytes(&self) -> CudaView<'_, u8> {
        self.slice.bytes()
    }
}

impl<S: Slice + ?Sized> CudaBytesMut for Memory<S> {
    fn bytes_mut(&mut self) -> CudaViewMut<'_, u8> {
        self.slice.bytes_mut()
    }
}

impl<S: Slice + ?Sized> Drop for Memory<S> {
    fn drop(&mut self) {
        let stream = self.stream();
        let context = stream.context().cu_ctx();
        // SAFETY: the field is not used again.
        let slice = unsafe { ManuallyDrop::take(&mut self.slice) };
        if self.owner.is_none() {
            return drop_in_context(context, (slice, stream));
        }
        // The owner knows nothing of the copies that may still be under way.
        let _ = in_context(stream.context(), || {
            copy_stream(&stream).synchronize().or_cannot("wait for the stream")
        });
        slice.forget_the_memory();
        drop_in_context(context, stream);
    }
}
