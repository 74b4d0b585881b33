//! Arrays on their way to a file or from one.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use treepack::cuda::{DynDeviceArray, byte_target};
use treepack::{Placement, Target, Value};
use treepack_codec::format::{Tie, fill_targets, transposed};
use treepack_core::memory::advise_huge_pages;
use treepack_core::source::Source;

use crate::buffer::{Buffer, Viewed, Writable};
use crate::call::{OrRaise, released};
use crate::dlpack::device_array;
use crate::memory::check_buffers;
use crate::tree::{attributes_of, with_attributes};

/// Up to this size, a copy costs less than keeping the buffer.
const COPIED: usize = 1 << 10;

#[pyclass(frozen, module = "treepack._engine")]
pub struct DType(pub treepack::DType);

#[pymethods]
impl DType {
    #[new]
    fn new(py: Python<'_>, spelling: &str) -> PyResult<Self> {
        spelling.parse().map(Self).or_raise(py)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

/// With the tie that a save has found for it.
#[pyclass(frozen, module = "treepack._engine")]
pub struct Array(pub treepack::Array, pub OnceLock<Tie>);

impl From<treepack::Array> for Array {
    fn from(array: treepack::Array) -> Self {
        Self(array, OnceLock::new())
    }
}

#[pymethods]
impl Array {
    /// With `is_reversed`, `data` is the transpose of the array, and `shape` is that of `data`.
    #[staticmethod]
    fn of_host(
        data: &Bound<'_, PyAny>,
        dtype: &DType,
        shape: Vec<usize>,
        is_reversed: bool,
    ) -> PyResult<Self> {
        let (buffer, dtype) = (Buffer::readable(data)?, dtype.0.clone());
        let array = if is_reversed {
            let item_size = buffer.len() / shape.iter().product::<usize>().max(1);
            treepack::Array::from_source(dtype, &shape, Arc::new(Viewed { buffer, item_size }))
                .and_then(transposed)
        } else if buffer.len() <= COPIED {
            let mut bytes = vec![0; buffer.len()];
            buffer.read_at(0, &mut bytes).and_then(|()| treepack::Array::from_bytes(dtype, &shape, bytes))
        } else {
            treepack::Array::from_source(dtype, &shape, Arc::new(buffer))
        };
        array.map(Self::from).or_raise(data.py())
    }

    #[staticmethod]
    fn of_device(
        capsule: &Bound<'_, PyAny>,
        dtype: &DType,
        shape: Vec<usize>,
        nbytes: usize,
    ) -> PyResult<Option<Self>> {
        Ok(device_array(capsule, &dtype.0, &shape, nbytes)?.map(|array| treepack::Array::from(array).into()))
    }

    fn marked(&self, py: Python<'_>, is_on_device: bool, hint: Option<&str>) -> PyResult<Self> {
        let array =
            self.0.clone().with_placement(if is_on_device { Placement::Device } else { Placement::Host });
        match hint {
            Some(hint) => array.with_hint(hint).map(Self::from).or_raise(py),
            None => Ok(array.into()),
        }
    }

    fn with_attributes(&self, attributes: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut array = self.0.clone();
        array.set_marks(with_attributes(array.marks().clone(), attributes).or_raise(attributes.py())?);
        Ok(array.into())
    }

    /// The same array, no longer in its file.
    fn loaded(&self, py: Python<'_>) -> PyResult<Self> {
        let mut tree = Value::Array(self.0.clone());
        released(py, || tree.load().and_then(|()| tree.into_array())).map(Self::from)
    }

    /// The start and the stop on each of the first axes.
    fn slice(&self, py: Python<'_>, bounds: Vec<(usize, usize)>) -> PyResult<Self> {
        self.0
            .slice(&Vec::from_iter(bounds.into_iter().map(|(start, stop)| start..stop)))
            .map(Self::from)
            .or_raise(py)
    }

    #[getter]
    fn tie(&self) -> Option<u64> {
        self.0.marks().tie.map(Tie::id)
    }

    #[getter]
    fn attributes(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        attributes_of(py, self.0.marks()).or_raise(py)
    }

    #[getter]
    fn is_tiled(&self) -> bool {
        self.0.is_tiled()
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.byte_len()
    }

    #[getter]
    fn hint(&self) -> Option<&str> {
        self.0.hint()
    }

    #[getter]
    fn is_on_device(&self) -> bool {
        self.0.placement() == Placement::Device
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

enum Place {
    Host(Writable),
    Device(DynDeviceArray),
}

impl Place {
    fn of(array: &treepack::Array, place: &Bound<'_, PyAny>) -> PyResult<Self> {
        if !place.is_instance_of::<PyCapsule>() {
            return Buffer::writable(place).map(Self::Host);
        }
        let memory = device_array(place, array.dtype(), array.shape(), array.byte_len())?;
        memory.map(Self::Device).ok_or_else(|| PyBufferError::new_err("a new array is not plain CUDA memory"))
    }

    fn target(&mut self, array: &treepack::Array) -> treepack::Result<Target<'_>> {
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
        }
    }
}

/// Reads each array into its place: a new buffer of its size, or the DLPack capsule of one.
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
