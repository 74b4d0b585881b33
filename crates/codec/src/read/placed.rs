//! An array of a binary file, with the file and the path for its errors, and the load's progress.

use std::ops::Range;
use std::sync::Arc;

use super::stored::Origin;
use crate::array::{Array, ReadPlan, Source, Strided, Tiles, transposed};
use crate::dtype::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::path::{Place, Trail};
use crate::value::Value;

/// An array as a binary file holds it.
#[derive(Debug)]
pub struct Found {
    /// With its axes reversed if it is in Fortran order.
    pub stored: Array,
    #[allow(missing_docs)]
    pub is_fortran: bool,
}

impl Found {
    pub(super) fn shape(&self) -> Vec<usize> {
        let lens = self.stored.shape().iter().copied();
        if self.is_fortran { lens.rev().collect() } else { lens.collect() }
    }

    /// The same bytes as an array of `dtype` and `shape`, in C order, at this place in a tree.
    pub(super) fn placed(
        self,
        dtype: DType,
        shape: &[usize],
        origin: &Arc<Origin>,
        trail: &Trail<'_>,
    ) -> Result<Array> {
        let source = Placed { array: self.stored, origin: origin.clone(), place: trail.place() };
        let is_either_order = source.len() == 0 || shape.iter().filter(|&&len| len > 1).count() < 2;
        if !self.is_fortran || is_either_order {
            return Array::from_source(dtype, shape, source);
        }
        let reversed: Vec<_> = shape.iter().rev().copied().collect();
        transposed(Array::from_source(dtype, &reversed, source)?)
    }
}

/// Gives each unread array of a tree that was built apart from the document its place in it.
pub(super) fn place_all(node: &mut Value, origin: &Arc<Origin>, trail: &Trail<'_>) -> Result<()> {
    match node {
        Value::Array(array) if !array.is_loaded() => {
            let found = Found { stored: array.clone(), is_fortran: false };
            let placed = found.placed(array.dtype().clone(), array.shape(), origin, trail)?;
            let marks = array.marks().clone();
            *array = placed.with_placement(array.placement()).with_suitable_hint(array.hint());
            array.set_marks(marks);
            Ok(())
        }
        _ => node.try_children_mut(|step, child| place_all(child, origin, &trail.child(step))),
    }
}

/// Stands for a node that cannot be read, so that the rest of its file can still be selected.
pub fn refused(error: Error) -> Result<Array> {
    struct Refused(ErrorKind, String);
    impl Source for Refused {
        fn len(&self) -> usize {
            1
        }

        fn read_at(&self, _: usize, _: &mut [u8]) -> Result<()> {
            Err(Error::new(self.0, &self.1))
        }

        fn refusal(&self) -> Option<Error> {
            self.read_at(0, &mut []).err()
        }
    }
    match error.blame_file() {
        error if matches!(error.kind(), ErrorKind::Io | ErrorKind::Limit) => Err(error),
        error => Array::from_source(DType::UINT8, &[], Refused(error.kind(), error.message().to_owned())),
    }
}

struct Placed {
    array: Array,
    origin: Arc<Origin>,
    place: Place,
}

impl Source for Placed {
    fn len(&self) -> usize {
        self.array.byte_len()
    }

    /// Not while there is a checksum to check, which nobody would do for borrowed bytes.
    fn in_memory(&self) -> Option<&[u8]> {
        self.array.source().in_memory().filter(|_| !self.has_checksum())
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.array.source().read_at(offset, out).map_err(|error| self.place_error(error))?;
        self.origin.meter.iter().for_each(|meter| meter.advance(out.len() as u64));
        Ok(())
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.array.source().plan(range, plan);
    }

    fn tiles(&self) -> Option<&Tiles> {
        self.array.source().tiles()
    }

    fn strided(&self) -> Option<Strided> {
        let (origin, place) = (self.origin.clone(), self.place.clone());
        self.array.source().strided()?.wrapped(|array| Self { array, origin, place })
    }

    fn sequential_step(&self) -> Option<usize> {
        self.array.source().sequential_step()
    }

    fn has_checksum(&self) -> bool {
        self.origin.checks && self.array.source().has_checksum()
    }

    fn check(&self, crc: u32) -> Result<()> {
        let checked = if self.has_checksum() { self.array.source().check(crc) } else { Ok(()) };
        checked.map_err(|error| self.place_error(error))
    }

    fn refusal(&self) -> Option<Error> {
        self.array.source().refusal().map(|error| self.place_error(error))
    }

    fn place_error(&self, error: Error) -> Error {
        self.origin.attribute(error.at(&self.place))
    }
}
