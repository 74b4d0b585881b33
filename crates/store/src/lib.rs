//! Where treepack's bytes live: ranged reads, decompression and atomic publishing.
//!
//! Depend on `treepack`. Nothing here is public API, and it may change in any release.
#![doc(hidden)]

mod file;
mod publish;
mod spool;
mod staged;
mod wrapping;

pub use crate::file::open;
pub use crate::publish::Publication;
pub use crate::wrapping::{is_wrapped, read_stream};
