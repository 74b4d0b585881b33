//! Types that have no serde of their own, and are saved as another type that has.

use std::any::{TypeId, type_name};
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use treepack_core::{Error, Result};

use crate::de::current_context;
use crate::loan::Loan;
use crate::registry::{Handler, Registry, no_handler};
use crate::tree::Value;

impl Registry {
    /// Saves a `T` as the `Saved` that `to` makes of it, which is a [`Value`] or any serde type, and loads
    /// it with `from`.
    ///
    /// Mark such a field `#[serde(with = "treepack::registered")]`, or wrap it in [`Registered`]. Like
    /// `Serialize`, `to` may run more than once in a save.
    pub fn handler<T: 'static, Saved: Serialize + DeserializeOwned, E: Display>(
        self,
        to: impl Fn(&T) -> Saved + Send + Sync + 'static,
        from: impl Fn(Saved) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        let handler = Handler {
            type_name: type_name::<T>(),
            to_node: Arc::new(move |value, registry| Some(registry.to_value(&to(value.downcast_ref()?)))),
            from_node: Arc::new(move |node, context| {
                Ok(Box::new(from(context.deserialize(node)?).map_err(Error::custom)?))
            }),
        };
        self.with(|tables| drop(tables.handlers.insert(TypeId::of::<T>(), handler)))
    }
}

/// For `#[serde(with = "treepack::registered")]`: the field goes through its [handler](Registry::handler).
pub mod registered {
    use super::*;

    /// Fails under a serializer other than treepack's.
    pub fn serialize<T: 'static, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        Loan::Handled(value, type_name::<T>()).serialize(serializer)
    }

    /// Fails outside a load whose registry has the handler.
    pub fn deserialize<'de, T: 'static, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        let (node, context) = (Value::deserialize(deserializer)?, current_context());
        let handler = context.registry.handler_of(TypeId::of::<T>());
        let value = handler.map(|handler| (handler.from_node)(node, context.clone())).transpose();
        let value = value.map_err(D::Error::custom)?.and_then(|value| value.downcast().ok());
        value.map(|value| *value).ok_or_else(|| D::Error::custom(no_handler(type_name::<T>())))
    }
}

/// A value that goes through its [handler](Registry::handler), where no attribute can reach: in a `Vec`, an
/// `Option` or a map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Registered<T>(pub T);

impl<T> Deref for Registered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: 'static> Serialize for Registered<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        registered::serialize(&self.0, serializer)
    }
}

impl<'de, T: 'static> Deserialize<'de> for Registered<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        registered::deserialize(deserializer).map(Self)
    }
}
