//! Progress, for Python to poll. The threads that do the work never take the GIL.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use treepack_core::parallel::lock;

#[pyclass(frozen, module = "treepack._engine")]
pub struct Progress(Arc<Mutex<Option<(u64, u64)>>>);

#[pymethods]
impl Progress {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    /// The bytes done and the total, if they have been reported since the last call.
    fn take(&self) -> Option<(u64, u64)> {
        lock(&self.0).take()
    }
}

impl Progress {
    pub fn reporter(&self) -> impl Fn(u64, u64) + Send + Sync + use<> {
        let latest = self.0.clone();
        move |done, total| *lock(&latest) = Some((done, total))
    }
}
