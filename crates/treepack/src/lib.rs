#![doc = include_str!("recipes.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "burn")]
pub mod burn;
#[cfg(feature = "checkpoint")]
pub mod checkpoint;
mod convert;
#[cfg(feature = "cuda")]
pub mod cuda;
mod formats;
mod load;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "pickle")]
pub mod pickle;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod save;

pub use half::{bf16, f16};
pub use num_complex::Complex;
#[cfg(feature = "candle")]
#[doc(inline)]
pub use treepack_candle as candle;
#[doc(inline)]
pub use treepack_codec::format::{Leeway, LeftOut};
#[cfg(feature = "ndarray")]
#[doc(inline)]
pub use treepack_codec::ndarray;
#[doc(inline)]
pub use treepack_codec::{
    Array, Callable, Callback, Comparison, DType, DTypeKind, Dialect, Dict, Difference, DifferenceKind,
    Element, Error, ErrorKind, Field, Int, Limits, Objects, Placement, Record, Registered, Registry, Result,
    Stats, Target, Targets, Tuple, Unreadable, Value, ext, from_json, from_value, registered, to_json,
    to_value, unbuffered, vec,
};
#[doc(inline)]
pub use treepack_store::Compression;

#[cfg(feature = "checkpoint")]
#[doc(no_inline)]
pub use crate::checkpoint::CheckpointManager;
pub use crate::convert::{ConvertOptions, parse_size};
#[cfg(feature = "cuda")]
#[doc(no_inline)]
pub use crate::cuda::DeviceArray;
pub use crate::formats::Format;
pub use crate::load::{LoadOptions, from_reader, from_slice, load, open, restore_into};
pub use crate::save::{SaveOptions, save, to_vec, to_writer};

#[cfg(all(doctest, feature = "checkpoint"))]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;

#[cfg(all(doctest, feature = "checkpoint", feature = "ndarray"))]
#[doc = include_str!("../../../docs/guides/rust.md")]
struct Guide;
