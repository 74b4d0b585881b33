//! ndarray's arrays as serde fields: `#[serde(with = "treepack::ndarray")]`.
//!
//! The attribute takes an array of any layout and any [`Element`](crate::Element), and also the
//! [containers](crate::vec#containers) of them. Views can be saved. A loaded array is in C order.
//!
//! Without the attribute, ndarray's own serde writes a list of numbers with no dtype. The attribute loads
//! that too, so adding it keeps old files readable.

mod convert;
mod field;
mod lend;

use serde::{Deserializer, Serializer};

pub use self::field::{LoadField, SaveField};

/// Writes a field. Other serializers get the tagged node, or a tuple if they are binary.
pub fn serialize<T: SaveField + ?Sized, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
    field.save_arrays(serializer)
}

/// Reads a field. Another dtype or number of dimensions than the field's is an error.
pub fn deserialize<'de, T: LoadField, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::load_arrays(deserializer)
}
