//! Where treepack's bytes live: ranged reads, compression, zip archives and atomic publishing.
//!
//! Depend on `treepack`, which re-exports [`Compression`]. The rest may change in any release.
#![allow(missing_docs)]

#[cfg(feature = "object-store")]
mod bucket;
mod compress;
#[cfg(any(feature = "compression", feature = "zip"))]
mod deflate;
mod file;
mod location;
mod lock;
mod publish;
mod region;
mod spool;
mod staged;
mod storage;
mod temporary;
mod wrapping;
#[cfg(feature = "zip")]
pub mod zip;

pub use crate::compress::{Compression, with_compression};
pub use crate::file::Mapping;
pub use crate::location::{Pending, absolute, begin, is_folder, is_url, open, open_stream, storage_of};
pub use crate::publish::Publication;
pub use crate::region::Region;
pub use crate::spool::{Vet, brought_near};
pub use crate::storage::{Disk, FolderEntry, Storage};
pub use crate::wrapping::{is_wrapped, read_stream, with_unwrapped};
