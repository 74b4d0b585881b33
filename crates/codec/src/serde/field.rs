//! The containers that a `#[serde(with = ...)]` module takes. `Kind` says whose arrays they hold.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use ::serde::de::{DeserializeOwned, Error as _};
use ::serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An array, or a container of them, that can be saved.
pub trait SaveArrays<Kind> {
    /// Like `Serialize::serialize`.
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
}

/// An array, or a container of them, that can be loaded.
pub trait LoadArrays<Kind>: Sized {
    /// Like `Deserialize::deserialize`.
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

/// Lets serde's own containers carry what these traits take.
struct Field<T, Kind>(T, PhantomData<Kind>);

impl<T, Kind> Field<T, Kind> {
    fn new(field: T) -> Self {
        Self(field, PhantomData)
    }
}

impl<Kind, T: SaveArrays<Kind>> Serialize for Field<T, Kind> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.save_arrays(serializer)
    }
}

impl<'de, Kind, T: LoadArrays<Kind>> Deserialize<'de> for Field<T, Kind> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load_arrays(deserializer).map(Self::new)
    }
}

impl<Kind, T: SaveArrays<Kind> + ?Sized> SaveArrays<Kind> for &T {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).save_arrays(serializer)
    }
}

impl<Kind, T: SaveArrays<Kind> + ?Sized> SaveArrays<Kind> for Box<T> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).save_arrays(serializer)
    }
}

impl<Kind, T: LoadArrays<Kind>> LoadArrays<Kind> for Box<T> {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load_arrays(deserializer).map(Box::new)
    }
}

impl<Kind, T: SaveArrays<Kind>> SaveArrays<Kind> for Option<T> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_ref().map(Field::new).serialize(serializer)
    }
}

impl<Kind, T: LoadArrays<Kind>> LoadArrays<Kind> for Option<T> {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|field: Field<T, Kind>| field.0))
    }
}

impl<Kind, T: SaveArrays<Kind>> SaveArrays<Kind> for [T] {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Field::new))
    }
}

impl<Kind, T: SaveArrays<Kind>> SaveArrays<Kind> for Vec<T> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self[..].save_arrays(serializer)
    }
}

impl<Kind, T: LoadArrays<Kind>> LoadArrays<Kind> for Vec<T> {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|field: Field<T, Kind>| field.0).collect())
    }
}

impl<Kind, T: SaveArrays<Kind>, const N: usize> SaveArrays<Kind> for [T; N] {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self[..].save_arrays(serializer)
    }
}

impl<Kind, T: LoadArrays<Kind>, const N: usize> LoadArrays<Kind> for [T; N] {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let miscount =
            |fields: Vec<T>| D::Error::custom(format_args!("expected {N} items, found {}", fields.len()));
        Vec::load_arrays(deserializer)?.try_into().map_err(miscount)
    }
}

impl<Kind, Key: Serialize, T: SaveArrays<Kind>> SaveArrays<Kind> for BTreeMap<Key, T> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, field)| (key, Field::new(field))))
    }
}

impl<Kind, Key: DeserializeOwned + Ord, T: LoadArrays<Kind>> LoadArrays<Kind> for BTreeMap<Key, T> {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new(), PhantomData)).map(Self::from_iter)
    }
}

impl<Kind, Key: Serialize, T: SaveArrays<Kind>, H> SaveArrays<Kind> for HashMap<Key, T, H> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, field)| (key, Field::new(field))))
    }
}

impl<Kind, Key: DeserializeOwned + Eq + Hash, T: LoadArrays<Kind>, H: BuildHasher + Default> LoadArrays<Kind>
    for HashMap<Key, T, H>
{
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new(), PhantomData)).map(Self::from_iter)
    }
}

struct Entries<Key, T, Kind>(Vec<(Key, T)>, PhantomData<Kind>);

impl<'de, Kind, Key: Deserialize<'de>, T: LoadArrays<Kind>> ::serde::de::Visitor<'de>
    for Entries<Key, T, Kind>
{
    type Value = Vec<(Key, T)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map of arrays")
    }

    fn visit_map<A: ::serde::de::MapAccess<'de>>(mut self, mut access: A) -> Result<Self::Value, A::Error> {
        while let Some((key, Field(field, _))) = access.next_entry::<Key, Field<T, Kind>>()? {
            self.0.push((key, field));
        }
        Ok(self.0)
    }
}
