//! One .npy array, in the memory order of its file.

use std::ops::RangeBounds;

use treepack_codec::format::transposed;
use treepack_codec::{Array, Error, Limits, Result, Value};

use crate::header::Header;
use crate::rows::{join_rows, last_axis_range, to_range};

/// A .npy array that keeps its memory order. One from a file is read when it is asked for.
#[derive(Clone, Debug)]
pub struct NpyArray {
    header: Header,
    stored: Array,
    limits: Limits,
}

impl NpyArray {
    pub(crate) fn new(header: Header, stored: Array, limits: Limits) -> Self {
        Self { header, stored, limits }
    }

    /// The dtype, the shape and the order.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The data as it is stored. In Fortran order, that is the array with its axes reversed.
    pub fn stored(&self) -> &Array {
        &self.stored
    }

    /// A range along the first axis. Reading it reads little else of the file.
    pub fn rows(&self, rows: impl RangeBounds<usize>) -> Result<Self> {
        let misfit = |message: &str| self.stored.source().place_error(Error::mismatch(message));
        let &len = self.header.shape.first().ok_or_else(|| misfit("a 0-d array has no rows"))?;
        let rows = to_range(&rows, len);
        if rows.start > rows.end || rows.end > len {
            return Err(misfit(&format!("the rows {rows:?} are not among the array's {len}")));
        }
        let mut header = self.header.clone();
        header.shape[0] = rows.len();
        let stored = match header.is_fortran && header.shape.len() > 1 {
            true => last_axis_range(&self.stored, rows),
            false => join_rows(&[(&self.stored, rows)]),
        };
        Ok(Self::new(header, stored?, self.limits))
    }

    /// The array in memory, in C order.
    pub fn into_array(self) -> Result<Array> {
        let (array, limits) = (self.in_c_order()?, self.limits);
        drop(self);
        load(array, &limits)
    }

    pub(crate) fn in_c_order(&self) -> Result<Array> {
        if self.header.is_fortran { transposed(self.stored.clone()) } else { Ok(self.stored.clone()) }
    }
}

fn load(array: Array, limits: &Limits) -> Result<Array> {
    if !array.is_loaded() {
        limits.check_bytes(array.byte_len()).map_err(|error| array.source().place_error(error))?;
    }
    let mut node = Value::Array(array);
    node.load_limited(limits)?;
    node.into_array()
}

#[cfg(feature = "ndarray")]
mod with_ndarray {
    use ndarray::{ArrayView, Dimension};
    use treepack_codec::{Element, Result};

    use super::{NpyArray, load};

    impl NpyArray {
        /// The array in memory, in the file's order. The data is read straight into it.
        pub fn into_ndarray<T: Element, D: Dimension>(self) -> Result<ndarray::Array<T, D>> {
            self.check::<T, D>()?;
            let array = load(self.stored, &self.limits)?.into_ndarray()?;
            Ok(if self.header.is_fortran { array.reversed_axes() } else { array })
        }

        /// A view of data that is mapped or in memory. Fails if that would take a copy.
        pub fn as_ndarray<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
            self.check::<T, D>()?;
            let view = self.stored.as_ndarray()?;
            Ok(if self.header.is_fortran { view.reversed_axes() } else { view })
        }

        /// Before any reading, and with the shape as the caller knows it.
        fn check<T: Element, D: Dimension>(&self) -> Result<()> {
            let array = self.in_c_order()?;
            D::NDIM.map_or(Ok(()), |rank| array.check_rank(rank))?;
            array.check_element::<T>()
        }
    }
}
