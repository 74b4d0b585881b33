//! What the reader and the writer of tagged JSON both know of its text.

use crate::tree::Value;

/// What follows an array's data in the native dialect, up to its checksum.
pub(crate) const BEFORE_CRC: &[u8] = b"\", \"__crc32__\": \"";

const HEX: &[u8; 16] = b"0123456789abcdef";

#[inline]
pub(crate) fn crc_text(crc: u32) -> [u8; 8] {
    std::array::from_fn(|digit| HEX[(crc >> (28 - 4 * digit)) as usize & 15])
}

/// The first thing that a `__needs__` asks for.
pub(crate) fn first_need(needs: Option<&Value>) -> Option<&Value> {
    match needs? {
        Value::Null => None,
        other => other.as_items().map_or(Some(other), <[Value]>::first),
    }
}
