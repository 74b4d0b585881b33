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

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use treepack_codec::internal::{
    Binary, Document, Entry, Input, Sink, WriteSettings, Written, lease, with_feed,
};
use treepack_pickle::{Expansion, read_pickle, write_pickle};
use treepack_store::Region;

use crate::detect::ends_as_pickle;
use crate::{Error, Format, LeftOut, LoadOptions, Result, SaveOptions};

/// Loads a pickle of any protocol into a [`Value`](crate::Value) or any serde type.
///
/// For a selection, limits or a registry, use [`LoadOptions::from_slice`].
pub fn loads<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    lease(bytes, |input| document(input, None, false, &LoadOptions::new())?.deserialize())
}

/// A pickle of protocol 4, which Python loads with NumPy 1.26 or 2.
///
/// Python will import and call the classes that the tree names.
pub fn dumps<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    SaveOptions::new().format(Format::Pickle).to_vec(value)
}

/// `is_guess` says that neither a mark nor the file's name nor the caller calls this a pickle.
pub(crate) fn document(
    input: Arc<dyn Input>,
    file: Option<&Path>,
    is_guess: bool,
    options: &LoadOptions,
) -> Result<Document> {
    let whole = Region::whole(input)?;
    let (tree, end) = read_pickle(&whole, &Expansion::new(&options.settings.limits))?;
    let next = &mut [0; Binary::HEAD_LEN][..Binary::HEAD_LEN.min(whole.len - end)];
    whole.input.read_at(end as u64, next)?;
    if !matches!(&*next, b"" | b"\n" | b"\r\n") {
        let starts_as_pickle = matches!(Binary::detect(next), Some(Binary::Pickle | Binary::PerhapsPickle));
        // Damaged JSON such as `]2.5, 1]` starts with a whole pickle, and so does some prose.
        if is_guess && !(starts_as_pickle && ends_as_pickle(&*whole.input)?) {
            return Err(Error::malformed(format_args!(
                "this is not JSON, and only its first {end} bytes are a pickle; to read those, name it .pkl"
            )));
        }
        options.leave_out(LeftOut::LaterItems)?;
    }
    Document::of_entry(Entry::Tree(tree), file, &options.settings)
}

pub(crate) fn write<T: Serialize + ?Sized>(
    value: &T,
    settings: &WriteSettings,
    sink: &mut dyn Sink,
) -> Result<Written> {
    let settings = &WriteSettings { drops_hints: true, ..settings.clone() };
    with_feed(value, settings, |tree, feed| write_pickle(tree, &feed, Vec::new(), &settings.limits, sink))
}
