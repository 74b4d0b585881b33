//! The start of a file: a safetensors header, whose metadata has the hash of each block.

use std::fmt::Write;
use std::sync::Arc;

use treepack_codec::Array;
use treepack_core::{Error, Result};
use treepack_safetensors::Metadata;
use treepack_safetensors::layout::{HASHES_KEY, write_header};

use crate::blocks::hash;
use crate::digest::Digest;

/// The data starts at a multiple of this, as a direct write needs.
pub(crate) const PAGE: usize = 4 << 10;
const DIGITS: usize = 32;

/// How a file stores its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As they are, which makes it an ordinary safetensors file.
    Raw,
    /// Compressed one by one. It needs the feature `compression`.
    Planes,
}

impl Encoding {
    /// The file's extension, with no dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Raw => "safetensors",
            Self::Planes => "planes",
        }
    }

    /// What comes before the header. As a length, a safetensors reader refuses it.
    pub(crate) const fn signature(self) -> &'static [u8] {
        match self {
            Self::Raw => b"",
            Self::Planes => b"TPLANES1",
        }
    }
}

/// An array to write.
#[derive(Clone)]
pub struct Entry<'a> {
    /// No other in the file has it.
    pub name: &'a str,
    /// It must not be empty.
    pub array: &'a Array,
    /// Of that array.
    pub digest: Arc<Digest>,
}

/// What a manifest keeps of a file, to notice any change to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The file's size.
    pub bytes: u64,
    /// That of its header, which has those of all its blocks. So files with equal hashes hold the same.
    pub hash: u128,
}

/// The [hash](Summary::hash) that a file of these arrays would have.
pub fn header_hash(entries: &[Entry<'_>], encoding: Encoding) -> Result<u128> {
    header(entries, encoding).map(|header| hash(&header))
}

pub(crate) fn header(entries: &[Entry<'_>], encoding: Encoding) -> Result<Vec<u8>> {
    let mut hashes = String::new();
    for entry in entries {
        hashes.extend((!hashes.is_empty()).then_some(' '));
        entry
            .digest
            .blocks
            .iter()
            .try_for_each(|hash| write!(hashes, "{hash:032x}"))
            .map_err(Error::invalid)?;
    }
    // Hugging Face's loaders refuse a file that has metadata and no format.
    let metadata = Metadata::from([(HASHES_KEY.to_owned(), hashes), ("format".to_owned(), "pt".to_owned())]);
    let arrays = Vec::from_iter(entries.iter().map(|entry| (entry.name, entry.array)));
    Ok([encoding.signature(), &write_header(&arrays, &metadata, PAGE)?].concat())
}

/// The hashes of each array's blocks, in the header's order.
pub(crate) fn parse_hashes(metadata: &Metadata) -> Option<Vec<Vec<u128>>> {
    let parse = |digits| u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    metadata
        .get(HASHES_KEY)?
        .split(' ')
        .map(|text| text.as_bytes().chunks(DIGITS).map(parse).collect())
        .collect()
}
