//! Adding a tensor type from another crate.
//!
//! | To | Use |
//! |---|---|
//! | Save borrowed memory of any dtype, with no copy | [`ArrayRef::new`], [`ArrayRef::strided`] |
//! | Fetch an array's bytes only when they are written | [`ArrayRef::lazy`] |
//! | Load into memory that you allocate | [`receive`] and [`Receiver::read_into`] |
//! | Restore in place | A [`Target`](crate::Target) |
//! | Take a device, or another setting, from the load's options | [`Receiver::setting`] |
//! | Take `Vec`s, maps and options of your type in one `#[serde(with = ...)]` | [`SaveArrays`] and [`LoadArrays`] |
//! | Copy to and from a device while the file is read or written | [`Remote`] and [`RemoteMut`] |
//!
//! ```
//! # use treepack_codec as treepack;
//! use serde::ser::Error as _;
//! use serde::{Deserialize, Deserializer, Serialize, Serializer};
//! use treepack::ext::{ArrayRef, receive};
//! use treepack::{DType, Placement, Target};
//!
//! #[derive(Debug, PartialEq)]
//! struct Tensor {
//!     dtype: DType,
//!     shape: Vec<usize>,
//!     bytes: Vec<u8>,
//! }
//!
//! impl Serialize for Tensor {
//!     fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
//!         ArrayRef::new(self.dtype.clone(), &self.shape, &self.bytes).map_err(S::Error::custom)?.serialize(serializer)
//!     }
//! }
//!
//! impl<'de> Deserialize<'de> for Tensor {
//!     fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
//!         receive(deserializer, |array, receiver| {
//!             receiver.reserve(array.byte_len(), Placement::Host)?;
//!             let mut bytes = vec![0; array.byte_len()];
//!             receiver.read_into(&array, Target::from_bytes(array.dtype().clone(), array.shape(), &mut bytes)?)?;
//!             Ok(Tensor { dtype: array.dtype().clone(), shape: array.shape().to_vec(), bytes })
//!         })
//!     }
//! }
//!
//! let tensor = Tensor { dtype: "float8_e4m3fn".parse()?, shape: vec![2, 2], bytes: vec![0x38, 0x40, 0x44, 0x48] };
//! assert_eq!(treepack::from_slice::<Tensor>(&treepack::to_vec(&tensor)?)?, tensor);
//! # Ok::<(), treepack::Error>(())
//! ```
//!
//! `examples/nalgebra` in the repository is a whole adapter, for a foreign type that is stored by columns.

#[doc(inline)]
pub use treepack_core::path::{Segment, Trail, child_path};
#[doc(inline)]
pub use treepack_core::remote::{Frozen, Remote, RemoteDevice, RemoteMut, Slot};

pub use crate::de::{Receiver, receive};
pub use crate::field::{LoadArrays, SaveArrays};
pub use crate::loan::ArrayRef;
