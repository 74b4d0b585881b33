//! Files of named arrays, and the arrays in one that a document refers to.

use std::collections::HashMap;

use treepack_core::io::ReadPlan;
use treepack_core::text::Excerpt;
use treepack_core::{DType, Error, Result};

use super::placed::StoredArray;
use crate::tree::Value;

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

    /// Says that these entries are about to be asked for, so that a bucket can be asked for many headers at once.
    fn plan(&self, _indices: &mut dyn Iterator<Item = usize>) -> ReadPlan {
        ReadPlan::default()
    }

    /// What has this number among the names. Its arrays stay unread.
    fn entry(&self, index: usize) -> Result<Entry>;

    /// The text that says what tree the arrays belong to, unless they are a plain dict.
    fn structure(&self) -> Result<Option<Vec<u8>>>;

    /// The dtype and shape that the file would show for this array.
    fn carrier(&self, dtype: &DType, shape: &[usize], len: usize) -> Result<(DType, Vec<usize>)>;
}

/// How a document names an array that is stored beside it.
#[derive(Clone, Copy, Debug)]
pub struct Reference<'a> {
    /// The array's name in its file.
    pub name: &'a str,
    /// That file's name and the array's hash, unless the document is in the same file.
    pub file: Option<(&'a str, u128)>,
}

/// The arrays that a document may refer to.
pub trait Externals {
    /// The array, unread. It must have as many bytes as this dtype and shape need.
    fn take(&mut self, reference: Reference<'_>, dtype: &DType, shape: &[usize]) -> Result<StoredArray>;
}

/// Those of the container that holds the document.
pub(crate) struct Contained<'a> {
    container: &'a dyn Container,
    indices: HashMap<&'a str, usize>,
    is_taken: Vec<bool>,
}

impl<'a> Contained<'a> {
    pub fn new(container: &'a dyn Container) -> Self {
        let names = container.names();
        Self { container, is_taken: vec![false; names.len()], indices: names.into_iter().zip(0..).collect() }
    }

    /// Fails if another program has added an array and left the structure as it was.
    pub fn check_all_taken(&self) -> Result<()> {
        let Some(stray) = self.is_taken.iter().position(|&is_taken| !is_taken) else { return Ok(()) };
        let name = Excerpt(self.container.names()[stray]);
        Err(Error::malformed(format_args!("{name} has no place in the saved tree; {FLAT_ADVICE}")))
    }
}

impl Externals for Contained<'_> {
    /// Fails if another program has removed or changed the array and left the structure as it was.
    fn take(
        &mut self,
        Reference { name, .. }: Reference<'_>,
        dtype: &DType,
        shape: &[usize],
    ) -> Result<StoredArray> {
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
        let is_same = shown.0 == *dtype && shown.1 == shape;
        if !is_same && shown != self.container.carrier(dtype, shape, found.stored.byte_len())? {
            return Err(misfit(format_args!(
                "which was {dtype}{shape:?} and is now {}{:?}",
                shown.0, shown.1
            )));
        }
        Ok(found)
    }
}
