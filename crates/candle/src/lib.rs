//! The tensors of candle 0.11 as serde fields: `#[serde(with = "treepack::candle")]`.
//!
//! The attribute takes a `Tensor`, a `Var` or a `VarMap`, and also the
//! [containers](treepack_codec::vec#containers) of them. A `VarMap` is a dict, sorted by name. Tensors load on the CPU,
//! or on the device given to `LoadOptions::candle_device`.
//!
//! With the feature `cuda` as well, CUDA tensors go through treepack's pinned buffers. Without it, and on
//! other devices, one tensor at a time passes whole through host memory. A tensor that is not contiguous is
//! first copied on its own device.
//!
//! A model holds on to its variables, so load its weights by building it first and then filling them:
//!
//! ```
//! # mod treepack { pub use {treepack_candle as candle, treepack_codec::*}; }
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use candle_core::{DType, Device};
//! use candle_nn::{VarBuilder, VarMap};
//!
//! #[derive(serde::Serialize)]
//! struct State {
//!     step: u64,
//!     #[serde(with = "treepack::candle")]
//!     params: VarMap,
//! }
//!
//! let model = |params: &VarMap| candle_nn::linear(2, 3, VarBuilder::from_varmap(params, DType::F32, &Device::Cpu));
//! let state = State { step: 7, params: VarMap::new() };
//! let trained = model(&state.params)?;
//! let file = treepack::to_vec(&state)?;
//!
//! let params = VarMap::new();
//! let loaded = model(&params)?;
//! let tree: treepack::Value = treepack::from_slice(&file)?; // or `treepack::open(path)`
//! tree.restore_into(treepack::candle::targets("/params", &params)?)?;
//! assert_eq!(tree["/step"].as_u64(), Some(7));
//! assert_eq!(loaded.weight().to_vec2::<f32>()?, trained.weight().to_vec2::<f32>()?);
//! # Ok(())
//! # }
//! ```
//!
//! The weights alone do not resume a run. `candle_nn::AdamW` keeps its moments and its count of steps private, so they
//! cannot be saved, and a run that goes on with a new one ends with other weights than an unbroken run. Nor can the
//! state of candle's random generator be saved. `examples/candle` in the repository resumes bit for bit, with an AdamW
//! and a generator of its own.

#[cfg(feature = "cuda")]
mod cuda;
mod elements;
mod field;
mod restore;

use serde::{Deserializer, Serializer};
use treepack_codec::{Error, ErrorKind};

pub use crate::field::{LoadField, SaveField};
pub use crate::restore::{target, targets};

/// Writes a field. A tensor that is not on the CPU is marked as a device array.
pub fn serialize<T: SaveField + ?Sized, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
    field.save_arrays(serializer)
}

/// Reads a field. A dtype that candle does not have is an error.
pub fn deserialize<'de, T: LoadField, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::load_arrays(deserializer)
}

fn from_candle(error: candle_core::Error) -> Error {
    Error::new(ErrorKind::Device, format_args!("candle failed: {error}"))
}
