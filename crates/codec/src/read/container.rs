//! Files of named arrays, and the arrays in one that a structure refers to.

use std::collections::HashMap;
use std::sync::Arc;

use treepack_core::path::Trail;
use treepack_core::text::Excerpt;
use treepack_core::{DType, Error, Result};

use super::placed::StoredArray;
use super::stored::Origin;
use crate::tree::{Array, Value};

const FLAT_ADVICE: &str = "a flat load (`LoadOptions::flat` or `--flat`) gives the arrays by name";

/// What a binary file, or one name in it, holds.
#[derive(Debug)]
pub enum Entry {
    /// One array.
    Array(StoredArray),
    /// From a pickle.
    Tree(Value),
}

/// A file of named arrays.
pub trait Container {
    /// In the file's order, and none twice.
    fn names(&self) -> Vec<&str>;

    /// What has this number among the names. Its arrays stay unread.
    fn entry(&self, index: usize) -> Result<Entry>;

    /// The text that says what tree the arrays belong to, unless they are a plain dict.
    fn structure(&self) -> Result<Option<Vec<u8>>>;

    /// The dtype and shape that the file would show for this array.
    fn carrier(&self, dtype: &DType, shape: &[usize], len: usize) -> Result<(DType, Vec<usize>)>;
}

/// The arrays that a structure may refer to.
pub(crate) struct Externals<'a> {
    container: &'a dyn Container,
    origin: &'a Arc<Origin>,
    indices: HashMap<&'a str, usize>,
    is_taken: Vec<bool>,
}

impl<'a> Externals<'a> {
    pub fn new(container: &'a dyn Container, origin: &'a Arc<Origin>) -> Self {
        let names = container.names();
        Self {
            container,
            origin,
            is_taken: vec![false; names.len()],
            indices: names.into_iter().zip(0..).collect(),
        }
    }

    /// Fails if another program has added an array and left the structure as it was.
    pub fn check_all_taken(&self) -> Result<()> {
        let Some(stray) = self.is_taken.iter().position(|&is_taken| !is_taken) else { return Ok(()) };
        let name = Excerpt(self.container.names()[stray]);
        Err(Error::malformed(format_args!("{name} has no place in the saved tree; {FLAT_ADVICE}")))
    }

    /// Fails if another program has removed or changed the array and left the structure as it was.
    pub fn take(&mut self, name: &str, dtype: DType, shape: &[usize], trail: &Trail<'_>) -> Result<Array> {
        let misfit = |problem: std::fmt::Arguments<'_>| {
            Error::malformed(format_args!(
                "the saved tree refers to {}, {problem}; {FLAT_ADVICE}",
                Excerpt(name)
            ))
        };
        let index = *self.indices.get(name).ok_or_else(|| misfit(format_args!("which the file lacks")))?;
        self.is_taken[index] = true;
        let Entry::Array(found) = self.container.entry(index)? else {
            return Err(misfit(format_args!("which is now an array of objects")));
        };
        let shown = (found.stored.dtype().clone(), found.shape());
        let is_same = shown.0 == dtype && shown.1 == shape;
        if !is_same && shown != self.container.carrier(&dtype, shape, found.stored.byte_len())? {
            return Err(misfit(format_args!(
                "which was {dtype}{shape:?} and is now {}{:?}",
                shown.0, shown.1
            )));
        }
        found.placed(dtype, shape, self.origin, trail)
    }
}
