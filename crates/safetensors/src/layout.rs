//! Headers alone, for a crate that moves and checks the data itself.

use std::ops::Range;

use treepack_codec::{Array, Result};

use crate::header::{Header, LENGTH_SIZE, push_entry};
use crate::{Metadata, dtypes};

/// The key of the metadata in which a step's file keeps the hashes of its blocks.
pub const HASHES_KEY: &str = "__treepack_xxh3__";
/// No array can have this name.
pub const RESERVED_NAME: &str = crate::header::METADATA_KEY;

/// The start of a file that has these arrays end to end. Spaces pad it to a multiple of `alignment`.
pub fn write_header(arrays: &[(&str, &Array)], metadata: &Metadata, alignment: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut end) = (vec![0; LENGTH_SIZE], 0);
    push_entry(RESERVED_NAME, metadata, &mut bytes)?;
    bytes[LENGTH_SIZE] = b'{';
    for (name, array) in arrays {
        push_entry(name, &dtypes::info(array, end), &mut bytes)?;
        end += array.byte_len();
    }
    Header::close(bytes, alignment)
}

/// Each array's name and its bytes within the data, in the header's order.
pub type Ranges = Vec<(String, Range<usize>)>;

/// Parses a header's text, and fails unless its arrays follow each other with no gap.
pub fn parse_header(text: &[u8]) -> Result<(Ranges, Metadata)> {
    let header = Header::parse(text)?;
    header.data_len()?;
    let ranges =
        header.tensors.into_iter().map(|(name, info)| (name, info.data_offsets.0..info.data_offsets.1));
    Ok((ranges.collect(), header.metadata))
}
