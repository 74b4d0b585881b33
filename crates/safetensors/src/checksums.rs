//! The checksums in a header that treepack wrote: the first entry of its metadata.
//!
//! The entry has a CRC-32 for each tensor, in the header's order, and then one of the rest of the header.

use std::ops::Range;
use std::sync::OnceLock;

use treepack_codec::{Error, Result};
use treepack_core::io::ReadPlan;
use treepack_core::source::{Checksum, Integrity, Source, check_crc};
use treepack_store::Region;

pub(crate) const KEY: &str = "__treepack_crc32__";

/// A program that changes the tensors may copy the metadata, whose checksums are then stale. No JSON writer
/// keeps the space before this colon, so it says that the header is still our own.
const OPENING: &[u8] = br#"{"__metadata__":{"__treepack_crc32__" :""#;
const DIGITS: usize = 8;
/// With the space or the quote that follows.
const FIELD: usize = DIGITS + 1;

/// Starts a header's text, with zeros for the checksums.
pub(crate) fn open_metadata(tensors: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(OPENING);
    out.extend(b"00000000 ".repeat(tensors));
    out.extend_from_slice(b"00000000\"");
}

/// Replaces those zeros.
pub(crate) fn fill_in(text: &mut [u8], crcs: &[u32]) {
    let set = |text: &mut [u8], index: usize, crc: u32| {
        text[digits_at(index)].copy_from_slice(format!("{crc:08x}").as_bytes());
    };
    crcs.iter().enumerate().for_each(|(index, &crc)| set(text, index, crc));
    set(text, crcs.len(), crc_around(text, digits_at(crcs.len())));
}

/// Checks the header's text, and gives the tensors' checksums. There are none if another program wrote it.
pub(crate) fn read(text: &[u8]) -> Result<Vec<u32>> {
    let Some(entry) = text.strip_prefix(OPENING) else { return Ok(Vec::new()) };
    let entry = entry.split(|&byte| byte == b'"').next().unwrap_or_default();
    let parse = |digits: &[u8]| {
        u32::from_str_radix(str::from_utf8(digits).ok().filter(|digits| digits.len() == DIGITS)?, 16).ok()
    };
    let crcs: Option<Vec<_>> = entry.split(|&byte| byte == b' ').map(parse).collect();
    let mut crcs = crcs.ok_or_else(|| Error::malformed("the checksums in the header are damaged"))?;
    let saved = crcs.pop().unwrap_or_default();
    check_crc(crc_around(text, digits_at(crcs.len())), saved)
        .map_err(|error| error.about("in the header"))?;
    Ok(crcs)
}

fn digits_at(index: usize) -> Range<usize> {
    let start = OPENING.len() + index * FIELD;
    start..start + DIGITS
}

fn crc_around(text: &[u8], gap: Range<usize>) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&text[..gap.start]);
    crc.update(&text[gap.end..]);
    crc.finalize()
}

/// A tensor that has a checksum.
pub(crate) struct Checked {
    region: Region,
    crc: u32,
    /// For a mapped file: the result of the check, once the bytes have been asked for.
    is_intact: OnceLock<bool>,
}

impl Checked {
    pub fn new(region: Region, crc: u32) -> Self {
        Self { region, crc, is_intact: OnceLock::new() }
    }
}

impl Source for Checked {
    fn len(&self) -> usize {
        self.region.len
    }

    /// Callers do not check borrowed bytes, so the whole tensor is checked before any is lent.
    fn in_memory(&self, range: Range<usize>) -> Option<&[u8]> {
        let bytes = self.region.in_memory(0..self.len())?;
        bytes.get(range).filter(|_| *self.is_intact.get_or_init(|| crc32fast::hash(bytes) == self.crc))
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.region.read_at(offset, out)
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.region.plan(range, plan);
    }

    fn integrity(&self) -> Integrity<'_> {
        if self.is_intact.get() == Some(&true) { Integrity::Unchecked } else { Integrity::Checksum(self) }
    }
}

impl Checksum for Checked {
    fn check(&self, crc: u32) -> Result<()> {
        check_crc(crc, self.crc)
    }
}
