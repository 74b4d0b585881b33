//! A tree of arrays as tagged JSON: treepack's own format, for a library that wants nothing else.
//!
//! It reads and writes any serde type, or a [`Value`]. For files, buckets, other formats and checkpoints, depend on
//! `treepack`, which re-exports the types here.
//!
//! ```
//! #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
//! struct State {
//!     step: u64,
//!     #[serde(with = "treepack_codec::vec")]
//!     weights: Vec<f32>,
//! }
//!
//! let state = State { step: 3, weights: vec![0.5; 1000] };
//! let text = treepack_codec::to_vec(&state)?;
//! assert_eq!(treepack_codec::from_slice::<State>(&text)?, state);
//!
//! let tree: treepack_codec::Value = treepack_codec::from_slice(&text)?;
//! assert_eq!(format!("{:?}", tree["/weights"]), "float32[1000]");
//! # Ok::<(), treepack_codec::Error>(())
//! ```
//!
//! [`ext`] is for adding a tensor type, and [`format`](mod@format) for adding a file format. The feature `rayon`
//! adds threads, and `ndarray` that crate's arrays.

mod array;
mod base64;
mod compare;
mod de;
mod document;
pub mod ext;
mod field;
pub mod format;
mod handlers;
mod json;
mod loan;
#[cfg(feature = "ndarray")]
pub mod ndarray;
mod partial;
mod read;
mod registry;
mod restore;
mod select;
mod ser;
mod syntax;
mod tree;
pub mod unbuffered;
pub mod vec;
mod write;

#[doc(inline)]
pub use treepack_core::{
    DType, DTypeKind, Difference, DifferenceKind, Error, ErrorKind, Field, Limits, Result,
};

pub use crate::array::Stats;
pub use crate::compare::Comparison;
pub use crate::de::from_value;
pub use crate::document::from_slice;
pub use crate::handlers::{Callback, Registered, registered};
pub use crate::json::{from_json, to_json};
pub use crate::partial::{PartialRestore, Report};
pub use crate::registry::Registry;
pub use crate::restore::{Target, Targets};
pub use crate::ser::{to_value, to_vec, to_writer};
pub use crate::tree::{
    Array, Callable, Dict, Element, Int, Objects, Placement, Record, Tuple, Unreadable, Value,
};
pub use crate::write::Dialect;
