//! Telling quickly that a `like` of plain containers and NumPy arrays asks for just what was saved.

use std::collections::HashMap;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PySet, PyString, PyType};
use treepack::{DType, Placement};

use crate::array::Array;

/// Deeper trees are left to the matcher, whose stack Python guards.
const MAX_DEPTH: usize = 64;

/// The arrays of `saved`, if loading it as it is gives what `like` asks for.
///
/// Otherwise the ids of the containers on the way to the first difference are added to `others`.
#[pyfunction]
pub fn arrays_of_twin<'py>(
    like: &Bound<'py, PyAny>,
    saved: &Bound<'py, PyAny>,
    numpy_dtype: &Bound<'py, PyAny>,
    others: &Bound<'py, PySet>,
) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
    let ndarray = like.py().import("numpy")?.getattr("ndarray")?.cast_into()?;
    let mut walk = Walk { ndarray, numpy_dtype, others, dtypes: HashMap::new(), arrays: Vec::new() };
    Ok(walk.is_twin(like, saved, 0)?.then_some(walk.arrays))
}

struct Walk<'a, 'py> {
    ndarray: Bound<'py, PyType>,
    numpy_dtype: &'a Bound<'py, PyAny>,
    others: &'a Bound<'py, PySet>,
    dtypes: HashMap<DType, Bound<'py, PyAny>>,
    arrays: Vec<Bound<'py, PyAny>>,
}

impl<'py> Walk<'_, 'py> {
    fn is_twin(
        &mut self,
        like: &Bound<'py, PyAny>,
        saved: &Bound<'py, PyAny>,
        depth: usize,
    ) -> PyResult<bool> {
        if let Ok(array) = saved.cast_exact::<Array>() {
            self.arrays.push(saved.clone());
            return self.is_like_array(like, &array.get().0);
        }
        let is_twin = if depth == MAX_DEPTH {
            false
        } else if let (Ok(like), Ok(saved)) = (like.cast_exact::<PyDict>(), saved.cast_exact::<PyDict>()) {
            let pair = |(key, own): (Bound<'py, PyAny>, _)| {
                Some((like.get_item(key.cast_exact::<PyString>().ok()?).ok()??, own))
            };
            like.len() == saved.len() && self.are_twins(saved.iter().map(pair), depth)?
        } else if let (Ok(like), Ok(saved)) = (like.cast_exact::<PyList>(), saved.cast_exact::<PyList>()) {
            like.len() == saved.len() && self.are_twins(like.iter().zip(saved).map(Some), depth)?
        } else {
            return Ok(is_scalar(like) && is_scalar(saved));
        };
        if !is_twin {
            self.others.add(saved.as_ptr().addr())?;
        }
        Ok(is_twin)
    }

    fn are_twins(
        &mut self,
        pairs: impl Iterator<Item = Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)>>,
        depth: usize,
    ) -> PyResult<bool> {
        for pair in pairs {
            if !pair.map_or(Ok(false), |(like, saved)| self.is_twin(&like, &saved, depth + 1))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_like_array(&mut self, like: &Bound<'py, PyAny>, saved: &treepack::Array) -> PyResult<bool> {
        let is_plain =
            saved.placement() == Placement::Host && saved.hint().is_none() && saved.marks().is_empty();
        if !is_plain || !like.get_type().is(&self.ndarray) {
            return Ok(false);
        }
        if !self.dtypes.contains_key(saved.dtype()) {
            self.dtypes.insert(saved.dtype().clone(), self.numpy_dtype.call1((saved.dtype().to_string(),))?);
        }
        // NumPy has one object for each of its usual dtypes.
        Ok(like.getattr(intern!(like.py(), "dtype"))?.is(&self.dtypes[saved.dtype()])
            && like.getattr(intern!(like.py(), "shape"))?.extract::<Vec<usize>>()? == saved.shape())
    }
}

fn is_scalar(node: &Bound<'_, PyAny>) -> bool {
    node.is_none()
        || node.is_exact_instance_of::<PyBool>()
        || node.is_exact_instance_of::<PyInt>()
        || node.is_exact_instance_of::<PyFloat>()
        || node.is_exact_instance_of::<PyString>()
}
