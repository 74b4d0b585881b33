//! The part of treepack that knows no file format, no tree and no framework: it moves the bytes of arrays.
//!
//! Programs depend on `treepack`, which re-exports [`Error`], [`DType`] and [`Limits`]. The modules are for the
//! authors of formats and storage.
//!
//! An array's bytes are a [`Source`](source::Source). A [view] of one is a source too, and reads nothing until
//! it is asked:
//!
//! ```
//! use std::sync::Arc;
//! use treepack_core::memory::Buffer;
//! use treepack_core::view;
//!
//! let matrix: &[u8] = &[1, 2, 3, 4, 5, 6];
//! let last_column = view::slice(Arc::new(matrix), &[2, 3], 1, &[0..2, 2..3]);
//! assert_eq!(Buffer::read(&*last_column, 1)?.bytes(), [3, 6]);
//! # Ok::<(), treepack_core::Error>(())
//! ```

#![allow(missing_debug_implementations, reason = "most types here are buffers, or hold closures")]

#[cfg(target_endian = "big")]
compile_error!("treepack supports little-endian targets only");

pub mod dtype;
mod error;
pub mod io;
pub mod layout;
pub mod limits;
pub mod memory;
pub mod parallel;
pub mod path;
pub mod progress;
pub mod remote;
pub mod shape;
pub mod shared;
pub mod source;
pub mod spelling;
pub mod text;
pub mod url;
pub mod view;

pub use crate::dtype::{DType, DTypeKind, Field};
pub use crate::error::{Difference, DifferenceKind, Error, ErrorKind, Result};
pub use crate::limits::Limits;
