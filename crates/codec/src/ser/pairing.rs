//! Finding, in a save's second pass, the node that the first pass made at the same place.
//!
//! A place is a path and not a turn, since a `Serialize` that builds a hash map gets a new order each time.

use std::collections::HashMap;

use treepack_core::Result;
use treepack_core::path::Segment;

use crate::tree::{Dict, Key, KeyId, Value};

/// The child of a container, which may itself be the content of a variant. It is most likely at `position`.
pub(super) fn child_of<'a>(
    node: &'a Value,
    variant: Option<&str>,
    (position, segment): (usize, Segment<'_>),
) -> Option<&'a Value> {
    let container = variant.map_or(Some(node), |variant| node.as_dict()?.get(variant))?;
    match segment {
        Segment::Key(name) => {
            let dict = container.as_dict()?;
            Some(dict.entry_at(dict.position_or_search(position, name)?).1)
        }
        Segment::Index(index) => container.as_items()?.get(index),
    }
}

/// Where the keys of a map were in the first pass.
pub(super) struct Positions<'a> {
    dict: &'a Dict,
    /// By the keys themselves, since the name of a key that is not a string can depend on the order.
    other_keys: HashMap<KeyId, usize>,
}

impl<'a> Positions<'a> {
    pub fn of(dict: &'a Dict) -> Result<Self> {
        Ok(Self { dict, other_keys: dict.other_key_positions()? })
    }

    /// Whether the entry at `position` has this name.
    pub fn has_at(&self, position: usize, name: &str) -> bool {
        self.dict.has_at(position, name)
    }

    /// The position and the name of the entry with this key, which is most likely at `expected`.
    pub fn find(&self, expected: usize, key: &Key) -> Option<(usize, &'a str)> {
        let position = match key {
            Key::Text(name) => self.dict.position_or_search(expected, name)?,
            Key::Other(key) => *self.other_keys.get(&KeyId::of(key).ok()?)?,
        };
        Some((position, self.dict.entry_at(position).0))
    }
}

/// serde shows a set as a list, so only the type's name tells that its order means nothing.
///
/// No other list may change its order: it could be the names that go with another list, of arrays.
pub(super) fn is_hash_set(type_name: &str) -> bool {
    type_name.split('<').next().is_some_and(|name| name.ends_with("HashSet"))
}

pub(super) fn has_same_items(first: &Value, second: &Value) -> bool {
    let sorted = |list: &Value| {
        let ids = list.as_items()?.iter().map(|item| KeyId::of(item).ok());
        let mut ids: Vec<_> = ids.collect::<Option<_>>()?;
        ids.sort_unstable();
        Some(ids)
    };
    sorted(first).is_some_and(|ids| Some(ids) == sorted(second))
}
