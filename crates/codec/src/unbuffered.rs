//! A field that serde's buffer cannot load: `#[serde(with = "treepack::unbuffered")]`.
//!
//! Under `flatten`, `untagged` and internal tags, serde copies the input to a buffer and converts from there by
//! its own rules. It refuses every `u128` and `i128`, and so every ChaCha generator. With this attribute, the
//! field and all that is in it load by treepack's rules, as they would anywhere else. What is saved does not
//! change, so files from before the attribute was added load too.
//!
//! ```
//! # use treepack_codec as treepack;
//! #[derive(serde::Serialize, serde::Deserialize)]
//! #[serde(tag = "kind")]
//! enum Sampler {
//!     Random {
//!         #[serde(with = "treepack::unbuffered")]
//!         position: u128,
//!     },
//! }
//!
//! let tree = treepack::to_value(&Sampler::Random { position: u128::MAX })?;
//! let Sampler::Random { position } = treepack::from_value(tree)?;
//! assert_eq!(position, u128::MAX);
//! # Ok::<(), treepack::Error>(())
//! ```

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserializer, Serialize, Serializer};
use treepack_core::Result;

use crate::de::{Deserializer as Ours, current_load, deserialize_unread};

/// Writes the field as it would be written with no attribute.
pub fn serialize<T: Serialize + ?Sized, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
    field.serialize(serializer)
}

/// Reads the field, and fails if the node does not fit it. Under another deserializer than treepack's, the
/// attribute does nothing.
pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    let Some(load) = current_load().filter(|_| deserializer.is_human_readable()) else {
        return T::deserialize(deserializer);
    };
    let mut node = deserialize_unread(deserializer)?;
    T::deserialize(Ours::new(&mut node, &load)).map_err(D::Error::custom)
}
