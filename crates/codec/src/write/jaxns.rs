//! What the jaxns dialect keeps, simplifies and refuses.

use std::fmt::Display;

use treepack_core::text::Excerpt;
use treepack_core::{DType, Error, ErrorKind, Result};

use crate::syntax::first_need;
use crate::tree::{
    Array, DICT_CLASS, Dict, ORDERED_DICT_CLASS, Summary, Tag, Tagged, Value, hint, json_key_name,
};

fn refuse(what: impl Display) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format_args!("the jaxns dialect cannot hold {what}; the native one can"),
    )
}

/// The tagged node for a container, or `None` if jaxns writes it as a plain list or dict.
pub(super) fn as_tagged(value: &Value) -> Result<Option<Tagged<'_>>> {
    value.as_dict().map_or(Ok(()), check_keys)?;
    match value {
        Value::List(_) => Ok(None),
        Value::Record(_) if Tagged::of(value).is_some_and(|node| node.need().is_some()) => {
            Err(refuse("a shard"))
        }
        Value::Tuple(tuple)
            if tuple.class().is_none() && !matches!(tuple.hint(), Some("set" | "frozenset")) =>
        {
            Ok(None)
        }
        Value::Record(record) if ![DICT_CLASS, ORDERED_DICT_CLASS].contains(&record.class()) => {
            Ok(Tagged::of(value).map(|node| Tagged { hint: None, ..node }))
        }
        _ => {
            let dict =
                value.as_dict().ok_or_else(|| refuse(format_args!("this node ({})", Summary(value))))?;
            match dict.tag_like_type() {
                Some(name)
                    if Tag::from_name(name).is_some() || first_need(dict.get("__needs__")).is_some() =>
                {
                    Err(refuse(format_args!("a dict whose \"type\" is {}", Excerpt(name))))
                }
                _ if dict.damaged_tag().is_some() => Err(refuse("a dict that looks like a damaged node")),
                _ => Ok(None),
            }
        }
    }
}

fn check_keys(dict: &Dict) -> Result<()> {
    let names = if dict.has_other_keys() { dict.written_names() } else { Vec::new() };
    let mut keys = (0..).zip(names).filter_map(|(position, name)| Some((name, dict.other_key(position)?)));
    keys.try_for_each(|(name, key)| match json_key_name(key) {
        Some(spelling) if spelling == name => Ok(()),
        Some(spelling) => Err(refuse(format_args!("two keys that collide as {}", Excerpt(&spelling)))),
        None => Err(refuse(format_args!("this key ({})", Summary(key)))),
    })
}

/// Checks an array. jaxns writes a NumPy `float64` scalar as the Python float that it also is.
pub(super) fn as_plain_float(array: &Array) -> Result<Option<f64>> {
    match array.hint() {
        _ if array.dtype().fields().is_some() => Err(refuse("a structured array")),
        Some(hint::COMPLEX) => Err(refuse("a plain complex number")),
        Some(hint::BYTES) => Err(refuse("bytes")),
        Some(hint::PICKLE) => Err(refuse("a pickle")),
        Some(hint::SCALAR) if array.dtype().is_any_order_of(&DType::FLOAT64) => array.to_scalar().map(Some),
        _ => Ok(None),
    }
}
