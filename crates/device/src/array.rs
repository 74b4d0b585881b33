//! A typed array on a GPU.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaViewMut, DeviceRepr};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use treepack_codec::ext::{ArrayRef, Receiver, receive};
use treepack_codec::{Array, DType, Element, Error, Placement, Result, Target, Value};
use treepack_core::shape::check_layout;

use crate::destination::Device;
use crate::memory::{AnyMemory, ForeignMemory, Memory};
use crate::transfer::CudaMemory;

/// The elements of a [`DeviceArray`]: `bool`, the integers up to 64 bits, `f16`, `bf16`, `f32` and `f64`.
pub trait DeviceElement: Element + DeviceRepr {}
impl<T: Element + DeviceRepr> DeviceElement for T {}

/// An array in a GPU's memory, in C order: a cudarc `CudaSlice` with a shape.
///
/// As a serde field it is saved from the GPU, and loaded to the one that `LoadOptions::device` names, or
/// to GPU 0. It takes an array of its dtype and any shape.
pub struct DeviceArray<T: DeviceElement> {
    shape: Vec<usize>,
    memory: CudaMemory<Memory<CudaSlice<T>>>,
}

impl<T: DeviceElement> DeviceArray<T> {
    /// Takes `slice` with no copy. Fails, and frees it, if the shape has another number of elements.
    pub fn new(shape: &[usize], slice: CudaSlice<T>) -> Result<Self> {
        let (bytes, memory) = (slice.num_bytes(), Memory::new(slice));
        check_layout(&T::DTYPE, shape, bytes).map(|()| Self::of(shape, memory))
    }

    /// Takes another library's memory with no copy. Fails if it is misaligned or has another size.
    pub fn from_foreign(shape: &[usize], memory: ForeignMemory) -> Result<Self> {
        check_layout(&T::DTYPE, shape, memory.byte_len())?;
        Ok(Self::of(shape, memory.into_memory()?))
    }

    /// Puts an array of this dtype on a GPU, from host memory, an opened file or another GPU.
    ///
    /// There is no copy if it is on that stream already, and no clone shares it.
    pub fn from_array(array: Array, device: impl Into<Device>) -> Result<Self> {
        Self::receive(array, Some(&device.into()), Receiver::default())
    }

    fn of(shape: &[usize], memory: Memory<CudaSlice<T>>) -> Self {
        Self { shape: shape.to_vec(), memory: CudaMemory(memory) }
    }

    pub(crate) fn receive(array: Array, device: Option<&Device>, receiver: Receiver<'_>) -> Result<Self> {
        array.check_element::<T>()?;
        let (stream, shape) = (stream_for(&array, device)?, array.shape().to_vec());
        // The untyped form lets bools be any byte, so they are converted, as big-endian elements are.
        let is_usable = is_on(&array, &stream) && *array.dtype() == T::DTYPE && T::DTYPE != DType::BOOL;
        let array = match if is_usable { AnyMemory::take_typed(array) } else { Err(array) } {
            Ok(memory) => return Ok(Self { shape, memory: CudaMemory(memory) }),
            Err(array) => array,
        };
        receiver.reserve(array.byte_len(), Placement::Device)?;
        if is_usable && let Some(shared) = AnyMemory::of(&array).and_then(Memory::typed) {
            return Ok(Self { shape, memory: CudaMemory(Memory::copy_of(&shared.as_view())?) });
        }
        let mut memory = CudaMemory(Memory::allocate(&stream, array.len())?);
        receiver.read_into(&array, Target::remote(T::DTYPE, &shape, &mut memory)?.native())?;
        Ok(Self { shape, memory })
    }

    /// The length of each dimension; empty for a 0-d array.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, for a kernel or a copy to read. It also gives the stream and the GPU.
    pub fn as_slice(&self) -> &CudaSlice<T> {
        self.memory.0.slice()
    }

    /// The elements, for a kernel or a copy to write.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.memory.0.view_mut()
    }

    /// The slice, with no copy. Only [foreign](Self::from_foreign) memory is copied, and can fail.
    pub fn into_slice(self) -> Result<CudaSlice<T>> {
        self.memory.0.into_slice()
    }

    /// Copies the elements to the host, after the work that is queued on the array's stream.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        treepack_codec::to_value(self)?.into_array()?.into_vec()
    }
}

fn stream_of(array: &Array) -> Option<Arc<CudaStream>> {
    AnyMemory::of(array).map(Memory::stream)
}

pub(crate) fn is_on(array: &Array, stream: &Arc<CudaStream>) -> bool {
    stream_of(array).is_some_and(|own| own == *stream)
}

/// With no device named, an array that is on a GPU stays there, and any other goes to GPU 0.
pub(crate) fn stream_for(array: &Array, device: Option<&Device>) -> Result<Arc<CudaStream>> {
    match (device, stream_of(array)) {
        (None, Some(own)) => Ok(own),
        (device, _) => device.unwrap_or(&Device::Gpu(0)).stream(),
    }
}

impl<T: DeviceElement> Serialize for DeviceArray<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ArrayRef::remote(T::DTYPE, &self.shape, &self.memory)
            .map_err(Error::into_serde)?
            .serialize(serializer)
    }
}

impl<'de, T: DeviceElement> Deserialize<'de> for DeviceArray<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        receive(deserializer, |array, receiver| Self::receive(array, receiver.setting(), receiver))
    }
}

impl<T: DeviceElement> From<CudaSlice<T>> for DeviceArray<T> {
    /// A 1-d array, with no copy.
    fn from(slice: CudaSlice<T>) -> Self {
        Self::of(&[slice.len()], Memory::new(slice))
    }
}

impl<T: DeviceElement> From<DeviceArray<T>> for Array {
    /// The data stays on its GPU.
    fn from(array: DeviceArray<T>) -> Self {
        Array::from_resident(T::DTYPE, &array.shape, array.memory.0.erase().into_resident())
    }
}

impl<T: DeviceElement> From<DeviceArray<T>> for Value {
    /// The data stays on its GPU.
    fn from(array: DeviceArray<T>) -> Self {
        Self::Array(array.into())
    }
}

impl<'a, T: DeviceElement> From<&'a mut DeviceArray<T>> for Target<'a> {
    fn from(array: &'a mut DeviceArray<T>) -> Self {
        let target = Target::remote(T::DTYPE, &array.shape, CudaMemory(array.memory.0.view_mut()));
        target.unwrap_or_else(|_| unreachable!("the shape was checked when the array was made")).native()
    }
}

/// Shows what the array is, and none of its data: `float32[2, 3] on GPU 0`.
impl<T: DeviceElement> fmt::Debug for DeviceArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on GPU {}", T::DTYPE, self.shape, self.as_slice().ordinal())
    }
}
