//! The plain content of a Python container that is a class of its own, for a Rust type that wants only that.

use std::mem::take;

use crate::tree::{Dict, Value};

/// Where an object record has the items that were put in it.
const ITEMS: &str = "__items__";

/// `np.savez` wraps a dict in a 0-d array of objects.
#[inline]
pub(super) fn unwrap_object(node: &mut Value) {
    if let Value::Objects(objects) = node
        && objects.shape().is_empty()
    {
        *node = take(&mut objects.items_mut()[0]);
    }
}

fn items_of(node: &mut Value) -> Option<&mut Value> {
    match node {
        Value::Record(record) if record.hint() == Some("object") => record.fields_mut().get_mut(ITEMS),
        _ => None,
    }
}

/// A `defaultdict`, a `Counter` or a subclass of `dict`, as its entries. A struct sees its attributes too.
#[inline]
pub(super) fn unwrap_entries(node: &mut Value, is_struct: bool) {
    unwrap_object(node);
    if let Some(Value::Dict(entries)) = items_of(node) {
        let mut entries = take(entries);
        let attributes = node.as_dict_mut().into_iter().flat_map(Dict::iter_mut);
        for (name, attribute) in attributes.filter(|(name, _)| is_struct && !name.starts_with("__")) {
            if entries.get(name).is_none() {
                entries.insert(name, take(attribute));
            }
        }
        *node = entries.into();
    } else if let Value::Tuple(tuple) = node
        && tuple.class().is_some()
        && let ([entries @ Value::Dict(_)], false) = (tuple.items_mut(), is_struct)
    {
        *node = take(entries);
    }
}

/// A `deque` or a subclass of `list`, as its items.
#[inline]
pub(super) fn unwrap_items(node: &mut Value) {
    if let Some(items @ Value::List(_)) = items_of(node) {
        *node = take(items);
    }
}
