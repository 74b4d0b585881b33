//! Device memory that the caller keeps: lent to a save, or to a restore.

use std::fmt;

use cudarc::driver::{CudaView, CudaViewMut, DeviceSlice};
use serde::{Serialize, Serializer};
use treepack_codec::internal::{Lent, Remote, check_layout, lend};
use treepack_codec::{DType, Result, Target};

use crate::array::DeviceElement;
use crate::transfer::Cuda;

/// A borrowed part of a `CudaSlice`, with a dtype and a shape. It saves as a device array does.
pub struct DeviceView<'a> {
    dtype: DType,
    shape: Vec<usize>,
    memory: Box<dyn Remote + 'a>,
}

impl<'a> DeviceView<'a> {
    /// `view` is what `CudaSlice::as_view` or `slice` gives. Fails if the shape has another size.
    pub fn new<T: DeviceElement>(shape: &[usize], view: CudaView<'a, T>) -> Result<Self> {
        Self::checked(T::DTYPE, shape, Box::new(Cuda(view)))
    }

    /// The raw bytes, in C order, of an array of any dtype.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: CudaView<'a, u8>) -> Result<Self> {
        Self::checked(dtype, shape, Box::new(Cuda(bytes)))
    }

    fn checked(dtype: DType, shape: &[usize], memory: Box<dyn Remote + 'a>) -> Result<Self> {
        check_layout(&dtype, shape, memory.byte_len())?;
        Ok(Self { dtype, shape: shape.to_vec(), memory })
    }
}

impl Serialize for DeviceView<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        lend(self.dtype.clone(), &self.shape, Lent::Remote(&*self.memory), serializer)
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
    check_layout(&T::DTYPE, shape, view.num_bytes())?;
    Ok(Target::remote(T::DTYPE, shape, Box::new(Cuda(view)), true))
}

/// Like [`target`], for the raw bytes of an array of any dtype, which must match in byte order too.
pub fn byte_target<'a>(dtype: DType, shape: &[usize], bytes: CudaViewMut<'a, u8>) -> Result<Target<'a>> {
    check_layout(&dtype, shape, bytes.len())?;
    Ok(Target::remote(dtype, shape, Box::new(Cuda(bytes)), false))
}
