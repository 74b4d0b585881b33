//! The tree, the dtypes and the tagged JSON format behind `treepack`.
//!
//! Depend on `treepack`, which re-exports everything documented here. This crate knows no file
//! system: it reads from an `Input` and writes to a `Sink`.

#[cfg(target_endian = "big")]
compile_error!("treepack supports little-endian targets only");

mod array;
mod available;
mod base64;
mod borrow;
mod budget;
mod dtype;
mod error;
mod limits;
mod memory;
#[cfg(feature = "ndarray")]
pub mod ndarray;
mod parallel;
mod partial;
mod path;
mod progress;
mod read;
mod registry;
mod remote;
mod restore;
mod serde;
mod url;
mod value;
pub mod vec;
mod write;

pub use crate::array::{Array, Element, Placement, Stats};
pub use crate::dtype::{DType, DTypeKind, Field};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::limits::Limits;
pub use crate::partial::{PartialRestore, Report};
pub use crate::registry::{Callback, Registered, Registry, registered};
pub use crate::restore::{Target, Targets};
pub use crate::serde::{from_json, from_value, to_json, to_value, unbuffered};
pub use crate::value::{
    Callable, Comparison, Dict, Difference, DifferenceKind, Int, Objects, Record, Tuple, Value,
};
pub use crate::write::Dialect;

/// What the sibling crates need of this one. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::array::{
        ReadPlan, Shared, Source, Strided, Tile, Tiles, View, byte_len, c_strides, check_crc, check_layout,
        crc_of, joined, read_streamed, transposed,
    };
    pub use crate::available::Available;
    pub use crate::borrow::lease;
    pub use crate::budget::Headroom;
    pub use crate::dtype::Literal;
    pub use crate::error::Excerpt;
    pub use crate::memory::{advise_huge_pages, machine_bytes};
    pub use crate::parallel::{check_interrupt, in_order, lock, with_interrupt, work_alone};
    pub use crate::path::{Printable, Step, child_path};
    pub use crate::progress::ProgressFn;
    pub use crate::read::{
        Binary, Container, Document, Entry, Found, Input, ReadSettings, Utf16Reader, changed, refused,
    };
    pub use crate::remote::{Destination, Destinations, Frozen, Remote, RemoteMut, Resident, Slot};
    pub use crate::restore::fill_targets;
    pub use crate::serde::{Lent, LoadArrays, Receiver, SaveArrays, SnapshotMemory, lend, receive};
    pub use crate::url::{split_url, without_credentials};
    pub use crate::value::{
        DICT_CLASS, Marks, ORDERED_DICT_CLASS, SHARD_CLASS, Tie, is_selected, nothing_matches,
    };
    pub use crate::write::{
        Feed, Flat, Framing, Naming, Sink, WriteSettings, WriterSink, Written, key_text, with_feed,
        write_document,
    };
}
