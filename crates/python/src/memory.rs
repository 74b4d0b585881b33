//! Checking that there is memory for what a load makes in Python, before it is made.
//!
//! Afterwards is too late: a cgroup kills the process, and pyo3 panics when Python cannot allocate a number.

use treepack::{Dict, Result, Value};
use treepack_core::memory::Available;

/// Less than this is not worth a look.
const SMALL: u64 = 1 << 20;

// What CPython's objects take. A container is made twice: in the plain tree, and in the result.
const NUMBER: u64 = 32;
const STRING: u64 = 64;
const LIST: u64 = 2 * 80;
const ITEM: u64 = 3 * 8;
const EMPTY_DICT: u64 = 2 * 64;
const DICT: u64 = 2 * 192;
const ENTRY: u64 = 2 * 48;
/// A `Node`, and the tuple or instance that it becomes.
const NODE: u64 = 320;
/// The engine's array, the framework's, and what is kept of both while they are read.
const ARRAY: u64 = 512;

/// For the objects that `tree` becomes, without its arrays' data.
pub fn check_objects(tree: &Value) -> Result<()> {
    match bytes_of(tree) {
        ..SMALL => Ok(()),
        bytes => Available::memory(bytes).after(bytes).map(drop),
    }
}

/// For buffers that have been allocated, and take memory only once they are filled.
pub fn check_buffers(bytes: u64) -> Result<()> {
    if bytes < SMALL { Ok(()) } else { Available::physical(bytes).after(bytes).map(drop) }
}

fn bytes_of(value: &Value) -> u64 {
    match value {
        Value::Null | Value::Bool(_) => 0,
        // Python shares its small integers.
        Value::Int(int) if int.get::<u8>().is_some() => 0,
        Value::Int(_) | Value::Float(_) => NUMBER,
        Value::String(text) => bytes_of_text(text),
        Value::Array(_) => ARRAY,
        Value::List(items) => bytes_of_items(items),
        Value::Dict(dict) => bytes_of_dict(dict),
        Value::Tuple(tuple) => NODE + bytes_of_items(tuple.items()),
        Value::Objects(objects) => NODE + bytes_of_items(objects.items()),
        Value::Record(record) => NODE + bytes_of_dict(record.fields()),
        Value::Callable(callable) => NODE + bytes_of(callable.state()),
        _ => NODE,
    }
}

/// One wide character makes all of a string's wide.
fn bytes_of_text(text: &str) -> u64 {
    STRING + if text.is_ascii() { text.len() } else { 4 * text.chars().count() } as u64
}

fn bytes_of_items(items: &[Value]) -> u64 {
    LIST + items.iter().map(|item| ITEM + bytes_of(item)).sum::<u64>()
}

fn bytes_of_dict(dict: &Dict) -> u64 {
    let table = if dict.is_empty() { EMPTY_DICT } else { DICT.max(EMPTY_DICT + ENTRY * dict.len() as u64) };
    table + dict.iter().map(|(name, child)| bytes_of_text(name) + bytes_of(child)).sum::<u64>()
}
