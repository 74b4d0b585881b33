//! The containers that a `#[serde(with = ...)]` module takes. `Kind` says whose arrays they hold.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An array, or a container of them, that can be saved.
///
/// Implement it for your tensor type, with a type of your own as `Kind`. The [containers](crate::vec#containers) of
/// that tensor type then have it too, and a module with these two functions serves as a `#[serde(with = ...)]`:
///
/// ```
/// # use treepack_codec::ext::{LoadArrays, SaveArrays};
/// # use serde::{Deserializer, Serializer};
/// pub enum Mine {}
///
/// pub fn serialize<T: SaveArrays<Mine>, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
///     field.save_arrays(serializer)
/// }
///
/// pub fn deserialize<'de, T: LoadArrays<Mine>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
///     T::load_arrays(deserializer)
/// }
/// ```
pub trait SaveArrays<Kind> {
    /// Like `Serialize::serialize`.
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
}

/// Like [`SaveArrays`], for loading.
pub trait LoadArrays<Kind>: Sized {
    /// Like `Deserialize::deserialize`.
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

/// The `Kind` of `treepack::vec`.
#[derive(Debug)]
pub enum Vectors {}

/// What a sequence may hold: arrays, which make a list, or elements, which make one array.
pub trait SaveItem<Kind>: Sized {
    /// Saves the sequence that is `front` and then `back`.
    fn save_items<S: Serializer>(front: &[Self], back: &[Self], serializer: S) -> Result<S::Ok, S::Error>;
}

/// The same, for loading.
pub trait LoadItem<Kind>: Sized {
    /// Loads a whole sequence.
    fn load_items<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Self>, D::Error>;
}

impl<Kind, T: SaveArrays<Kind>> SaveItem<Kind> for T {
    fn save_items<S: Serializer>(front: &[T], back: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(front.iter().chain(back).map(Field::new))
    }
}

impl<Kind, T: LoadArrays<Kind>> LoadItem<Kind> for T {
    fn load_items<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|field: Field<T, Kind>| field.0).collect())
    }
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

macro_rules! pointers {
    ($($pointer:ident)*) => {$(
        impl<Kind, T: SaveArrays<Kind> + ?Sized> SaveArrays<Kind> for $pointer<T> {
            fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                (**self).save_arrays(serializer)
            }
        }

        impl<Kind, T: LoadArrays<Kind>> LoadArrays<Kind> for $pointer<T> {
            fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                T::load_arrays(deserializer).map(Self::new)
            }
        }

        impl<Kind, T: LoadItem<Kind>> LoadArrays<Kind> for $pointer<[T]> {
            fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                T::load_items(deserializer).map(Self::from)
            }
        }
    )*};
}

pointers!(Box Rc Arc);

macro_rules! tuples {
    () => {};
    ($First:ident $first:ident $($Item:ident $item:ident)*) => {
        tuples!(@one $First $first $($Item $item)*);
        tuples!($($Item $item)*);
    };
    (@one $($Item:ident $item:ident)*) => {
        impl<Kind, $($Item: SaveArrays<Kind>),*> SaveArrays<Kind> for ($($Item,)*) {
            fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let ($($item,)*) = self;
                ($(Field::<_, Kind>::new($item),)*).serialize(serializer)
            }
        }

        impl<Kind, $($Item: LoadArrays<Kind>),*> LoadArrays<Kind> for ($($Item,)*) {
            fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let ($($item,)*) = <($(Field<$Item, Kind>,)*)>::deserialize(deserializer)?;
                Ok(($($item.0,)*))
            }
        }
    };
}

tuples!(T0 t0 T1 t1 T2 t2 T3 t3 T4 t4 T5 t5 T6 t6 T7 t7 T8 t8 T9 t9 T10 t10 T11 t11);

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

impl<Kind, T: SaveItem<Kind>> SaveArrays<Kind> for [T] {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::save_items(self, &[], serializer)
    }
}

impl<Kind, T: SaveItem<Kind>> SaveArrays<Kind> for Vec<T> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::save_items(self, &[], serializer)
    }
}

impl<Kind, T: LoadItem<Kind>> LoadArrays<Kind> for Vec<T> {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load_items(deserializer)
    }
}

impl<Kind, T: SaveItem<Kind>> SaveArrays<Kind> for VecDeque<T> {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (front, back) = self.as_slices();
        T::save_items(front, back, serializer)
    }
}

impl<Kind, T: LoadItem<Kind>> LoadArrays<Kind> for VecDeque<T> {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load_items(deserializer).map(Self::from)
    }
}

impl<Kind, T: SaveItem<Kind>, const N: usize> SaveArrays<Kind> for [T; N] {
    fn save_arrays<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::save_items(self, &[], serializer)
    }
}

impl<Kind, T: LoadItem<Kind>, const N: usize> LoadArrays<Kind> for [T; N] {
    fn load_arrays<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let miscount =
            |items: Vec<T>| D::Error::custom(format_args!("expected {N} items, found {}", items.len()));
        T::load_items(deserializer)?.try_into().map_err(miscount)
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
