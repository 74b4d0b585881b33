//! Deserializing an array into memory that its type allocates.

use std::any::Any;
use std::fmt::{self, Debug};

use serde::de::{Deserializer, Error as _};
use treepack_core::{Error, ErrorKind, Result};

use super::foreign::deserialize_array;
use super::handle::{Load, Wanted, current_load};
use crate::restore::{Target, fill_targets, fill_with};
use crate::tree::{Array, Placement, Value};

/// Deserializes an array, and gives it to `build` with its data unread. [`ext`](crate::ext) has an example.
///
/// Fails if the node is not an array. An error of the kind [`Mismatch`](ErrorKind::Mismatch) from `build` lets
/// `untagged` try the next variant. Any other fails the load, and keeps its kind.
pub fn receive<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    build: impl FnOnce(Array, Receiver<'_>) -> Result<T>,
) -> Result<T, D::Error> {
    let (array, load) = (deserialize_array(deserializer, Wanted::Unread)?, current_load());
    build(array, Receiver(load.as_deref())).map_err(|error| match &load {
        Some(load) if error.kind() != ErrorKind::Mismatch => D::Error::custom(load.fail(error)),
        _ => D::Error::custom(error.message()),
    })
}

/// The load that an array is a part of. The default is no load: it has no settings, and each read waits.
#[derive(Clone, Copy, Default)]
pub struct Receiver<'a>(Option<&'a Load>);

impl<'a> Receiver<'a> {
    /// The value of this type that was given to `LoadOptions::setting`.
    pub fn setting<T: Any>(self) -> Option<&'a T> {
        self.0?.context.setting()
    }

    /// Call it before you allocate for an array. Fails if the load's limit, or the host's memory, has no room.
    pub fn reserve(self, bytes: usize, placement: Placement) -> Result<()> {
        self.0.map_or(Ok(()), |load| load.spend(bytes, placement))
    }

    /// Brings the array into host memory, which [`Array::into_vec`] then takes with no copy. It needs no `reserve`.
    pub fn read(self, array: Array) -> Result<Array> {
        let mut node = Value::Array(array);
        match self.0 {
            Some(load) => load.read(&mut node),
            None => node.load(),
        }?;
        node.into_array()
    }

    /// Fills `target` from the array. Fails if they differ in dtype or shape, or if the data is damaged.
    ///
    /// Copies to a device may go on after this returns, and end before the load does.
    pub fn read_into(self, array: &Array, target: Target<'_>) -> Result<()> {
        target.fit(array).map_err(|(_, message)| Error::mismatch(message))?;
        let Some(load) = self.0 else { return fill_targets(vec![(target, array)]) };
        let array = if target.is_remote() { &load.read_ahead_of(array) } else { array };
        load.with_uploader(|uploader| fill_with(vec![(target, array)], uploader))
    }
}

impl Debug for Receiver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.0.map(|load| &load.context)).finish()
    }
}
