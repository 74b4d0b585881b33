//! What the reader and the writer of another file format are built on.
//!
//! A reader finds where each array is, and gives it an unread [`Source`](treepack_core::source::Source). A
//! [`Document`] then adds selections, limits, progress, errors with their place, and serde. A writer gets the tree
//! and a [`Feed`], which sends the arrays' bytes to a sink wherever they are.
//!
//! This format is one byte string, stored as it is:
//!
//! ```
//! use std::sync::Arc;
//! use treepack_codec::format::{Document, Entry, ReadSettings, WriteSettings, with_feed};
//! use treepack_codec::{Array, DType, Value};
//!
//! let mut file = Vec::new();
//! with_feed(&Value::bytes(*b"abc"), &WriteSettings::default(), |tree, feed| {
//!     feed.send(&[&tree.clone().into_array()?], &mut (), &mut file)
//! })?;
//! assert_eq!(file, b"abc");
//!
//! let unread = Array::from_source(DType::UINT8, &[3], Arc::new(&b"abc"[..]))?;
//! let document = Document::of_entry(Entry::Tree(unread.into()), None, &ReadSettings::default())?;
//! assert_eq!(document.deserialize::<Vec<u8>>()?, file);
//! # Ok::<(), treepack_codec::Error>(())
//! ```

pub use crate::array::{
    Tile, View, byte_array, check_cover, in_pieces, join_tiles, joined, read_streamed, transposed,
};
pub use crate::document::{Document, Leeway, LeewayFn, LeftOut, ReadSettings, add_tied_names};
pub use crate::partial::{Outcome, Rules};
pub use crate::read::{Container, Entry, Externals, Reference, StoredArray, place_in_file, split_base64};
pub use crate::registry::Context;
pub use crate::restore::fill_targets;
pub use crate::select::{is_selected, nothing_matches};
pub use crate::ser::{SnapshotMemory, SnapshotPlan, WriteSettings, with_feed, write_document};
pub use crate::tree::{DICT_CLASS, KeyId, Marks, ORDERED_DICT_CLASS, SHARD_CLASS, Tie};
pub use crate::write::{Feed, Flat, Framing, Naming, flat_name, key_text, write_json, write_with_references};
