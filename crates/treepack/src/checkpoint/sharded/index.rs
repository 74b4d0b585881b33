//! The form of a sharded step's index, which docs/format.md describes.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use treepack_step::BLOCK;

use super::table::encode;
use crate::Value;

/// Starts a string that stands for an array. A string of the tree's own that starts so has it twice.
pub(super) const ESCAPE: char = '@';
/// Follows that, in a string that is the text of a node. It is parsed only by the rank that wants it.
pub(super) const TEXT: char = '=';
/// A record whose field `array` has such a string, for an array that has marks.
pub(super) const MARKED_CLASS: &str = "treepack.Marked";
/// A record for a node that the ranks differ in, or that only some of them have.
pub(super) const BY_RANK_CLASS: &str = "treepack.ByRank";
/// From this size on, one rank's array in place of another's would be a wrong model, and not a detail.
pub(super) const MAX_SMALL: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub tree: Value,
    pub kinds: Vec<Kind>,
    pub tables: Vec<String>,
}

/// What an array's elements are.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Elements {
    pub dtype: String,
    pub item_size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_device: bool,
}

/// What the arrays of one shape and sharding share. The numbers of `cuts` and `boxes` are those of tables.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Kind {
    pub elements: Elements,
    pub shape: Vec<usize>,
    /// For a grid, whose cells count in C order: where they start on each axis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuts: Vec<usize>,
    /// For any other cells: all their starts on the first axis, then all their ends there, and so on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boxes: Option<usize>,
    /// Into how many runs of blocks each cell is cut, for several ranks to write.
    pub parts: usize,
}

/// `@KIND,WRITERS[,DIFFERENCES][ NAME]`
pub(super) struct Reference {
    pub kind: usize,
    /// The table of the rank that has written each part of each cell.
    pub writers: usize,
    /// The table of the cells that ranks differ in: each one once for each holder, then the holders, then their writers.
    pub differences: Option<usize>,
    /// That of its pieces, if it is not the usual one for its path.
    pub name: Option<String>,
}

impl Reference {
    pub fn to_text(&self) -> String {
        let differences = self.differences.map_or(String::new(), |table| format!(",{table}"));
        let name = self.name.as_ref().map_or(String::new(), |name| format!(" {name}"));
        format!("{ESCAPE}{},{}{differences}{name}", self.kind, self.writers)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix(ESCAPE)?;
        let (numbers, name) =
            text.split_once(' ').map_or((text, None), |(numbers, name)| (numbers, Some(name.to_owned())));
        match numbers.split(',').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?[..] {
            [kind, writers] => Some(Self { kind, writers, differences: None, name }),
            [kind, writers, differences] => {
                Some(Self { kind, writers, differences: Some(differences), name })
            }
            _ => None,
        }
    }
}

/// The usual name for the pieces of a child, which has this key or else this position.
pub(super) fn child_name(parent: &str, key: Option<&Value>, position: usize) -> String {
    let own = key.and_then(|key| key.as_str().map(str::to_owned).or_else(|| Some(key.as_i64()?.to_string())));
    format!(
        "{parent}{}{}",
        if parent.is_empty() { "" } else { "." },
        own.unwrap_or_else(|| position.to_string())
    )
}

/// What a part of a cell is called in its writer's files.
pub(super) fn piece_name(array: &str, cell: usize, part: usize, parts: usize) -> String {
    if parts == 1 { format!("{array}@{cell}") } else { format!("{array}@{cell}.{part}") }
}

/// The bytes that a part has of a cell of `len`. The last parts of a short cell have none.
pub(super) fn part_range(len: usize, part: usize, parts: usize) -> Range<usize> {
    let part_len = len.div_ceil(BLOCK).div_ceil(parts) * BLOCK;
    len.min(part.saturating_mul(part_len))..len.min((part + 1).saturating_mul(part_len))
}

/// Numbers things in the order in which they first come.
pub(super) struct Numbered<T>(HashMap<T, usize>);

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: std::hash::Hash + Eq> Numbered<T> {
    pub fn add(&mut self, thing: T) -> usize {
        let next = self.0.len();
        *self.0.entry(thing).or_insert(next)
    }

    pub fn into_vec(self) -> Vec<T> {
        let mut things = Vec::from_iter(self.0);
        things.sort_by_key(|(_, number)| *number);
        things.into_iter().map(|(thing, _)| thing).collect()
    }
}

impl Numbered<String> {
    pub fn add_table(&mut self, numbers: &[usize]) -> usize {
        self.add(encode(numbers))
    }
}
