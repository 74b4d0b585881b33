//! Deserializing an array straight into memory that is not the host's.

use std::fmt::{self, Debug};

use ::serde::de::{Deserializer, Error as _};

use super::foreign_de::deserialize_array;
use super::handle::{Load, Wanted, current_load};
use crate::array::Array;
use crate::error::{ErrorKind, Result};
use crate::remote::{Destinations, RemoteMut, Upload, Uploader};

/// What a type with memory of its own needs of the load that it is in, if it is in one.
#[derive(Clone, Copy, Default)]
pub struct Receiver<'a>(Option<&'a Load>);

/// Gives `build` the array node with its data unread.
///
/// A mismatch lets `untagged` try the next variant. Any other error fails the load, and keeps its kind.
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

impl<'a> Receiver<'a> {
    /// The devices in the load's options.
    pub fn destinations(self) -> Option<&'a Destinations> {
        self.0.map(|load| &load.context.destinations)
    }

    /// Brings the array into host memory.
    pub fn read(self, array: Array) -> Result<Array> {
        let mut node = array.into();
        self.0.map_or(Ok(()), |load| load.read(&mut node))?;
        node.into_array()
    }

    /// Counts memory that is about to be allocated against the load's limit.
    pub fn reserve(self, bytes: usize) -> Result<()> {
        self.0.map_or(Ok(()), |load| load.spend_remotely(bytes))
    }

    /// Copies the array to `memory`, which has its size. In a load, the copies end when the load does.
    pub fn upload(self, array: &Array, memory: &mut dyn RemoteMut, is_typed: bool) -> Result<()> {
        let Some(load) = self.0 else {
            let mut uploader = Uploader::default();
            return uploader.send(&mut [Upload { array, memory, is_typed }]).and_then(|()| uploader.finish());
        };
        load.send(&mut [Upload { array: &load.read_ahead_of(array), memory, is_typed }])
    }
}

impl Debug for Receiver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.destinations()).finish()
    }
}
