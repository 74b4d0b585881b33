//! Reading a pickle's opcodes through a small window, and stepping over its data.

use std::ops::Range;

use treepack_codec::{Error, ErrorKind, Result};
use treepack_core::source::Source;
use treepack_store::Region;

const WINDOW: usize = 16 << 10;

pub(super) struct Cursor<'a> {
    region: &'a Region,
    window: Vec<u8>,
    window_start: usize,
    pub position: usize,
}

pub(super) fn cut_off() -> Error {
    Error::new(ErrorKind::Truncated, "it is cut off")
}

impl<'a> Cursor<'a> {
    pub fn new(region: &'a Region) -> Self {
        Self { region, window: Vec::new(), window_start: 0, position: 0 }
    }

    /// A range inside the region, no longer than a name or a number may be.
    #[inline]
    pub fn bytes(&mut self, range: Range<usize>) -> Result<&[u8]> {
        if range.start < self.window_start || range.end > self.window_start + self.window.len() {
            self.window.resize(range.len().max(WINDOW).min(self.region.len - range.start), 0);
            self.window_start = range.start;
            self.region.read_at(range.start, &mut self.window)?;
        }
        Ok(&self.window[range.start - self.window_start..][..range.len()])
    }

    pub fn check_has(&self, len: u64) -> Result<usize> {
        usize::try_from(len).ok().filter(|&len| len <= self.region.len - self.position).ok_or_else(cut_off)
    }

    #[inline]
    pub fn skip(&mut self, len: u64) -> Result<Range<usize>> {
        let start = self.position;
        self.position += self.check_has(len)?;
        Ok(start..self.position)
    }

    /// A little-endian number of `len` bytes, up to eight.
    #[inline]
    pub fn number(&mut self, len: u64) -> Result<u64> {
        let range = self.skip(len)?;
        Ok(self.bytes(range)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Data after its length, which has `len` bytes.
    pub fn counted(&mut self, len: u64) -> Result<Range<usize>> {
        self.number(len).and_then(|len| self.skip(len))
    }

    /// Up to the next newline, which it steps over.
    pub fn line(&mut self) -> Result<Range<usize>> {
        let start = self.position;
        loop {
            let range = self.skip(1)?;
            self.bytes(range.clone())?;
            let rest = &self.window[range.start - self.window_start..];
            let newline = memchr::memchr(b'\n', rest);
            self.position = range.start + newline.map_or(rest.len(), |at| at + 1);
            if newline.is_some() {
                return Ok(start..self.position - 1);
            }
        }
    }
}
