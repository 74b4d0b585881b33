//! An array of a binary file, with the file and the path for its errors, and the load's progress.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use treepack_core::io::ReadPlan;
use treepack_core::path::{Place, Segment, Trail};
use treepack_core::source::{Access, Checksum, Integrity, Source};
use treepack_core::{DType, Error, Result};

use super::stored::Origin;
use crate::array::transposed;
use crate::tree::{Array, Data, Value};

/// An array as a binary file holds it.
#[derive(Debug)]
pub struct StoredArray {
    /// With its axes reversed if it is in Fortran order.
    pub stored: Array,
    /// Whether the file has it in Fortran order.
    pub is_fortran: bool,
}

impl StoredArray {
    pub(crate) fn shape(&self) -> Vec<usize> {
        let lens = self.stored.shape().iter().copied();
        if self.is_fortran { lens.rev().collect() } else { lens.collect() }
    }

    /// The same bytes as an array of `dtype` and `shape`, in C order, at this place in a tree.
    pub(crate) fn placed(
        self,
        dtype: DType,
        shape: &[usize],
        origin: &Arc<Origin>,
        trail: &Trail<'_>,
    ) -> Result<Array> {
        let source = Arc::new(Placed {
            inner: self.stored.shared_source(),
            origin: origin.clone(),
            place: trail.place(),
        });
        let is_either_order = source.len() == 0 || shape.iter().filter(|&&len| len > 1).count() < 2;
        if !self.is_fortran || is_either_order {
            return Array::from_source(dtype, shape, source);
        }
        let reversed: Vec<_> = shape.iter().rev().copied().collect();
        transposed(Array::from_source(dtype, &reversed, source)?)
    }
}

/// Adds the file and the path to each unread array of a pickle's tree, for its errors.
pub(crate) fn place_all(node: &mut Value, origin: &Arc<Origin>, trail: &Trail<'_>) -> Result<()> {
    node.visit_mut_from(trail, &mut |trail, node| {
        if let Value::Array(array) = node
            && !array.is_loaded()
        {
            let placed =
                Placed { inner: array.shared_source(), origin: origin.clone(), place: trail.place() };
            *array = array.with_data(Data::Lazy(Arc::new(placed)));
        }
        Ok(())
    })
}

/// Makes the errors of the unread arrays in `node` name this file. `path` leads to the node from the top of its tree.
pub fn place_in_file(node: &mut Value, file: &Path, path: &[Segment<'_>]) -> Result<()> {
    fn descend(
        node: &mut Value,
        origin: &Arc<Origin>,
        trail: &Trail<'_>,
        path: &[Segment<'_>],
    ) -> Result<()> {
        match path.split_first() {
            Some((&first, rest)) => descend(node, origin, &trail.child(first), rest),
            None => place_all(node, origin, trail),
        }
    }
    descend(node, &Origin::new(Arc::new(Vec::new()), Some(file), true, None), &Trail::root(), path)
}

struct Placed {
    inner: Arc<dyn Source>,
    origin: Arc<Origin>,
    place: Place,
}

impl Source for Placed {
    fn len(&self) -> usize {
        self.inner.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.inner.read_at(offset, out).map_err(|error| self.place_error(error))?;
        self.origin.meter.iter().for_each(|meter| meter.advance(out.len() as u64));
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        match self.inner.integrity() {
            Integrity::Checksum(_) if self.origin.checks => Integrity::Checksum(self),
            Integrity::Checksum(_) => Integrity::Unchecked,
            other => other,
        }
    }

    fn access(&self) -> Access<'_> {
        self.inner.access()
    }

    /// Callers do not check borrowed bytes, so none are lent until the checksum has passed.
    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        self.inner.in_memory(range).filter(|_| !matches!(self.integrity(), Integrity::Checksum(_)))
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.inner.plan(range, plan);
    }

    fn slice(&self, shape: &[usize], window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        let inner = self.inner.slice(shape, window)?;
        Some(Arc::new(Self { inner, origin: self.origin.clone(), place: self.place.clone() }))
    }

    fn is_tiled(&self) -> bool {
        self.inner.is_tiled()
    }

    fn stored_hash(&self) -> Option<u128> {
        self.inner.stored_hash()
    }

    fn place_error(&self, error: Error) -> Error {
        self.origin.attribute(error.at(&self.place))
    }
}

impl Checksum for Placed {
    fn check(&self, crc: u32) -> Result<()> {
        self.inner.check(crc).map_err(|error| self.place_error(error))
    }
}
