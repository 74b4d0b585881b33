//! Arrays on their way to a file or from one.

use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use treepack::cuda::DynDeviceArray;
use treepack::{Placement, Value};
use treepack_codec::format::{Tie, Tile, in_pieces, transposed};
use treepack_core::source::Source;
use treepack_core::view::needs_sweep;

use crate::buffer::{Buffer, Viewed};
use crate::call::{OrRaise, released};
use crate::dlpack::device_array;
use crate::slabs::SlabReader;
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

    /// An array on the GPU of `neighbour`. `export` gives one of any box of it, in C order.
    #[staticmethod]
    fn of_slabs(
        export: Bound<'_, PyAny>,
        dtype: &DType,
        shape: Vec<usize>,
        item_size: usize,
        neighbour: &Self,
    ) -> PyResult<Self> {
        let (py, neighbour) = (export.py(), neighbour.0.clone());
        let reader = SlabReader { shape: shape.clone(), item_size, neighbour, export: export.unbind() };
        treepack::Array::from_source(dtype.0.clone(), &shape, Arc::new(reader)).map(Self::from).or_raise(py)
    }

    /// The whole that the pieces make up, each with the index of its first element. Nothing is copied.
    #[staticmethod]
    fn of_pieces(
        py: Python<'_>,
        shape: Vec<usize>,
        pieces: Vec<(Vec<usize>, Bound<'_, Self>)>,
    ) -> PyResult<Self> {
        let tiles = Vec::from_iter(
            pieces.into_iter().map(|(offset, piece)| Tile { offset, array: piece.get().0.clone() }),
        );
        let on_gpu =
            |tile: &Tile| Some((tile.offset.clone(), DynDeviceArray::try_from(tile.array.clone()).ok()?));
        match tiles.iter().map(on_gpu).collect::<Option<Vec<_>>>() {
            Some(pieces) => treepack::cuda::join(&shape, pieces),
            None => in_pieces(&shape, tiles, |piece| Ok(piece.shared_source()))
                .and_then(|(dtype, pieces)| treepack::Array::from_source(dtype, &shape, Arc::new(pieces))),
        }
        .map(Self::from)
        .or_raise(py)
    }

    /// Whether the dtype, the shape and every byte are the same, whatever the hints and the marks.
    fn has_data_of(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let bare = |Self(array, _): &Self| {
            treepack::Array::from_source(array.dtype().clone(), array.shape(), array.shared_source())
                .map(Value::Array)
        };
        released(py, || Ok(bare(self)?.compare(&bare(other)?)?.is_same()))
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

    /// Whether a run of its bytes can be read, and checked, without the rest.
    #[getter]
    fn is_seekable(&self) -> bool {
        !needs_sweep(self.0.source())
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
