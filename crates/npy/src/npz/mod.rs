//! .npz: a zip archive of .npy members, with one more for the tree's structure if it is not a plain dict.

mod read;
mod write;

use treepack_codec::{DType, Result};

pub use self::read::Npz;
pub use self::write::write_npz;
use crate::{descr, header};

const STRUCTURE_MEMBER: &str = "__treepack__.json";
const SUFFIX: &str = ".npy";

/// A member's header for an array of `len` bytes, and the dtype that a reader sees in it.
///
/// NumPy can load it whatever the dtype: what a header cannot say becomes raw bytes.
fn member_header(dtype: &DType, shape: &[usize], len: usize) -> Result<(Vec<u8>, DType)> {
    let with_descr = |text: String| Ok((header::encode(&text, shape, false)?, descr::read_back(&text)?));
    let as_raw_bytes = |_| with_descr(format!("'|V{}'", dtype.item_size_for(shape, len)));
    descr::text(dtype, true).and_then(with_descr).or_else(as_raw_bytes)
}
