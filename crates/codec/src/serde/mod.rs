//! Between the tree and Rust types, through serde.
//!
//! serde's data model has no arrays. Our types ask for a newtype struct named [`TOKEN`]: our own
//! serializer and deserializer then pass the node itself on the side, and any other gets the tagged node.

mod collect;
mod deserializer;
mod foreign_de;
mod foreign_ser;
mod handle;
mod json;
mod keys;
mod outline;
mod scalars;
mod shells;

use ::serde::Serialize;
use ::serde::de::DeserializeOwned;

pub(crate) use self::handle::deserialize;
pub use self::json::{from_json, to_json};
pub(crate) use self::outline::with_outline;
use crate::array::{Array, Data, Shape, Source};
use crate::dtype::DType;
use crate::error::Result;
use crate::limits::Limits;
use crate::memory::Buffer;
use crate::value::Value;

const TOKEN: &str = "$treepack::Node";

/// What one of our types lends to our serializer, for the length of one call.
#[derive(Clone, Copy)]
pub(crate) enum Loan<'a> {
    Value(&'a Value),
    Array(&'a Array),
    #[cfg_attr(not(feature = "ndarray"), expect(dead_code))]
    Borrowed(&'a BorrowedArray<'a>),
}

/// An array whose data belongs to someone else.
pub(crate) struct BorrowedArray<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub hint: Option<&'a str>,
    pub source: &'a dyn Source,
}

impl BorrowedArray<'_> {
    #[inline(always)]
    fn with_data(&self, data: Data) -> Array {
        Array::new(self.dtype.clone(), Shape::from_slice(self.shape), data).with_suitable_hint(self.hint)
    }

    #[inline]
    pub fn to_array(&self) -> Result<Array> {
        Ok(self.with_data(Data::Memory(Buffer::read(self.source, self.dtype.word_size())?)))
    }
}

/// The tree that saving `value` would write. Arrays that `value` owns are copied.
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
    collect::Collector::new(&Limits::new(), &mut |array| array.to_array()).collect(value)
}

/// Reads a `T` out of a tree. Arrays move with no copy, unless a clone of the tree shares them; those
/// that are still in a file are read if `T` takes them.
pub fn from_value<T: DeserializeOwned>(tree: Value) -> Result<T> {
    deserialize(tree, Limits::new().budget(), true)
}
