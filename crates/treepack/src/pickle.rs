//! Pickles as data. Nothing that a pickle names is imported or called.
//!
//! [`load`](crate::load) and [`open`](crate::open) take pickles and `torch.save` files by their content, and
//! [`save`](crate::save) writes a pickle to a `.pkl`. These two functions are for one that is in memory.
//!
//! ```
//! use serde::Deserialize;
//! use treepack::{Value, pickle};
//!
//! #[derive(Deserialize)]
//! struct Point {
//!     x: i32,
//!     y: f64,
//! }
//!
//! // A named tuple's pickle has no field names, so it fills a struct by position.
//! let bytes = b"\x80\x02cgeometry\nPoint\nK\x01K\x02\x86\x81.";
//! let Point { x, y } = pickle::loads(bytes)?;
//! assert_eq!((x, y), (1, 2.0));
//!
//! let tree: Value = pickle::loads(bytes)?;
//! assert_eq!(pickle::loads::<Value>(&pickle::dumps(&tree)?)?, tree);
//! # Ok::<(), treepack::Error>(())
//! ```

use serde::Serialize;
use serde::de::DeserializeOwned;
use treepack_core::io::lease;

use crate::formats::pickle::Pickle;
use crate::formats::{File, FileFormat};
use crate::{Format, LoadOptions, Result, SaveOptions};

/// Loads a pickle of any protocol into a [`Value`](crate::Value) or any serde type.
///
/// For a selection, limits or a registry, use [`LoadOptions::from_slice`].
pub fn loads<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    lease(bytes, |input| {
        Pickle
            .read(
                File { input, in_memory: None, path: None, location: None, will_load: true },
                &LoadOptions::new(),
            )?
            .deserialize()
    })
}

/// A pickle of protocol 4, which Python loads with NumPy 1.26 or 2.
///
/// Python will import and call the classes that the tree names.
pub fn dumps<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    SaveOptions::new().format(Format::Pickle).to_vec(value)
}
