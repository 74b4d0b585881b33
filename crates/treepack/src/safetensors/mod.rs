//! What is particular to safetensors files. [`save`](crate::save) and [`load`](crate::load) do the rest.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let file = folder.path().join("model.safetensors");
//! use treepack::{Array, SaveOptions, Value};
//!
//! let model = Value::dict([("bias", Array::from(vec![1f32, 2.0]))]);
//! SaveOptions::new().metadata([("epoch", "3")]).save(&file, &model)?;
//! assert_eq!(treepack::load::<Value>(&file)?, model);
//! assert_eq!(treepack::safetensors::metadata(&file)?["epoch"], "3");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checksums;
mod dtypes;
mod header;
mod read;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use self::header::Header;
pub(crate) use self::read::document;
pub(crate) use self::write::write;
use crate::{LoadOptions, Result};

/// Whether other programs see this dtype as itself, and not as bytes.
#[doc(hidden)]
pub fn has_dtype(dtype: &crate::DType) -> bool {
    dtypes::theirs(dtype).is_some()
}

/// The entries of a file's `__metadata__`, without those in which treepack keeps checksums and a tree's structure.
pub fn metadata(path: impl AsRef<Path>) -> Result<BTreeMap<String, String>> {
    let (path, options) = (path.as_ref(), LoadOptions::new());
    let header = Header::read(&*options.input(path, false)?, &options.settings);
    header.map(|(header, _)| header.metadata).map_err(|error| error.in_file(Some(path)))
}
