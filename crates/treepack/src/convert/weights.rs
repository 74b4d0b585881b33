//! A tree as a model's weights: bare arrays with dotted names, in shards.

use std::collections::HashMap;
use std::fmt::Display;

use treepack_codec::format::flat_name;
use treepack_core::text::Excerpt;
use treepack_core::{Difference, DifferenceKind};
use treepack_safetensors::has_dtype;
use treepack_safetensors::layout::RESERVED_NAME;

use crate::{Array, Dict, Error, Result, Value};

/// The dict of each file, in the tree's order.
///
/// A tied weight is written under each of its names, since only the model's class knows which ones it can do without.
pub(super) fn shards(tree: &Value, max_size: u64, warn: &dyn Fn(&dyn Display)) -> Result<Vec<Value>> {
    let (mut shards, mut room) = (Vec::<Dict>::new(), 0);
    for (name, array) in named_arrays(tree, warn)? {
        let size = array.byte_len() as u64;
        if shards.is_empty() || size > room {
            shards.push(Dict::new());
            room = max_size;
        }
        room = room.saturating_sub(size);
        // With no hint and no mark, the file needs no structure beside its arrays.
        let bare = Array::from_source(array.dtype().clone(), array.shape(), array.shared_source())?;
        shards.last_mut().map(|shard| shard.insert(name, bare));
    }
    Ok(shards.into_iter().map(Value::Dict).collect())
}

fn named_arrays<'a>(tree: &'a Value, warn: &dyn Fn(&dyn Display)) -> Result<Vec<(String, &'a Array)>> {
    let (mut arrays, mut paths) = (Vec::new(), HashMap::new());
    let (mut misfits, mut nulls) = (Vec::new(), Vec::new());
    tree.visit(|trail, node| {
        let misfit = match node {
            Value::Array(_) if trail.depth == 0 => "a lone array has no name".to_owned(),
            Value::Array(array) if !has_dtype(array.dtype()) => {
                format!("safetensors has no {}", array.dtype())
            }
            Value::Array(array) if !matches!(array.hint(), Some("bytes" | "pickle")) => {
                let name = flat_name(trail, '.');
                match paths.insert(name.clone(), trail.to_string()) {
                    Some(other) => format!("its name {} is also that of {}", Excerpt(&name), Excerpt(&other)),
                    None if name == RESERVED_NAME => format!("safetensors keeps the name {name} for itself"),
                    None => {
                        arrays.push((name, array));
                        return Ok(());
                    }
                }
            }
            Value::Null => {
                nulls.push(trail.to_string());
                return Ok(());
            }
            // An object that a pickle makes by a call has its arrays under keys that no model knows.
            Value::Record(record) if record.fields().get("__args__").is_some() => node.summary().to_string(),
            Value::Dict(_) | Value::Record(_) | Value::List(_) | Value::Tuple(_) => return Ok(()),
            other => format!("{} is not an array of weights", other.summary()),
        };
        misfits.push(Difference::new(trail.to_string(), DifferenceKind::Unexpected, misfit));
        Ok(())
    })?;
    if !misfits.is_empty() {
        let (count, advice) = (misfits.len(), "take the model alone with a root or a selection");
        misfits.truncate(10);
        let message =
            format!("a model's folder has no place for {count} of the leaves; {advice}. The first:");
        return Err(Error::listing(message, misfits));
    }
    if arrays.is_empty() {
        return Err(Error::invalid("the tree has no arrays to export"));
    }
    if let [first, ..] = &nulls[..] {
        warn(&format_args!("the nulls are left out: {}, from {} on", nulls.len(), Excerpt(first)));
    }
    Ok(arrays)
}
