//! The bridge to `serde_json::Value`, for a tree that sits inside someone else's JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use treepack_core::{Error, ErrorKind, Result};

use crate::de::from_value;
use crate::read::parse_copy;
use crate::ser::to_value;
use crate::tree::{ORDERED_DICT_CLASS, Value};

/// The native document for `value`, as a `serde_json::Value`.
///
/// Unless serde_json's `preserve_order` feature is on, its objects sort their keys, and so dicts and
/// records come back sorted. An ordered dict that this would change is an error, and so is an integer
/// beyond 64 bits.
pub fn to_json<T: Serialize + ?Sized>(value: &T) -> Result<serde_json::Value> {
    let mut tree = to_value(value)?;
    tree.load()?;
    for (path, node) in tree.walk() {
        check_fits(node).map_err(|error| error.at(path))?;
    }
    serde_json::to_value(&tree).map_err(Error::invalid)
}

fn check_fits(node: &Value) -> Result<()> {
    let refuse = |what| {
        Err(Error::new(ErrorKind::Unsupported, format_args!("a `serde_json::Value` cannot hold {what}")))
    };
    match node {
        Value::Int(_) if serde_json::to_value(node).is_err() => refuse("an integer beyond 64 bits"),
        Value::Record(record) if record.class() == ORDERED_DICT_CLASS => {
            let names = || record.fields().iter().map(|(name, _)| name);
            let object: serde_json::Map<_, _> = names().map(|name| (name.to_owned(), ().into())).collect();
            if object.keys().eq(names()) {
                Ok(())
            } else {
                refuse("the order of an ordered dict without its `preserve_order` feature")
            }
        }
        _ => Ok(()),
    }
}

/// Reads a `T` from tagged JSON that serde_json has parsed.
pub fn from_json<T: DeserializeOwned>(json: &serde_json::Value) -> Result<T> {
    from_value(parse_copy(&serde_json::to_vec(json).map_err(Error::invalid)?)?)
}
