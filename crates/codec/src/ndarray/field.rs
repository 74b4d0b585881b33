//! The types that `#[serde(with = "treepack::ndarray")]` takes.

use ::ndarray::{ArrayBase, Data, DataOwned, Dimension};
use ::serde::de::Error as _;
use ::serde::{Deserializer, Serialize, Serializer};

use super::strided::lend;
use crate::array::Element;
use crate::serde::{LoadArrays, Loan, SaveArrays, Wanted, deserialize_array};

#[derive(Debug)]
pub enum Ndarray {}

/// An ndarray, or a container of them, that can be saved. The trait is sealed.
pub trait SaveField: SaveArrays<Ndarray> {}
impl<T: SaveArrays<Ndarray> + ?Sized> SaveField for T {}

/// An owned ndarray, or a container of them, that can be loaded. The trait is sealed.
pub trait LoadField: LoadArrays<Ndarray> {}
impl<T: LoadArrays<Ndarray>> LoadField for T {}

impl<T: Element, R: Data<Elem = T>, I: Dimension> SaveArrays<Ndarray> for ArrayBase<R, I> {
    #[inline]
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        lend(self, |array| Loan::Borrowed(array).serialize(serializer))
    }
}

impl<T: Element, R: DataOwned<Elem = T>, I: Dimension> LoadArrays<Ndarray> for ArrayBase<R, I> {
    #[inline]
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_array(deserializer, Wanted::OnHost)?.into_owned_ndarray().map_err(D::Error::custom)
    }
}
