//! One column of a block: an array of data, or an array of objects.

use std::ops::Range;

use treepack_codec::{Array, DTypeKind, Objects, Result, Value};

use crate::rows::join_rows;

/// What an object is taken to cost, besides its arrays and its text.
const OBJECT_BYTES: usize = 64;

/// Empty for a node that is no array.
pub(super) fn shape(column: &Value) -> &[usize] {
    match column {
        Value::Array(array) => array.shape(),
        Value::Objects(objects) => objects.shape(),
        _ => &[],
    }
}

pub(super) fn dtype_name(column: &Value) -> String {
    column.as_array().map_or("object".to_owned(), |array| array.dtype().to_string())
}

pub(super) fn byte_len(node: &Value) -> usize {
    let own = node.as_array().map(Array::byte_len).or(node.as_str().map(str::len)).unwrap_or_default();
    node.children()
        .fold(own, |total, (_, child)| total.saturating_add(byte_len(child)).saturating_add(OBJECT_BYTES))
}

/// Rows of columns of one dtype and row shape, end to end. There is at least one.
pub(super) fn join(ranges: &[(&Value, Range<usize>)]) -> Result<Value> {
    let arrays: Option<Vec<_>> =
        ranges.iter().map(|(column, rows)| Some((column.as_array()?, rows.clone()))).collect();
    if let Some(arrays) = arrays {
        return join_rows(&arrays).map(Value::Array);
    }
    let mut shape = shape(ranges[0].0).to_vec();
    shape[0] = ranges.iter().map(|(_, rows)| rows.len()).sum();
    let row_len: usize = shape[1..].iter().product();
    let items = ranges.iter().flat_map(|(column, rows)| {
        &column.as_items().unwrap_or_default()[rows.start * row_len..rows.end * row_len]
    });
    Objects::new(&shape, items.cloned().collect()).map(Value::Objects)
}

/// With no rows, and holding nothing else alive.
pub(super) fn emptied(column: &Value) -> Result<Value> {
    let shape = [&[0], &shape(column)[1..]].concat();
    match column.as_array() {
        Some(array) => Array::from_bytes(array.dtype().clone(), &shape, Vec::new()).map(Value::Array),
        None => Objects::new(&shape, Vec::new()).map(Value::Objects),
    }
}

/// `None` unless every element is text.
pub(super) fn strings(column: &Value) -> Result<Option<Vec<String>>> {
    let Some(array) = column.as_array().filter(|array| array.dtype().kind() == DTypeKind::Text) else {
        return Ok(column
            .as_items()
            .and_then(|items| items.iter().map(|item| item.as_str().map(str::to_owned)).collect()));
    };
    let (bytes, width) = (array.bytes()?, array.dtype().item_size().unwrap_or_default());
    let code = if array.dtype().is_big_endian() { u32::from_be_bytes } else { u32::from_le_bytes };
    let decode = |index: usize| {
        let codes = bytes[index * width..][..width].as_chunks().0.iter();
        let text: Option<String> = codes.map(|&bytes| char::from_u32(code(bytes))).collect();
        Some(text?.trim_end_matches('\0').to_owned())
    };
    Ok((0..array.len()).map(decode).collect())
}
