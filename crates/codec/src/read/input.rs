//! Where a document's bytes come from.

use std::ops::Range;

use crate::array::ReadPlan;
use crate::error::{Error, ErrorKind, Result};

/// Bytes of a known size, any range of which may be read by several threads at once.
pub trait Input: Send + Sync {
    /// The size when it was opened.
    fn size(&self) -> u64;

    /// Fills `out`, or fails.
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// The first bytes: as many as fit in `out`, or all there are.
    fn head<'a>(&self, out: &'a mut [u8]) -> Result<&'a [u8]> {
        let len = self.size().min(out.len() as u64) as usize;
        self.read_at(0, &mut out[..len])?;
        Ok(&out[..len])
    }

    /// Adds a range that is about to be read to `plan`.
    fn plan(&self, _range: Range<u64>, _plan: &mut ReadPlan) {}

    /// Whether reading is so slow that it is not worth doing for an error's line number.
    fn is_distant(&self) -> bool {
        false
    }

    /// The same bytes, except that those of the arrays' data may be any base64, if that is quicker to read.
    fn structure(&self) -> Option<&dyn Input> {
        None
    }

    /// All the bytes, if they are mapped.
    fn mapped(&self) -> Option<&[u8]> {
        None
    }
}

impl Input for [u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let bytes = usize::try_from(offset).ok().and_then(|offset| self.get(offset..)?.get(..out.len()));
        out.copy_from_slice(
            bytes.ok_or_else(|| Error::new(ErrorKind::Truncated, "a read went past the end"))?,
        );
        Ok(())
    }
}

impl Input for Vec<u8> {
    fn size(&self) -> u64 {
        self[..].size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self[..].read_at(offset, out)
    }
}

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Counts from the start, which only an error has to pay for.
pub(super) fn line_and_column(input: &dyn Input, offset: u64) -> Option<(u64, u64)> {
    if input.is_distant() && offset > 1 << 20 {
        return None;
    }
    let mut buffer = vec![0; offset.min(256 << 10) as usize];
    let (mut line, mut column) = (1, 1);
    for start in (0..offset).step_by(buffer.len().max(1)) {
        let len = (offset - start).min(buffer.len() as u64) as usize;
        input.read_at(start, &mut buffer[..len]).ok()?;
        let mut block = &buffer[..len];
        if let Some(last_break) = memchr::memrchr(b'\n', block) {
            line += memchr::memchr_iter(b'\n', block).count() as u64;
            (column, block) = (1, &block[last_break + 1..]);
        } else if start == 0 {
            block = block.strip_prefix(BYTE_ORDER_MARK).unwrap_or(block);
        }
        let starts_a_character = |byte: &&u8| **byte & 0xc0 != 0x80;
        column += if block.is_ascii() { block.len() } else { block.iter().filter(starts_a_character).count() }
            as u64;
    }
    Some((line, column))
}
