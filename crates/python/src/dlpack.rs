//! A framework's CUDA memory, from a DLPack capsule.
#![allow(unsafe_code)]

use std::sync::Mutex;

use dlpark::ffi::DLDeviceType;
use pyo3::prelude::*;
use treepack::DType;
use treepack::cuda::{DynDeviceArray, ForeignMemory};

use crate::call::OrRaise;

/// `None` unless the capsule has exactly these elements, in C order, on a CUDA device.
///
/// The capsule must have been made for the legacy default stream, which is where the copies go.
pub fn device_array(
    capsule: &Bound<'_, PyAny>,
    dtype: &DType,
    shape: &[usize],
    bytes: usize,
) -> PyResult<Option<DynDeviceArray>> {
    let owner = dlpark::python::from_dlpack(capsule.as_borrowed(), None, None)?;
    let Ok(tensor) = owner.validate() else { return Ok(None) };
    let is_plain = tensor.device().device_type == DLDeviceType::CUDA
        && tensor.dtype().bits.is_multiple_of(8)
        && tensor.num_bytes() == bytes
        && tensor.is_compact().unwrap_or(false);
    let (true, Ok(ordinal)) = (is_plain, usize::try_from(tensor.device().device_id)) else { return Ok(None) };
    let pointer = tensor.data_ptr().addr() as u64 + tensor.byte_offset();
    // SAFETY: DLPack's producer vouches for the memory until its deleter runs, and the frameworks use the
    // primary context, whose default stream lives as long as it does.
    let memory =
        unsafe { ForeignMemory::new(pointer, bytes, ordinal, std::ptr::null_mut(), Mutex::new(owner)) };
    memory
        .and_then(|memory| DynDeviceArray::from_foreign(dtype.clone(), shape, memory))
        .map(Some)
        .or_raise(capsule.py())
}
