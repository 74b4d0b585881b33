//! Rows in named columns.

use std::ops::Range;

use treepack_codec::{Array, Dict, Error, Limits, Objects, Result, Value};
use treepack_core::source::{Access, Integrity};
use treepack_core::text::Excerpt;

use super::column;

/// The column of a file that is one array.
pub(super) const DATA: &str = "data";

/// Named arrays whose first axes have one length. It converts to a dict with `Value::from`.
#[derive(Clone, Debug)]
pub struct Block {
    /// At least one. Each is an array, of data or of objects.
    columns: Vec<(String, Value)>,
}

fn misfit(name: &str, problem: impl std::fmt::Display) -> Error {
    Error::mismatch(format_args!("the column {} {problem}", Excerpt(name)))
}

impl Block {
    /// From an array or a dict of them.
    pub(super) fn new(mut tree: Value) -> Result<Self> {
        let columns: Vec<_> = match tree.as_dict_mut().filter(|dict| !dict.is_empty()) {
            Some(dict) => {
                dict.iter_mut().map(|(name, node)| (name.to_owned(), std::mem::take(node))).collect()
            }
            None => vec![(DATA.to_owned(), tree)],
        };
        let (first_name, first) = &columns[0];
        for (name, node) in &columns {
            let problem = match (column::shape(node).first(), column::shape(first).first()) {
                _ if !matches!(node, Value::Array(_) | Value::Objects(_)) => {
                    format!("is {}, not an array", node.summary())
                }
                (None, _) => "is 0-d, so it has no rows".to_owned(),
                (Some(own), Some(rows)) if own != rows => {
                    format!("has {own} rows, but {} has {rows}", Excerpt(first_name))
                }
                _ => continue,
            };
            return Err(misfit(name, problem));
        }
        Ok(Self { columns })
    }

    /// The length of every column.
    pub fn rows(&self) -> usize {
        column::shape(&self.columns[0].1)[0]
    }

    /// The names and the columns: a file's own in their order, then the partitions, then `path`.
    ///
    /// Each is a [`Value::Array`] or a [`Value::Objects`].
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.columns.iter().map(|(name, node)| (name.as_str(), node))
    }

    /// The column with this name, or an error that lists the names.
    pub fn column(&self, name: &str) -> Result<&Array> {
        self.node(name)?.as_array().ok_or_else(|| misfit(name, "holds objects, which `Block::objects` gives"))
    }

    /// Like [`column`](Self::column), so that `into_vec` or `into_ndarray` can take the data with no copy.
    pub fn into_column(self, name: &str) -> Result<Array> {
        self.column(name).cloned()
    }

    /// A column of Python objects.
    pub fn objects(&self, name: &str) -> Result<&Objects> {
        match self.node(name)? {
            Value::Objects(objects) => Ok(objects),
            other => Err(misfit(name, format_args!("is {}, not objects", other.summary()))),
        }
    }

    /// The elements of a text column, such as `path` or a partition, or of a column of Python strings.
    pub fn strings(&self, name: &str) -> Result<Vec<String>> {
        let node = self.node(name)?;
        column::strings(node)?
            .ok_or_else(|| misfit(name, format_args!("is {}, and not all text", node.summary())))
    }

    pub(super) fn node(&self, name: &str) -> Result<&Value> {
        let found = self.columns().find(|(own, _)| *own == name).map(|(_, node)| node);
        found.ok_or_else(|| misfit(name, format_args!("is not among {:?}", self.names())))
    }

    fn names(&self) -> Vec<&str> {
        self.columns().map(|(name, _)| name).collect()
    }

    fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.columns().filter_map(|(_, node)| node.as_array())
    }

    pub(super) fn byte_len(&self) -> usize {
        self.columns().fold(0, |total, (_, node)| total.saturating_add(column::byte_len(node)))
    }

    /// What reading any of the rows holds in memory: the whole of each array that has to be reordered.
    pub(super) fn held_len(&self) -> usize {
        let held = self
            .arrays()
            .filter_map(|array| {
                if let Integrity::Inner(stored) = array.source().integrity() { Some(stored) } else { None }
            })
            .filter(|stored| stored.as_bytes().is_none());
        held.fold(0, |total, stored| total.saturating_add(stored.len()))
    }

    /// Adds a column of as many rows.
    pub(super) fn push(&mut self, name: &str, array: Array) -> Result<()> {
        if self.columns().any(|(own, _)| own == name) {
            return Err(misfit(name, "is given by the path, but there is one already"));
        }
        self.columns.push((name.to_owned(), array.into()));
        Ok(())
    }

    /// The same names, each with the column that `make` gives for its position.
    fn map(&self, make: impl Fn(usize) -> Result<Value>) -> Result<Self> {
        let columns =
            self.columns().enumerate().map(|(position, (name, _))| Ok((name.to_owned(), make(position)?)));
        Ok(Self { columns: columns.collect::<Result<_>>()? })
    }

    /// Rows of blocks that are [alike](Self::like), unread. There is at least one range.
    pub(super) fn join(ranges: &[(&Block, Range<usize>)]) -> Result<Self> {
        ranges[0].0.map(|position| {
            column::join(&Vec::from_iter(
                ranges.iter().map(|(block, rows)| (&block.columns[position].1, rows.clone())),
            ))
        })
    }

    /// The same columns with no rows.
    pub(super) fn emptied(&self) -> Result<Self> {
        self.map(|position| column::emptied(&self.columns[position].1))
    }

    /// This block with its columns in the order of `first`, whose names and dtypes it must have.
    pub(super) fn like(mut self, first: &Block, checks_row_shapes: bool) -> Result<Self> {
        let differs =
            |problem: String| Error::mismatch(format_args!("{problem} as in the dataset's first file"));
        let other_columns =
            |block: &Self| differs(format!("the columns are {:?}, not {:?}", block.names(), first.names()));
        if self.columns.len() != first.columns.len() {
            return Err(other_columns(&self));
        }
        for (position, (name, expected)) in first.columns().enumerate() {
            let further = self.columns[position..]
                .iter()
                .position(|(own, _)| own == name)
                .ok_or_else(|| other_columns(&self))?;
            self.columns.swap(position, position + further);
            let node = &self.columns[position].1;
            let (shape, expected_shape) = (&column::shape(node)[1..], &column::shape(expected)[1..]);
            let problem = if node.as_array().map(Array::dtype) != expected.as_array().map(Array::dtype) {
                format!("dtype {}, not {}", column::dtype_name(node), column::dtype_name(expected))
            } else if checks_row_shapes && shape != expected_shape {
                format!("rows of shape {shape:?}, not {expected_shape:?}")
            } else {
                continue;
            };
            return Err(differs(format!("the column {} has {problem}", Excerpt(name))));
        }
        Ok(self)
    }

    /// Checks the columns that have a checksum, which reading some of their rows would not.
    pub(super) fn verify(&self) -> Result<()> {
        Value::list(self.arrays().filter(|array| array.has_checksum()).cloned()).verify()
    }

    /// Whether its rows can be read in parts at no cost, and with no check left out.
    pub(super) fn can_be_cut(&self) -> bool {
        let is_plain =
            |array: &Array| !array.has_checksum() && matches!(array.source().access(), Access::Random);
        self.held_len() == 0 && self.arrays().all(is_plain)
    }

    /// Reads into memory the arrays among objects, and the columns that `is_wanted` picks.
    pub(super) fn load(
        blocks: &mut [Self],
        limits: &Limits,
        is_wanted: impl Fn(&Array) -> bool,
    ) -> Result<()> {
        let columns = blocks.iter_mut().flat_map(|block| &mut block.columns).map(|(_, node)| node);
        let mut wanted: Vec<_> = columns.filter(|node| node.as_array().is_none_or(&is_wanted)).collect();
        let mut taken = Value::list(wanted.iter_mut().map(|node| std::mem::take(*node)));
        let loaded = taken.load_limited(limits);
        wanted
            .into_iter()
            .zip(taken.as_items_mut().unwrap_or_default())
            .for_each(|(place, node)| std::mem::swap(place, node));
        loaded
    }
}

impl From<Block> for Value {
    fn from(block: Block) -> Self {
        Self::Dict(block.columns.into_iter().collect::<Dict>())
    }
}
