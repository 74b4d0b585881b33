//! An array on a GPU whose dtype is known only at run time.

use std::fmt;

use cudarc::driver::{CudaSlice, CudaView, CudaViewMut};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use treepack_codec::ext::{Receiver, receive};
use treepack_codec::{Array, DType, Error, ErrorKind, Placement, Result, Target, Value};
use treepack_core::shape::check_layout;

use crate::array::{DeviceArray, DeviceElement, is_on, stream_for};
use crate::destination::Device;
use crate::memory::{AnyMemory, ForeignMemory, Memory};
use crate::transfer::{CudaBytes, CudaBytesMut};

/// An [`Array`] whose data is on a GPU, exactly as a file has it. It can have any dtype, and a hint.
///
/// This is how a `Value` holds device arrays: `From` puts one in a tree, and `TryFrom<Array>` takes one
/// out, with no copy either way. Clones share the memory.
#[derive(Clone)]
pub struct DynDeviceArray(Array);

impl DynDeviceArray {
    /// Takes the raw bytes, in C order, of an array of any dtype, with no copy.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: CudaSlice<u8>) -> Result<Self> {
        Self::checked(dtype, shape, Memory::new(bytes))
    }

    /// Like [`from_bytes`](Self::from_bytes), for another library's memory.
    pub fn from_foreign(dtype: DType, shape: &[usize], memory: ForeignMemory) -> Result<Self> {
        Self::checked(dtype, shape, memory.into_memory()?)
    }

    fn checked(dtype: DType, shape: &[usize], bytes: Memory<CudaSlice<u8>>) -> Result<Self> {
        check_layout(&dtype, shape, bytes.slice().len())?;
        Ok(Self(Array::from_resident(dtype, shape, bytes.erase().into_resident())))
    }

    /// Puts an array on a GPU, from host memory, an opened file or another GPU.
    ///
    /// There is no copy if it is on that stream already.
    pub fn from_array(array: Array, device: impl Into<Device>) -> Result<Self> {
        Self::receive(array, Some(&device.into()), Receiver::default())
    }

    fn receive(array: Array, device: Option<&Device>, receiver: Receiver<'_>) -> Result<Self> {
        let stream = stream_for(&array, device)?;
        if is_on(&array, &stream) {
            return Ok(Self(array));
        }
        receiver.reserve(array.byte_len(), Placement::Device)?;
        let mut memory = Memory::for_dtype(&stream, array.dtype(), array.byte_len())?.into_resident();
        receiver.read_into(&array, Target::remote(array.dtype().clone(), array.shape(), &mut *memory)?)?;
        Ok(Self(array.with_resident(memory)))
    }

    /// The array, for its dtype, shape and hint. Reading its elements copies them to the host.
    pub fn as_array(&self) -> &Array {
        &self.0
    }

    /// The data, for a kernel or a copy to read. It also gives the stream.
    pub fn as_bytes(&self) -> CudaView<'_, u8> {
        let Some(memory) = AnyMemory::of(&self.0) else {
            unreachable!("it is only ever made from memory on a GPU")
        };
        memory.bytes()
    }

    /// The data, for a kernel, a copy or a [`byte_target`](crate::byte_target) to write. `None` if a clone
    /// shares it.
    pub fn as_bytes_mut(&mut self) -> Option<CudaViewMut<'_, u8>> {
        Some(AnyMemory::of_mut(&mut self.0)?.bytes_mut())
    }

    /// The data as a slice. It is copied if a clone shares it, if it is foreign, or if its dtype is one that
    /// [`into_typed`](Self::into_typed) gives with no copy.
    pub fn into_bytes(self) -> Result<CudaSlice<u8>> {
        AnyMemory::take_typed(self.0).or_else(|array| Memory::copy_of(&Self(array).as_bytes()))?.into_slice()
    }

    /// The array with its element type, which must be its dtype. It stays on its stream.
    ///
    /// It is copied if a clone shares it, if it was made from bytes, or if it is big-endian or of bools. An
    /// error drops the array, so check its dtype first.
    pub fn into_typed<T: DeviceElement>(self) -> Result<DeviceArray<T>> {
        DeviceArray::receive(self.0, None, Receiver::default())
    }
}

impl TryFrom<Array> for DynDeviceArray {
    type Error = Error;

    /// Fails if the data is not on a GPU.
    fn try_from(array: Array) -> Result<Self> {
        if AnyMemory::of(&array).is_some() {
            return Ok(Self(array));
        }
        let message =
            format!("the data of this array ({array:?}) is not on a GPU; `from_array` puts it on one");
        Err(Error::new(ErrorKind::Mismatch, message))
    }
}

impl<T: DeviceElement> From<DeviceArray<T>> for DynDeviceArray {
    fn from(array: DeviceArray<T>) -> Self {
        Self(array.into())
    }
}

impl From<DynDeviceArray> for Array {
    fn from(array: DynDeviceArray) -> Self {
        array.0
    }
}

impl From<DynDeviceArray> for Value {
    fn from(array: DynDeviceArray) -> Self {
        Self::Array(array.0)
    }
}

impl Serialize for DynDeviceArray {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DynDeviceArray {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        receive(deserializer, |array, receiver| Self::receive(array, receiver.setting(), receiver))
    }
}

impl fmt::Debug for DynDeviceArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
