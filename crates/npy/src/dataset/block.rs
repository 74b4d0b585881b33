//! Rows in named columns.

use std::ops::Range;

use treepack_codec::internal::{Excerpt, child_path};
use treepack_codec::{Array, DTypeKind, Dict, Error, Limits, Result, Value};

use crate::rows::join_rows;

/// The column of a file that is one array.
pub(super) const DATA: &str = "data";

/// Named arrays whose first axes have one length. It converts to a dict with `Value::from`.
#[derive(Clone, Debug)]
pub struct Block {
    /// At least one.
    columns: Vec<(String, Array)>,
}

impl Block {
    /// From an array or a dict of them.
    pub(super) fn new(tree: Value) -> Result<Self> {
        let column = |(name, node): (&str, &Value)| {
            let array = node.clone().into_array().map_err(|error| error.at(child_path("", name)))?;
            Ok((name.to_owned(), array))
        };
        let columns = match (&tree, tree.as_dict().filter(|dict| !dict.is_empty())) {
            (Value::Array(array), _) => vec![(DATA.to_owned(), array.clone())],
            (_, Some(dict)) => dict.iter().map(column).collect::<Result<_>>()?,
            _ => {
                return Err(Error::mismatch(format_args!(
                    "expected an array or a dict of arrays, found {}",
                    tree.summary()
                )));
            }
        };
        let (first_name, first) = &columns[0];
        for (name, array) in &columns {
            let problem = match (array.shape().first(), first.shape().first()) {
                (None, _) => "is 0-d, so it has no rows".to_owned(),
                (Some(own), Some(rows)) if own != rows => {
                    format!("has {own} rows, but {} has {rows}", Excerpt(first_name))
                }
                _ => continue,
            };
            return Err(Error::mismatch(format_args!("the column {} {problem}", Excerpt(name))));
        }
        Ok(Self { columns })
    }

    /// The length of every column.
    pub fn rows(&self) -> usize {
        self.columns[0].1.shape()[0]
    }

    /// The names and the arrays: a file's own in their order, then the partitions, then `path`.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, &Array)> {
        self.columns.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// The column with this name, or an error that lists the names.
    pub fn column(&self, name: &str) -> Result<&Array> {
        self.position(name).map(|position| &self.columns[position].1)
    }

    /// Like [`column`](Self::column), so that `into_vec` or `into_ndarray` can take the data with no copy.
    pub fn into_column(mut self, name: &str) -> Result<Array> {
        self.position(name).map(|position| self.columns.swap_remove(position).1)
    }

    /// The elements of a text column, such as `path` or a partition.
    pub fn strings(&self, name: &str) -> Result<Vec<String>> {
        let array = self.column(name)?;
        let misfit =
            |problem| Error::mismatch(format_args!("the column {} is {array:?}{problem}", Excerpt(name)));
        if array.dtype().kind() != DTypeKind::Text {
            return Err(misfit(", not text"));
        }
        let (bytes, width) = (array.bytes()?, array.dtype().item_size().unwrap_or_default());
        let code = if array.dtype().is_big_endian() { u32::from_be_bytes } else { u32::from_le_bytes };
        let decode = |index: usize| {
            let codes = bytes[index * width..][..width].as_chunks().0.iter();
            let text: Option<String> = codes.map(|&bytes| char::from_u32(code(bytes))).collect();
            Some(text?.trim_end_matches('\0').to_owned())
        };
        (0..array.len())
            .map(decode)
            .collect::<Option<_>>()
            .ok_or_else(|| misfit(", with a code that is no character"))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.columns.iter().position(|(own, _)| own == name);
        position.ok_or_else(|| {
            Error::mismatch(format_args!("there is no column {} among {:?}", Excerpt(name), self.names()))
        })
    }

    fn names(&self) -> Vec<&str> {
        self.columns().map(|(name, _)| name).collect()
    }

    pub(super) fn byte_len(&self) -> usize {
        self.columns.iter().fold(0, |total, (_, array)| total.saturating_add(array.byte_len()))
    }

    /// Adds a column of as many rows.
    pub(super) fn push(&mut self, name: &str, array: Array) -> Result<()> {
        if self.columns.iter().any(|(own, _)| own == name) {
            let name = Excerpt(name);
            return Err(Error::mismatch(format_args!(
                "the path gives a column {name}, but there is one already"
            )));
        }
        self.columns.push((name.to_owned(), array));
        Ok(())
    }

    /// Rows of blocks that are [alike](Self::like), unread. There is at least one range.
    pub(super) fn join(ranges: &[(&Block, Range<usize>)]) -> Result<Self> {
        let column = |(position, (name, _)): (usize, &(String, _))| {
            let arrays: Vec<_> =
                ranges.iter().map(|(block, rows)| (&block.columns[position].1, rows.clone())).collect();
            Ok((name.clone(), join_rows(&arrays)?))
        };
        Ok(Self { columns: ranges[0].0.columns.iter().enumerate().map(column).collect::<Result<_>>()? })
    }

    /// The same columns with no rows, which hold nothing else alive.
    pub(super) fn emptied(&self) -> Result<Self> {
        let column = |(name, array): &(String, Array)| {
            let shape = [&[0], &array.shape()[1..]].concat();
            Ok((name.clone(), Array::from_bytes(array.dtype().clone(), &shape, Vec::new())?))
        };
        Ok(Self { columns: self.columns.iter().map(column).collect::<Result<_>>()? })
    }

    /// This block with its columns in the order of `first`, whose names and dtypes it must have.
    pub(super) fn like(self, first: &Block, checks_row_shapes: bool) -> Result<Self> {
        let differs =
            |problem: String| Error::mismatch(format_args!("{problem} as at the start of the dataset"));
        let column = |(position, (name, expected)): (usize, &(String, Array))| {
            let in_place = self.columns.get(position).filter(|(own, _)| own == name).map(|(_, array)| array);
            let array = in_place
                .or_else(|| self.column(name).ok())
                .filter(|_| self.columns.len() == first.columns.len());
            let array = array.ok_or_else(|| {
                differs(format!("the columns are {:?}, not {:?}", self.names(), first.names()))
            })?;
            let (shape, expected_shape) = (&array.shape()[1..], &expected.shape()[1..]);
            let problem = match () {
                () if array.dtype() != expected.dtype() => {
                    format!("dtype {}, not {}", array.dtype(), expected.dtype())
                }
                () if checks_row_shapes && shape != expected_shape => {
                    format!("rows of shape {shape:?}, not {expected_shape:?}")
                }
                () => return Ok((name.clone(), array.clone())),
            };
            Err(differs(format!("the column {} has {problem}", Excerpt(name))))
        };
        Ok(Self { columns: first.columns.iter().enumerate().map(column).collect::<Result<_>>()? })
    }

    /// Checks the columns that have a checksum, which reading some of their rows would not.
    pub(super) fn verify(&self) -> Result<()> {
        Value::list(self.columns().map(|(_, array)| array.clone()).filter(Array::has_checksum)).verify()
    }

    /// Reads into memory the columns that `is_wanted` picks.
    pub(super) fn load(&mut self, limits: &Limits, is_wanted: impl Fn(&Array) -> bool) -> Result<()> {
        let wanted: Vec<_> =
            self.columns.iter_mut().map(|(_, array)| array).filter(|array| is_wanted(array)).collect();
        let mut loaded = Value::list(wanted.iter().map(|array| Array::clone(array)));
        loaded.load_limited(limits)?;
        for (array, node) in wanted.into_iter().zip(loaded.as_items_mut().unwrap_or_default()) {
            *array = std::mem::take(node).into_array()?;
        }
        Ok(())
    }
}

impl From<Block> for Value {
    fn from(block: Block) -> Self {
        Self::Dict(block.columns.into_iter().collect::<Dict>())
    }
}
