//! A sequence of numbers as a 1-d array: `#[serde(with = "treepack::vec")]`.
//!
//! Without the attribute, a `Vec<f32>` is a list with a line of text for each number. With it, the elements
//! are written from where they lie, with their dtype and a checksum, and Python gets a NumPy array.
//!
//! ```
//! # use treepack_codec as treepack;
//! use std::collections::VecDeque;
//!
//! #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
//! struct State {
//!     #[serde(with = "treepack::vec")]
//!     weights: Vec<f32>,
//!     #[serde(with = "treepack::vec")]
//!     episodes: VecDeque<(Vec<u8>, [f64; 2])>,
//! }
//!
//! let state = State { weights: vec![0.5; 1000], episodes: [(vec![1, 2, 3], [0.0, 1.0])].into() };
//! let tree = treepack::to_value(&state)?;
//! assert_eq!(format!("{:?}", tree["/weights"].as_array().unwrap()), "float32[1000]");
//! assert_eq!(treepack::from_value::<State>(tree)?, state);
//! # Ok::<(), treepack::Error>(())
//! ```
//!
//! The attribute takes a `Vec`, a `VecDeque`, a slice or a `[_; N]` of any [`Element`]. It also loads the list
//! that the field was saved as without it, so adding it keeps old files readable.
//!
//! # Containers
//!
//! Here and in the other attributes, the arrays may be in these, nested at will: `Option`, `Box`, `Rc`, `Arc`,
//! `Vec`, `VecDeque`, slices, `[_; N]`, tuples of up to 12, `BTreeMap` and `HashMap`. So a `Vec<Vec<f32>>` is a
//! list of arrays. As elsewhere in serde, two `Arc`s of one array are saved twice and load as two arrays.

use half::{bf16, f16};
use num_complex::Complex;
use serde::de::Error as _;
use serde::{Deserializer, Serialize, Serializer};
use treepack_core::Result;
use treepack_core::source::{Integrity, Source};

use crate::de::{deserialize_on_host, into_elements};
use crate::field::{LoadArrays, LoadItem, SaveArrays, SaveItem, Vectors};
use crate::loan::ArrayRef;
use crate::tree::Element;

/// A sequence of elements, or a container of them, that can be saved. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "treepack cannot save a field of the type `{Self}` with this `#[serde(with = ...)]`",
    note = "`treepack::vec` takes a `Vec`, a `VecDeque` or an array of bools, of floats, or of integers of 8 to 64 bits; not of `usize`",
    note = "those may be inside `Option`, `Box`, `Rc`, `Arc`, `Vec`, `VecDeque`, arrays, tuples, `BTreeMap` and `HashMap`",
    note = "a struct or an enum needs no attribute itself; put one on each of its fields that holds arrays"
)]
pub trait SaveField: SaveArrays<Vectors> {}
#[diagnostic::do_not_recommend]
impl<T: SaveArrays<Vectors> + ?Sized> SaveField for T {}

/// An owned sequence of elements, or a container of them, that can be loaded. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "treepack cannot load a field of the type `{Self}` with this `#[serde(with = ...)]`",
    note = "`treepack::vec` takes a `Vec`, a `VecDeque` or an array of bools, of floats, or of integers of 8 to 64 bits; not of `usize`",
    note = "those may be inside `Option`, `Box`, `Rc`, `Arc`, `Vec`, `VecDeque`, arrays, tuples, `BTreeMap` and `HashMap`",
    note = "a struct or an enum needs no attribute itself; put one on each of its fields that holds arrays"
)]
pub trait LoadField: LoadArrays<Vectors> {}
#[diagnostic::do_not_recommend]
impl<T: LoadArrays<Vectors>> LoadField for T {}

/// Writes a field. Other serializers get the tagged node, or a tuple if they are binary.
pub fn serialize<T: SaveField + ?Sized, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
    field.save_arrays(serializer)
}

/// Reads a field. An array of another dtype, or one that is not 1-d, is an error.
pub fn deserialize<'de, T: LoadField, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::load_arrays(deserializer)
}

macro_rules! elements {
    ($($element:ty)*) => {$(
        impl SaveItem<Vectors> for $element {
            fn save_items<S: Serializer>(front: &[Self], back: &[Self], serializer: S) -> Result<S::Ok, S::Error> {
                lend(front, back, serializer)
            }
        }

        impl LoadItem<Vectors> for $element {
            fn load_items<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Self>, D::Error> {
                into_elements(deserialize_on_host(deserializer)?).map_err(D::Error::custom)
            }
        }
    )*};
}

elements!(bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 Complex<f32> Complex<f64>);

fn lend<T: Element, S: Serializer>(front: &[T], back: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    let (shape, source) = ([front.len() + back.len()], TwoParts(T::plain_bytes(front), T::plain_bytes(back)));
    ArrayRef::of_source(T::DTYPE, &shape, &source).serialize(serializer)
}

/// A `VecDeque` wraps around the end of its memory.
struct TwoParts<'a>(&'a [u8], &'a [u8]);

impl Source for TwoParts<'_> {
    fn len(&self) -> usize {
        self.0.len() + self.1.len()
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn in_memory(&self, range: std::ops::Range<usize>) -> Option<&[u8]> {
        match range.start.checked_sub(self.0.len()) {
            Some(start) => self.1.get(start..start + range.len()),
            None => self.0.get(range),
        }
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let front = self.0.get(offset..).unwrap_or_default();
        let (first, second) = out.split_at_mut(front.len().min(out.len()));
        first.copy_from_slice(&front[..first.len()]);
        second.copy_from_slice(&self.1[offset.saturating_sub(self.0.len())..][..second.len()]);
        Ok(())
    }
}
