//! safetensors files that hold any tree of arrays, with a checksum for each array.
//!
//! `treepack` uses this crate for its feature `safetensors`, and adds paths, atomic saves and compression.
//!
//! ```
//! use std::sync::Arc;
//! use treepack_codec::format::{ReadSettings, WriteSettings, with_feed};
//! use treepack_codec::{Array, Value};
//!
//! let (model, mut file) = (Value::dict([("bias", Array::from(vec![1f32, 2.0]))]), Vec::new());
//! with_feed(&model, &WriteSettings::default(), |tree, feed| {
//!     treepack_safetensors::write(tree, feed, &Default::default(), &mut file)
//! })?;
//!
//! let (document, metadata) = treepack_safetensors::read(Arc::new(file), None, &ReadSettings::default())?;
//! assert_eq!((document.deserialize::<Value>()?, &*metadata["format"]), (model, "pt"));
//! # Ok::<(), treepack_codec::Error>(())
//! ```

mod checksums;
mod dtypes;
mod header;
pub mod layout;
mod read;
mod write;

pub use crate::dtypes::has_dtype;
pub use crate::read::{read, read_metadata, read_with};
pub use crate::write::write;

/// The entries of a file's `__metadata__`, without those in which treepack keeps checksums and a tree's structure.
pub type Metadata = std::collections::BTreeMap<String, String>;
