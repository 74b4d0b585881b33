//! Headers alone, for a crate that moves and checks the data itself.

use std::ops::Range;

use treepack_codec::{Array, Error, Result};

use crate::header::{Header, LENGTH_SIZE, push_entry};
use crate::{Metadata, dtypes};

/// The key of the metadata in which a step's file keeps the hashes of its blocks.
pub const HASHES_KEY: &str = "__treepack_xxh3__";
/// No array can have this name.
pub const RESERVED_NAME: &str = crate::header::METADATA_KEY;

/// A program that changes the tensors may copy the metadata, whose hashes are then stale. No JSON writer keeps the
/// space before this colon, so it says that the header is still our own.
const OPENING: &[u8] = br#"{"__metadata__" :"#;

/// Whether a file that starts with `head` has a header from [`write_header`].
pub fn has_own_header(head: &[u8]) -> bool {
    head.get(LENGTH_SIZE..).is_some_and(|text| text.starts_with(OPENING))
}

/// The start of a file that has these arrays end to end. Spaces pad it to a multiple of `alignment`.
pub fn write_header(arrays: &[(&str, &Array)], metadata: &Metadata, alignment: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut end) = ([&[0; LENGTH_SIZE], OPENING].concat(), 0);
    serde_json::to_writer(&mut bytes, metadata).map_err(Error::invalid)?;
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
