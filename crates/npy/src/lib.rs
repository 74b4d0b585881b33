//! NumPy's .npy and .npz files, and folders of them as a dataset.
//!
//! [`write()`] writes what `np.save` does, and a [`Reader`] reads what `np.load` does. Both take any stream:
//!
//! ```
//! use treepack_npy::{Array, Reader};
//!
//! let mut file = Vec::new();
//! treepack_npy::write(&mut file, &Array::from_vec(&[2, 2], vec![1f32, 2.0, 3.0, 4.0])?)?;
//!
//! let first = Reader::new(&file[..]).next().expect("the file has an array")?;
//! assert_eq!(first.header().shape(), [2, 2]);
//! assert_eq!(first.into_array()?.into_vec::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
//! # Ok::<(), treepack_npy::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `npz`, which is on by default | The archives, in [`format`](mod@format) |
//! | `ndarray` | Writing an ndarray, and `NpyArray::into_ndarray` |
//! | `pickle` | Arrays of Python objects |
//!
//! For paths, atomic saves, compression and buckets, depend on `treepack`, whose module `npy` has these types.

mod appender;
mod array;
mod dataset;
mod descr;
mod header;
mod located;
#[cfg(feature = "npz")]
mod npz;
mod objects;
mod reader;
mod repr;
mod rows;
mod write;

#[doc(no_inline)]
pub use treepack_codec::{Array, DType, Error, Result};

pub use crate::appender::Appender;
pub use crate::array::NpyArray;
pub use crate::dataset::{Block, Blocks, Dataset, DatasetWriter};
pub use crate::descr::dtype_read_back;
pub use crate::header::Header;
pub use crate::reader::Reader;
pub use crate::write::{ToNpy, write};

/// The two formats as trees that are read lazily, on the terms of [`treepack_codec::format`].
pub mod format {
    pub use crate::located::{Located, validate_start};
    #[cfg(feature = "npz")]
    pub use crate::npz::{Npz, write_npz};
    pub use crate::reader::read_header;
    pub use crate::write::{write_npy, write_npy_in_its_order};
}
