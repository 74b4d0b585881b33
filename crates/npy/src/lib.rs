//! NumPy's .npy and .npz files, and folders of them as a dataset.
//!
//! Depend on `treepack`, whose `npy` module re-exports everything documented here.

mod appender;
mod array;
mod dataset;
mod descr;
mod header;
mod located;
mod npz;
mod objects;
mod reader;
mod repr;
mod rows;
mod write;

pub use crate::appender::Appender;
pub use crate::array::NpyArray;
pub use crate::dataset::{Block, Blocks, Dataset, DatasetWriter};
pub use crate::header::Header;
pub use crate::reader::Reader;
pub use crate::write::ToNpy;

/// What `treepack` needs of this crate. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::descr::dtype_read_back;
    pub use crate::located::{Located, Rest, vet};
    pub use crate::npz::{Npz, write_npz};
    pub use crate::reader::read_header;
    pub use crate::write::{write_npy, write_npy_in_its_order};
}
