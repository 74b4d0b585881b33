//! Building a tree from the paths of its leaves.

use std::collections::BTreeMap;

use serde::Deserialize;
use treepack_codec::{Dict, Value};
use treepack_core::Result;

use crate::files::damaged;

const SEQUENCE: u8 = 1;
const MAPPING: u8 = 2;

/// One step of a path. Orbax makes a string of every key, and a mapping of every class.
#[derive(Deserialize)]
pub struct Key {
    pub key: String,
    key_type: u8,
}

type Leaves<'a> = Vec<(&'a [Key], Value)>;

/// The caller has checked the paths' lengths against the limit of depth.
pub fn nest(mut leaves: Leaves<'_>) -> Result<Value> {
    if let [([], only)] = &mut leaves[..] {
        return Ok(std::mem::take(only));
    }
    // A save in parts may fill what an earlier part left empty.
    leaves.retain(|(path, leaf)| !(path.is_empty() && is_empty(leaf)));
    let kind = leaves.first().and_then(|(path, _)| path.first()).map_or(MAPPING, |first| first.key_type);
    let (mut children, mut positions) = (Vec::<(&str, Leaves<'_>)>::new(), BTreeMap::new());
    for (path, leaf) in leaves {
        let Some((first, rest)) = path.split_first().filter(|(first, _)| first.key_type == kind) else {
            return Err(damaged("two leaves disagree on what one node is"));
        };
        let position = *positions.entry(&first.key).or_insert_with(|| {
            children.push((&first.key, Vec::new()));
            children.len() - 1
        });
        children[position].1.push((rest, leaf));
    }
    match kind {
        MAPPING => {
            let entries = children.into_iter().map(|(key, leaves)| Ok((key, nest(leaves)?)));
            entries.collect::<Result<Dict>>().map(Value::Dict)
        }
        SEQUENCE => {
            let item = |index: usize| match positions.get(&index.to_string()) {
                Some(&position) => nest(std::mem::take(&mut children[position].1)),
                None => Err(damaged(format_args!("a list lacks its item {index}"))),
            };
            (0..positions.len()).map(item).collect::<Result<_>>().map(Value::List)
        }
        _ => Err(damaged(format_args!("{kind} is not a type of key"))),
    }
}

fn is_empty(leaf: &Value) -> bool {
    leaf.is_null()
        || leaf.as_dict().is_some_and(Dict::is_empty)
        || leaf.as_items().is_some_and(<[_]>::is_empty)
}
