//! Reading arrays into their frameworks' memory.

use std::collections::HashMap;

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use treepack::cuda::{DynDeviceArray, byte_target};
use treepack::{Placement, Target};
use treepack_codec::format::fill_targets;
use treepack_core::memory::advise_huge_pages;

use crate::array::Array;
use crate::buffer::{Buffer, Writable};
use crate::call::{OrRaise, released};
use crate::dlpack::device_array;
use crate::memory::check_buffers;
use crate::slabs::slab_writer;

enum Place {
    Host(Writable),
    Device(DynDeviceArray),
    Slabs(Py<PyAny>),
}

impl Place {
    fn of(array: &treepack::Array, place: &Bound<'_, PyAny>) -> PyResult<Self> {
        if place.is_callable() {
            return Ok(Self::Slabs(place.clone().unbind()));
        } else if !place.is_instance_of::<PyCapsule>() {
            return Buffer::writable(place).map(Self::Host);
        }
        let memory = device_array(place, array.dtype(), array.shape(), array.byte_len())?;
        memory.map(Self::Device).ok_or_else(|| PyBufferError::new_err("the array is not plain CUDA memory"))
    }

    fn target<'a>(&'a mut self, array: &'a treepack::Array) -> treepack::Result<Target<'a>> {
        let (dtype, shape) = (array.dtype().clone(), array.shape());
        match self {
            Self::Host(buffer) => {
                advise_huge_pages(buffer.bytes_mut());
                Target::from_bytes(dtype, shape, buffer.bytes_mut())
            }
            Self::Device(memory) => {
                let bytes =
                    memory.as_bytes_mut().ok_or_else(|| treepack::Error::invalid("the memory is shared"))?;
                byte_target(dtype, shape, bytes)
            }
            Self::Slabs(write) => Ok(slab_writer(array, write)),
        }
    }
}

/// Reads each array into its place: a buffer of its size, the DLPack capsule of one, or a function that
/// [writes slabs](slab_writer). The places must not overlap.
///
/// With `checks_memory` it first checks that the host has memory for the buffers, whatever device they are for.
#[pyfunction]
pub fn fill(
    py: Python<'_>,
    arrays: Vec<Bound<'_, Array>>,
    places: Vec<Bound<'_, PyAny>>,
    checks_memory: bool,
) -> PyResult<()> {
    let pair = |(array, place): (_, _)| Ok((Place::of(array, place)?, array));
    let mut pairs =
        arrays.iter().map(|array| &array.get().0).zip(&places).map(pair).collect::<PyResult<Vec<_>>>()?;
    if checks_memory {
        // `bytes` are a copy of their buffer.
        let copies =
            |array: &treepack::Array| if matches!(array.hint(), Some("bytes" | "pickle")) { 2 } else { 1 };
        let on_host = pairs.iter().filter(|(place, _)| matches!(place, Place::Host(_)));
        check_buffers(on_host.map(|(_, array)| copies(array) * array.byte_len() as u64).sum())
            .or_raise(py)?;
    }
    released(py, || {
        let targets = pairs.iter_mut().map(|(place, array)| Ok((place.target(array)?, *array)));
        fill_targets(targets.collect::<treepack::Result<_>>()?)
    })
}

/// Reads the arrays of up to `most` bytes that are plain NumPy ones, which is too slow to arrange in Python.
///
/// They are put in `values`, and the rest are returned. `numpy_dtype` gives `None` for an unknown spelling.
#[pyfunction]
pub fn read_small<'py>(
    arrays: Vec<Bound<'py, Array>>,
    most: usize,
    numpy_dtype: &Bound<'py, PyAny>,
    values: &Bound<'py, PyDict>,
    checks_memory: bool,
) -> PyResult<Vec<Bound<'py, Array>>> {
    let py = values.py();
    let (ndarray, mut dtypes) = (py.import("numpy")?.getattr("ndarray")?, HashMap::new());
    let (mut small, mut places, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    for object in arrays {
        let array = &object.get().0;
        if !dtypes.contains_key(array.dtype()) {
            dtypes.insert(array.dtype().clone(), numpy_dtype.call1((array.dtype().to_string(),))?);
        }
        let dtype = &dtypes[array.dtype()];
        let is_plain = array.placement() == Placement::Host && array.hint().is_none() && !dtype.is_none();
        // Whatever NumPy refuses is left for the general way to explain.
        let make = || ndarray.call1((PyTuple::new(py, array.shape()).ok()?, dtype)).ok();
        match (is_plain && array.byte_len() <= most).then(make).flatten() {
            Some(made) => {
                values.set_item(&object, &made)?;
                small.push(object);
                places.push(made);
            }
            None => rest.push(object),
        }
    }
    fill(py, small, places, checks_memory).map(|()| rest)
}
