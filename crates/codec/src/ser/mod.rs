//! From Rust types to the tree: our serializer, and `Serialize` for our own types.

mod collect;
mod foreign;
mod outline;
mod pairing;
mod snapshot;

use std::io::Write;

use serde::Serialize;
use treepack_core::io::{Sink, WriterSink, Written};
use treepack_core::{Error, Limits, Result};

use self::collect::Collector;
pub use self::outline::{WriteSettings, with_feed};
pub use self::snapshot::{SnapshotMemory, SnapshotPlan};
use crate::registry::Registry;
use crate::tree::Value;
use crate::write::write_json;

/// The tree that saving `value` would write. Arrays that `value` owns are copied to host memory.
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
    Registry::new().to_value(value)
}

impl Registry {
    /// [`to_value`] with this registry.
    pub fn to_value<T: Serialize + ?Sized>(&self, value: &T) -> Result<Value> {
        Collector::new(&Limits::new(), self, &mut |array, _| array.to_array()).collect(value)
    }
}

/// The document for `value`. Fails if its `Serialize` does, or if it is nested too deep.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut document = Vec::new();
    write_document(value, &WriteSettings::default(), &mut document).map(|_| document)
}

/// Like [`to_vec`], to a writer, which need not seek or buffer. After an error, what was written is not to be used.
pub fn to_writer<T: Serialize + ?Sized>(mut writer: impl Write, value: &T) -> Result<()> {
    write_document(value, &WriteSettings::default(), &mut WriterSink(&mut writer))?;
    writer.flush().map_err(|cause| Error::io("cannot write", cause))
}

/// Writes `value` as one document. Most errors come before the first write.
pub fn write_document<T: Serialize + ?Sized>(
    value: &T,
    settings: &WriteSettings,
    sink: &mut dyn Sink,
) -> Result<Written> {
    with_feed(value, settings, |tree, feed| write_json(tree, feed, settings.dialect, sink))
}
