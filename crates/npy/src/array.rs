//! One .npy array, in the memory order of its file.

use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use treepack_codec::internal::{Binary, Document, Found, Input, ReadSettings, transposed};
use treepack_codec::{Array, Error, Limits, Result, Value};
use treepack_store::Region;

use crate::header::{Header, MAGIC, read_from_start, read_sized};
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

/// The first array of a .npy file, unread.
#[derive(Debug)]
pub struct Located {
    header: Header,
    stored: Array,
    /// Whether anything follows it, and whether that is another array.
    pub(crate) has_more_bytes: bool,
    #[allow(missing_docs)]
    pub has_more_arrays: bool,
}

impl Located {
    /// Reads the header, and checks that the file has the data.
    pub fn new(input: Arc<dyn Input>, limits: &Limits) -> Result<Self> {
        let (header, start) = read_sized(input.size(), &|offset, out| input.read_at(offset, out), limits)?;
        let (start, len) = (start as u64, header.byte_len());
        let rest = input.size() - start - len as u64;
        let mut next = [0; MAGIC.len()];
        if rest >= next.len() as u64 {
            input.read_at(start + len as u64, &mut next)?;
        }
        let stored =
            Array::from_source(header.dtype.clone(), &header.stored_shape(), Region { input, start, len })?;
        Ok(Self { header, stored, has_more_bytes: rest > 0, has_more_arrays: next == MAGIC })
    }

    /// As a tree that is one array.
    pub fn into_document(self, file: Option<&Path>, settings: &ReadSettings) -> Result<Document> {
        Document::of_array(Found { stored: self.stored, is_fortran: self.header.is_fortran }, file, settings)
    }

    /// In its own order.
    pub fn into_npy_array(self, file: &Path, settings: &ReadSettings) -> Result<NpyArray> {
        let (found, whole) = (
            Found { stored: self.stored, is_fortran: false },
            ReadSettings { selection: None, ..settings.clone() },
        );
        let stored = Document::of_array(found, Some(file), &whole)?.into_tree().into_array()?;
        Ok(NpyArray::new(Header { dtype: stored.dtype().clone(), ..self.header }, stored, settings.limits))
    }
}

/// For a long stream that starts with `head`: how much to keep of it, or that it is too large to load.
pub fn vet(head: &[u8], limits: &Limits, will_load: bool) -> Result<u64> {
    if Binary::detect(head) != Some(Binary::Npy) {
        return Ok(u64::MAX);
    }
    let (header, start) = read_from_start(head.size(), &|offset, out| head.read_at(offset, out), limits)?;
    if will_load {
        limits.check_bytes(header.byte_len())?;
    }
    Ok((start + MAGIC.len()) as u64 + header.byte_len() as u64)
}
