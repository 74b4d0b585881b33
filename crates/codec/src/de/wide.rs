//! Integers of 128 bits, which serde's buffer neither holds nor gives out.

use serde::de::Expected;
use treepack_core::Error;

use crate::tree::{Int, Value};

fn is_wide(int: &Int) -> bool {
    int.get::<i64>().is_none() && int.get::<u64>().is_none()
}

/// Whether the visitor is serde's buffer and would refuse the integer, which then needs a handle.
#[inline]
pub(super) fn needs_handle(int: &Int, visitor: &dyn Expected) -> bool {
    is_wide(int) && visitor.to_string() == "any value"
}

/// Whether this is what the buffer says to a `u128` or an `i128`, whatever it holds.
pub(super) fn is_refusal(message: &str) -> bool {
    matches!(message, "u128 is not supported" | "i128 is not supported")
}

/// serde also buffers the fields of a flattened enum's variant, on their way out.
pub(crate) fn with_cure_for_saving(error: Error) -> Error {
    if !is_refusal(error.message()) {
        return error;
    }
    error.with_advice(
        "serde cannot save a 128-bit integer in a struct or tuple variant of a flattened enum: put the variant's \
         fields in a struct of their own",
    )
}

/// Adds the cure to the error of a load in which the buffer has refused one.
#[cold]
pub(super) fn with_cure_for_loading(error: Error, tree: &Value) -> Error {
    // `untagged` puts an error of its own in the place of its variants'.
    if !is_refusal(error.message()) && !error.message().contains("did not match any variant") {
        return error;
    }
    // serde does not say which field it was at, but a large value gives one away.
    let path = error.path().unwrap_or_default();
    let mut nodes = tree.get(path).into_iter().flat_map(Value::walk);
    let found = nodes.find(|(_, node)| matches!(node, Value::Int(int) if is_wide(int)));
    let example = found.map(|(rest, _)| format!(", such as the one at {path}{rest},")).unwrap_or_default();
    error.with_advice(format_args!(
        "serde cannot load a 128-bit integer{example} under `flatten`, `untagged` or an internal tag: put \
         `#[serde(with = \"treepack::unbuffered\")]` on the field that is or holds it"
    ))
}
