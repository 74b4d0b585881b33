//! Reads Orbax's checkpoints, with neither Orbax nor TensorStore.
//!
//! A checkpoint has three layers. A step is a folder of items. An item that is a pytree lists its leaves in
//! `_METADATA`, and each leaf that is a number or an array is a zarr array. The files of those arrays are either
//! plain files, or the values of an OCDBT database.
//!
//! ```no_run
//! use treepack_codec::format::ReadSettings;
//! use treepack_store::Location;
//!
//! let tree = treepack_orbax::read_orbax(&Location::parse("run/1000")?, &ReadSettings::default())?;
//! println!("{:?}", tree["/params/kernel"]);
//! # Ok::<(), treepack_codec::Error>(())
//! ```

mod files;
mod items;
mod nesting;
mod ocdbt;
mod pytree;
mod store;
mod zarr;

pub use crate::items::read_orbax;
