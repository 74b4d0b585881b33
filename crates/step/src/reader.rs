//! Getting at the bytes of the arrays that are being saved.

use treepack_codec::Array;
use treepack_codec::format::{Feed, Framing};
use treepack_core::Result;
use treepack_core::io::Sink;

use crate::blocks::BLOCK;

/// The most that is handed on at once. A disk takes it in one write.
const MAX_RUN: usize = 256 * BLOCK;

/// The way to the arrays' bytes.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    /// They are in host memory and cannot change, as in a snapshot, so any thread may read them.
    Fixed,
    /// They are the caller's own, and may be anywhere.
    Live(Feed<'a>),
}

/// Gets an array's number, its next bytes, and whether those are its last.
pub(crate) type Take<'a> = &'a mut (dyn FnMut(usize, &[u8], bool) -> Result<()> + Send);

impl Reader<'_> {
    /// Passes the arrays to `take` in order, with no copy where they are in memory. An empty one is passed over.
    pub(crate) fn read(self, arrays: &[&Array], take: Take<'_>) -> Result<()> {
        match self {
            Self::Live(feed) => feed.scan(arrays, &mut Passing { arrays, take, index: 0, left: 0 }),
            Self::Fixed => arrays.iter().enumerate().try_for_each(|(index, array)| {
                let (source, mut start) = (array.source(), 0);
                while start < source.len() {
                    // The copy of a device's array is in several places.
                    let runs = std::iter::successors(Some(MAX_RUN), |&len| (len > BLOCK).then_some(len / 2));
                    let mut ends = runs.map(|len| source.len().min(start + len));
                    let end = ends.find(|&end| source.in_memory(start..end).is_some());
                    let end = end.unwrap_or(source.len().min(start + BLOCK));
                    source.with_bytes(start..end, |bytes| take(index, bytes, end == source.len()))??;
                    start = end;
                }
                Ok(())
            }),
        }
    }
}

struct Passing<'a> {
    arrays: &'a [&'a Array],
    take: Take<'a>,
    index: usize,
    left: usize,
}

impl Framing for Passing<'_> {
    fn begin(&mut self, index: usize, _: &mut dyn Sink) -> Result<()> {
        (self.index, self.left) = (index, self.arrays[index].byte_len());
        Ok(())
    }

    fn data(&mut self, bytes: &[u8], _: &mut dyn Sink) -> Result<()> {
        self.left -= bytes.len();
        if bytes.is_empty() { Ok(()) } else { (self.take)(self.index, bytes, self.left == 0) }
    }
}
