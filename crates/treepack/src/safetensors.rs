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

use std::collections::BTreeMap;
use std::path::Path;

pub use treepack_safetensors::has_dtype;
use treepack_store::HEAD_LEN;

use crate::formats::{Row, row_starting};
use crate::{Error, Format, LoadOptions, Result};

/// The entries of a file's `__metadata__`, without those in which treepack keeps checksums and a tree's structure.
pub fn metadata(path: impl AsRef<Path>) -> Result<BTreeMap<String, String>> {
    let input = LoadOptions::new().input(path.as_ref(), false)?;
    let read = || match row_starting(input.head(&mut [0; HEAD_LEN])?).and_then(Row::format) {
        Some(Format::Safetensors) => treepack_safetensors::read_metadata(&*input),
        _ => Err(Error::malformed("this is not a safetensors file")),
    };
    read().map_err(|error| error.in_file(Some(path.as_ref())))
}
