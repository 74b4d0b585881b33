//! A file's bytes, by range.

use std::ops::Range;

use super::plan::ReadPlan;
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

    /// Like [`plan`](Self::plan), for bytes that are not worth a place in the system's cache.
    fn plan_once(&self, range: Range<u64>, plan: &mut ReadPlan) {
        self.plan(range, plan);
    }

    /// Makes the next reads come from the disk, and not from what the system has kept of the file.
    fn drop_cache(&self) {}

    /// Whether each read crosses a network, so that small or needless reads are worth avoiding.
    fn is_remote(&self) -> bool {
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

/// The one error for data that is no longer where it was found.
pub fn changed() -> Error {
    Error::malformed("the file was changed in place while it was open")
}
