//! Orbax's checkpoints.

use treepack_codec::format::ReadSettings;
use treepack_codec::{Error, ErrorKind, Result, Value};
use treepack_store::Location;

/// The tree of a checkpoint's folder. Its arrays stay unread.
pub fn read_orbax(_folder: &Location, _settings: &ReadSettings) -> Result<Value> {
    Err(Error::new(ErrorKind::Unsupported, "this is an Orbax checkpoint, which cannot be read yet"))
}
