//! Device memory that the caller keeps: lent to a save, or to a restore.

use std::fmt;

use cudarc::driver::{CudaView, CudaViewMut};
use serde::{Serialize, Serializer};
use treepack_codec::ext::{ArrayRef, Remote};
use treepack_codec::{DType, Error, Result, Target};
use treepack_core::shape::check_layout;

use crate::array::DeviceElement;
use crate::transfer::CudaMemory;

/// A borrowed part of a `CudaSlice`, with a dtype and a shape. It saves as a device array does.
pub struct DeviceView<'a> {
    dtype: DType,
    shape: Vec<usize>,
    memory: Box<dyn Remote + 'a>,
}

impl<'a> DeviceView<'a> {
    /// `view` is what `CudaSlice::as_view` or `slice` gives. Fails if the shape has another size.
    pub fn new<T: DeviceElement>(shape: &[usize], view: CudaView<'a, T>) -> Result<Self> {
        Self::checked(T::DTYPE, shape, Box::new(CudaMemory(view)))
    }

    /// The raw bytes, in C order, of an array of any dtype.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: CudaView<'a, u8>) -> Result<Self> {
        Self::checked(dtype, shape, Box::new(CudaMemory(bytes)))
    }

    fn checked(dtype: DType, shape: &[usize], memory: Box<dyn Remote + 'a>) -> Result<Self> {
        check_layout(&dtype, shape, memory.byte_len())?;
        Ok(Self { dtype, shape: shape.to_vec(), memory })
    }
}

impl Serialize for DeviceView<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ArrayRef::remote(self.dtype.clone(), &self.shape, &*self.memory)
            .map_err(Error::into_serde)?
            .serialize(serializer)
    }
}

impl fmt::Debug for DeviceView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on device", self.dtype, self.shape)
    }
}

/// A part of a `CudaSlice` for `restore_into` to fill with an array of this shape.
///
/// A `&mut DeviceArray` is a target as it is.
pub fn target<'a, T: DeviceElement>(shape: &[usize], view: CudaViewMut<'a, T>) -> Result<Target<'a>> {
    Target::remote(T::DTYPE, shape, CudaMemory(view)).map(Target::native)
}

/// Like [`target`], for the raw bytes of an array of any dtype, which must match in byte order too.
pub fn byte_target<'a>(dtype: DType, shape: &[usize], bytes: CudaViewMut<'a, u8>) -> Result<Target<'a>> {
    check_layout(&dtype, shape, bytes.len())?;
    Target::remote(dtype, shape, CudaMemory(bytes))
}
