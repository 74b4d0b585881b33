//! What OCDBT's manifests and nodes have in common: their envelope, and columns of varints and strings.

use std::io::Read;
use std::ops::Range;

use treepack_core::limits::Budget;
use treepack_core::{Error, Result};

use crate::files::{check_crc32c, cut_off, damaged, unsupported};

/// How much of a body is decompressed between two looks at the budget.
const STEP: usize = 64 << 10;
/// About what one row of all the columns takes in memory, besides its text.
const ROW_BYTES: usize = 256;

/// The body inside a magic number, a length, a version, a compression and a CRC-32C.
pub fn unwrap(bytes: &[u8], magic: u32, what: &str, checks: bool, budget: &mut Budget) -> Result<Vec<u8>> {
    let Some((length, _)) = bytes.strip_prefix(&magic.to_be_bytes()).and_then(<[u8]>::split_first_chunk)
    else {
        return Err(damaged(format_args!("{what} does not start as OCDBT does")));
    };
    let (length, size) = (u64::from_le_bytes(*length), bytes.len() as u64);
    if length > size {
        return Err(cut_off(size, length));
    }
    let Some((covered, crc)) = bytes.split_last_chunk().filter(|_| length == size) else {
        return Err(damaged(format_args!("{what} has {size} bytes, and says that it has {length}")));
    };
    if checks {
        check_crc32c(what, covered, *crc)?;
    }
    let mut cursor = Cursor::new(covered, budget);
    cursor.skip(12)?;
    match (cursor.varint()?, cursor.varint()?, &covered[cursor.position..]) {
        (0, 0, body) => budget.spend(body.len()).map(|()| body.to_vec()),
        (0, 1, compressed) => decompress(compressed, what, budget),
        (0, compression, _) => Err(unsupported(format_args!("{what} has the compression {compression}"))),
        (version, ..) => Err(unsupported(format_args!("{what} has version {version} of OCDBT"))),
    }
}

fn decompress(compressed: &[u8], what: &str, budget: &mut Budget) -> Result<Vec<u8>> {
    let explain = |cause| damaged(format_args!("{what} cannot be decompressed: {cause}"));
    let (mut decoder, mut body) = (zstd::Decoder::with_buffer(compressed).map_err(explain)?, Vec::new());
    loop {
        budget.reserve(&mut body, STEP)?;
        match decoder.by_ref().take(STEP as u64).read_to_end(&mut body).map_err(explain)? {
            0 => return Ok(body),
            len => budget.spend(len)?,
        }
    }
}

pub struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
    budget: &'a mut Budget,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], budget: &'a mut Budget) -> Self {
        Self { bytes, position: 0, budget }
    }

    pub fn flaw(&self, cause: &str) -> Error {
        damaged(format_args!("the database is damaged: {cause}, at byte {} of a body", self.position))
    }

    /// Returns where the bytes were.
    pub fn skip(&mut self, len: u64) -> Result<Range<usize>> {
        if len > (self.bytes.len() - self.position) as u64 {
            return Err(self.flaw("a length goes past the end"));
        }
        self.position += len as usize;
        Ok(self.position - len as usize..self.position)
    }

    pub fn finish(&self) -> Result<()> {
        if self.position == self.bytes.len() { Ok(()) } else { Err(self.flaw("bytes are left over")) }
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.skip(1).map(|range| self.bytes[range.start])
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut number = 0u128;
        for shift in (0..70).step_by(7) {
            let byte = self.byte()?;
            number |= u128::from(byte & 0x7f) << shift;
            if let (..0x80, Ok(number)) = (byte, number.try_into()) {
                return Ok(number);
            } else if byte < 0x80 {
                break;
            }
        }
        Err(self.flaw("a number has over 64 bits"))
    }

    /// A number of rows, for which there are bytes and memory.
    pub fn count(&mut self) -> Result<usize> {
        let count = self.varint()?;
        if count > (self.bytes.len() - self.position) as u64 {
            return Err(self.flaw("a count goes past the end"));
        }
        self.budget.spend((count as usize).saturating_mul(ROW_BYTES)).map(|()| count as usize)
    }

    pub fn column(&mut self, rows: usize) -> Result<Vec<u64>> {
        (0..rows).map(|_| self.varint()).collect()
    }

    /// For each string: how many bytes it shares with the one before it, and how many follow those.
    pub fn string_lengths(&mut self, rows: usize) -> Result<Vec<(u64, u64)>> {
        let shared = self.column(rows.saturating_sub(1))?;
        Ok([0].into_iter().chain(shared).zip(self.column(rows)?).collect())
    }

    /// Each with `prefix` in front.
    pub fn strings(&mut self, prefix: &[u8], lengths: Vec<(u64, u64)>) -> Result<Vec<Vec<u8>>> {
        let (mut strings, mut string) = (Vec::with_capacity(lengths.len()), prefix.to_vec());
        for (shared, own) in lengths {
            string.truncate(self.extend_prefix(prefix, shared, &string)?);
            string.extend(&self.bytes[self.skip(own)?]);
            self.budget.spend(string.len())?;
            strings.push(string.clone());
        }
        Ok(strings)
    }

    /// The length of `prefix` and of `more` bytes after it, which `string` must have.
    pub fn extend_prefix(&self, prefix: &[u8], more: u64, string: &[u8]) -> Result<usize> {
        match more <= (string.len() - prefix.len()) as u64 {
            true => Ok(prefix.len() + more as usize),
            false => Err(self.flaw("a prefix is longer than its string")),
        }
    }
}
