//! The types that `#[serde(with = "treepack::ndarray")]` takes.

use ::ndarray::{ArrayBase, Data, DataOwned, Dimension};
use serde::de::Error as _;
use serde::{Deserializer, Serialize, Serializer};
use treepack_core::path::Segment;
use treepack_core::{Error, Result};

use super::lend::lend;
use crate::de::{deserialize_on_host, from_value, into_elements};
use crate::field::{LoadArrays, SaveArrays};
use crate::tree::{Array, Dict, Element, Value};

#[derive(Debug)]
pub enum Ndarray {}

/// An ndarray, or a container of them, that can be saved. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "treepack cannot save a field of the type `{Self}` with this `#[serde(with = ...)]`",
    note = "`treepack::ndarray` takes the arrays of ndarray 0.17 whose elements are bools, floats, or integers of 8 to 64 bits; not `usize`",
    note = "those may be inside `Option`, `Box`, `Rc`, `Arc`, `Vec`, `VecDeque`, arrays, tuples, `BTreeMap` and `HashMap`",
    note = "a struct or an enum needs no attribute itself; put one on each of its fields that holds arrays"
)]
pub trait SaveField: SaveArrays<Ndarray> {}
#[diagnostic::do_not_recommend]
impl<T: SaveArrays<Ndarray> + ?Sized> SaveField for T {}

/// An owned ndarray, or a container of them, that can be loaded. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "treepack cannot load a field of the type `{Self}` with this `#[serde(with = ...)]`",
    note = "`treepack::ndarray` takes the arrays of ndarray 0.17 whose elements are bools, floats, or integers of 8 to 64 bits; not `usize`",
    note = "those may be inside `Option`, `Box`, `Rc`, `Arc`, `Vec`, `VecDeque`, arrays, tuples, `BTreeMap` and `HashMap`",
    note = "a struct or an enum needs no attribute itself; put one on each of its fields that holds arrays"
)]
pub trait LoadField: LoadArrays<Ndarray> {}
#[diagnostic::do_not_recommend]
impl<T: LoadArrays<Ndarray>> LoadField for T {}

impl<T: Element, R: Data<Elem = T>, I: Dimension> SaveArrays<Ndarray> for ArrayBase<R, I> {
    #[inline]
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        lend(self, |array| array.serialize(serializer))
    }
}

impl<T: Element, R: DataOwned<Elem = T>, I: Dimension> LoadArrays<Ndarray> for ArrayBase<R, I> {
    #[inline]
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserialize_on_host(deserializer)? {
            Value::Array(array) => Ok(array),
            other => array_of_fields::<T>(other),
        }
        .and_then(Array::into_owned_ndarray)
        .map_err(D::Error::custom)
    }
}

/// Reads what ndarray's own serde writes for a field with no attribute: `{"v": 1, "dim": [..], "data": [..]}`.
fn array_of_fields<T: Element>(mut node: Value) -> Result<Array> {
    let has_fields = |fields: &&mut Dict| {
        fields.len() == 3
            && fields.get("v").and_then(Value::as_u64) == Some(1)
            && ["dim", "data"].iter().all(|name| fields.get(name).is_some())
    };
    let Some(fields) = node.as_dict_mut().filter(has_fields) else { return node.into_array() };
    let [dim, data] = ["dim", "data"].map(|name| fields.remove(name).unwrap_or_default());
    let shape: Vec<usize> = from_value(dim).map_err(|error| error.within(Segment::Key("dim")))?;
    let elements = into_elements::<T>(data).map_err(|error| error.within(Segment::Key("data")))?;
    Array::from_vec(&shape, elements).map_err(|error| Error::mismatch(error.message()))
}
