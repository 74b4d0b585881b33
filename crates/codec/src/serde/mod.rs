//! Between the tree and Rust types, through serde.
//!
//! serde's data model has no arrays. Our types ask for a newtype struct named [`TOKEN`]: our own
//! serializer and deserializer then pass the node itself on the side, and any other gets the tagged node.

mod collect;
mod contents;
mod deserializer;
mod elements;
mod field;
mod foreign_de;
mod foreign_ser;
mod halves;
mod handle;
mod json;
mod keys;
mod numbers;
mod outline;
mod pairing;
mod read_ahead;
mod receive;
mod scalars;
mod shells;
mod snapshot;
pub mod unbuffered;
mod wide;

use std::any::Any;

use ::serde::de::DeserializeOwned;
use ::serde::{Serialize, Serializer};

pub use self::field::{LoadArrays, LoadItem, SaveArrays, SaveItem, Vectors};
pub(crate) use self::foreign_de::deserialize_on_host;
pub(crate) use self::handle::{Context, current_context, deserialize};
pub use self::json::{from_json, to_json};
pub(crate) use self::numbers::into_elements;
pub(crate) use self::outline::{SecondPass, with_outline};
pub use self::receive::{Receiver, receive};
pub use self::snapshot::SnapshotMemory;
use crate::array::{Array, Data, Placement, Shape, Source};
use crate::dtype::DType;
use crate::error::Result;
use crate::limits::Limits;
use crate::memory::Buffer;
use crate::registry::Registry;
use crate::remote::Remote;
use crate::value::Value;

const TOKEN: &str = "$treepack::Node";

/// What one of our types lends to our serializer, for the length of one call.
#[derive(Clone, Copy)]
pub(crate) enum Loan<'a> {
    Value(&'a Value),
    Array(&'a Array),
    Borrowed(&'a BorrowedArray<'a>),
    /// For the registry's handler, with its type's name.
    Handled(&'a dyn Any, &'static str),
}

/// An array whose data belongs to someone else.
pub(crate) struct BorrowedArray<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub hint: Option<&'a str>,
    pub placement: Placement,
    pub source: &'a dyn Source,
}

impl BorrowedArray<'_> {
    #[inline(always)]
    fn with_data(&self, data: Data) -> Array {
        Array::new(self.dtype.clone(), Shape::from_slice(self.shape), data)
            .with_placement(self.placement)
            .with_suitable_hint(self.hint)
    }

    #[inline]
    pub fn to_array(&self) -> Result<Array> {
        Ok(self.with_data(Data::Memory(Buffer::read(self.source, self.dtype.word_size())?)))
    }
}

/// Where the bytes of a lent array are.
#[derive(Clone, Copy)]
#[allow(missing_docs, missing_debug_implementations)]
pub enum Lent<'a> {
    Host(&'a [u8], Placement),
    Remote(&'a dyn Remote),
}

/// Serializes an array that another crate owns, whose dtype and shape describe `bytes`.
pub fn lend<S: Serializer>(
    dtype: DType,
    shape: &[usize],
    bytes: Lent<'_>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let (source, placement): (&dyn Source, _) = match &bytes {
        Lent::Host(bytes, placement) => (bytes, *placement),
        Lent::Remote(remote) => (remote, Placement::Device),
    };
    Loan::Borrowed(&BorrowedArray { dtype, shape, hint: None, placement, source }).serialize(serializer)
}

/// The tree that saving `value` would write. Arrays that `value` owns are copied to host memory.
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
    Registry::new().to_value(value)
}

impl Registry {
    /// [`to_value`] with this registry.
    pub fn to_value<T: Serialize + ?Sized>(&self, value: &T) -> Result<Value> {
        collect::Collector::new(&Limits::new(), self, &mut |array, _| array.to_array()).collect(value)
    }

    /// [`from_value`] with this registry.
    #[allow(clippy::wrong_self_convention)]
    pub fn from_value<T: DeserializeOwned>(&self, mut tree: Value) -> Result<T> {
        self.apply_renames(&mut tree);
        Context { registry: self.clone(), ..Context::default() }.deserialize(tree)
    }
}

/// Reads a `T` out of a tree. Arrays move with no copy, unless a clone of the tree shares them; those
/// that are still in a file are read if `T` takes them.
pub fn from_value<T: DeserializeOwned>(tree: Value) -> Result<T> {
    Context::default().deserialize(tree)
}
