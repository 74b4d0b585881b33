//! The files that hold the large arrays of a checkpoint's step, with a hash for each block of 128 KiB.
//!
//! `treepack` uses this crate for its feature `checkpoint`, and adds the tree, the manifest and the commit.
//!
//! ```
//! # let temporary = tempfile::tempdir()?;
//! use treepack_codec::Array;
//! use treepack_step::{ArrayFile, Encoding, Entry, Reader, write_file};
//! use treepack_store::Location;
//!
//! let (array, file) = (Array::from(vec![0.5f32; 50_000]), Location::parse(temporary.path())?.join("a"));
//! let digest = Reader::Fixed.digests(&[&array])?.remove(0);
//! let entries = [Entry { name: "weights", array: &array, digest: digest.into() }];
//! let (summary, written) = write_file(&file, &entries, Encoding::Raw, Reader::Fixed)?;
//! written.sync()?;
//!
//! ArrayFile::open(&file, Some(summary), true)?.verify()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![allow(missing_debug_implementations, reason = "most types here are open files or buffers")]

mod blocks;
mod digest;
mod externals;
mod file;
mod header;
mod pieces;
#[cfg(feature = "compression")]
mod planes;
mod reader;
mod source;
mod write;

pub use treepack_safetensors::layout::RESERVED_NAME;

pub use crate::blocks::{BLOCK, hash};
pub use crate::digest::Digest;
pub use crate::externals::{ArrayFiles, Wanted};
pub use crate::file::{ArrayFile, check_size};
pub use crate::header::{Encoding, Entry, Summary, header_hash};
pub use crate::pieces::RankFiles;
pub use crate::reader::Reader;
pub use crate::write::{sort_for_writing, write_file};
