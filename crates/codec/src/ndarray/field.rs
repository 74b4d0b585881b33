//! The types that `#[serde(with = "treepack::ndarray")]` takes.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};

use ::ndarray::{ArrayBase, Data, DataOwned, Dimension};
use ::serde::de::{DeserializeOwned, Error as _};
use ::serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::sealed::{Load, Save};
use super::strided::lend;
use crate::array::{Array, Element};
use crate::serde::Loan;

/// An ndarray, or a container of them, that can be saved. The trait is sealed.
pub trait SaveField: Save {}
impl<T: Save + ?Sized> SaveField for T {}

/// An owned ndarray, or a container of them, that can be loaded. The trait is sealed.
pub trait LoadField: Load {}
impl<T: Load> LoadField for T {}

mod sealed {
    use super::{Deserializer, Serializer};

    pub trait Save {
        fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
    }

    pub trait Load: Sized {
        fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
    }
}

/// Lets serde's own containers carry what these traits take.
struct Field<T>(T);

impl<T: Save> Serialize for Field<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.save(serializer)
    }
}

impl<'de, T: Load> Deserialize<'de> for Field<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load(deserializer).map(Self)
    }
}

impl<T: Element, R: Data<Elem = T>, I: Dimension> Save for ArrayBase<R, I> {
    #[inline]
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        lend(self, |array| Loan::Borrowed(array).serialize(serializer))
    }
}

impl<T: Element, R: DataOwned<Elem = T>, I: Dimension> Load for ArrayBase<R, I> {
    #[inline]
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Array::deserialize(deserializer)?.into_owned_ndarray().map_err(D::Error::custom)
    }
}

impl<T: Save + ?Sized> Save for &T {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).save(serializer)
    }
}

impl<T: Save + ?Sized> Save for Box<T> {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).save(serializer)
    }
}

impl<T: Load> Load for Box<T> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load(deserializer).map(Box::new)
    }
}

impl<T: Save> Save for Option<T> {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_ref().map(Field).serialize(serializer)
    }
}

impl<T: Load> Load for Option<T> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|Field(field)| field))
    }
}

impl<T: Save> Save for [T] {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Field))
    }
}

impl<T: Save> Save for Vec<T> {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self[..].save(serializer)
    }
}

impl<T: Load> Load for Vec<T> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|Field(field)| field).collect())
    }
}

impl<T: Save, const N: usize> Save for [T; N] {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self[..].save(serializer)
    }
}

impl<T: Load, const N: usize> Load for [T; N] {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let miscount =
            |fields: Vec<T>| D::Error::custom(format_args!("expected {N} items, found {}", fields.len()));
        Vec::load(deserializer)?.try_into().map_err(miscount)
    }
}

impl<K: Serialize, T: Save> Save for BTreeMap<K, T> {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, field)| (key, Field(field))))
    }
}

impl<K: DeserializeOwned + Ord, T: Load> Load for BTreeMap<K, T> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new())).map(Self::from_iter)
    }
}

impl<K: Serialize, T: Save, H> Save for HashMap<K, T, H> {
    fn save<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, field)| (key, Field(field))))
    }
}

impl<K: DeserializeOwned + Eq + Hash, T: Load, H: BuildHasher + Default> Load for HashMap<K, T, H> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new())).map(Self::from_iter)
    }
}

struct Entries<K, T>(Vec<(K, T)>);

impl<'de, K: Deserialize<'de>, T: Load> ::serde::de::Visitor<'de> for Entries<K, T> {
    type Value = Vec<(K, T)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map of arrays")
    }

    fn visit_map<A: ::serde::de::MapAccess<'de>>(mut self, mut access: A) -> Result<Self::Value, A::Error> {
        while let Some((key, Field(field))) = access.next_entry()? {
            self.0.push((key, field));
        }
        Ok(self.0)
    }
}
