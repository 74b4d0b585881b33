//! From the tree to Rust types: our deserializer, and `Deserialize` for our own types.

mod contents;
mod deserializer;
mod elements;
mod failure;
mod foreign;
mod halves;
mod handle;
mod keys;
mod numbers;
mod read_ahead;
mod receive;
mod scalars;
mod shells;
mod wide;

use serde::de::DeserializeOwned;
use treepack_core::Result;

pub(crate) use self::deserializer::Deserializer;
pub(crate) use self::foreign::{deserialize_on_host, deserialize_unread, interpret};
pub(crate) use self::halves::{Half, with_sequences_as_lists};
pub(crate) use self::handle::{current_context, current_load, deserialize, refuse_stray};
pub(crate) use self::numbers::into_elements;
pub use self::receive::{Receiver, receive};
pub(crate) use self::scalars::widen;
pub(crate) use self::wide::with_cure_for_saving;
use crate::registry::{Context, Registry};
use crate::tree::Value;

/// Reads a `T` out of a tree. Arrays move with no copy, unless a clone of the tree shares them; those
/// that are still in a file are read if `T` takes them.
pub fn from_value<T: DeserializeOwned>(tree: Value) -> Result<T> {
    Context::default().deserialize(tree)
}

impl Registry {
    /// [`from_value`] with this registry.
    #[allow(clippy::wrong_self_convention)]
    pub fn from_value<T: DeserializeOwned>(&self, mut tree: Value) -> Result<T> {
        self.apply_renames(&mut tree)?;
        Context::from(self.clone()).deserialize(tree)
    }
}
