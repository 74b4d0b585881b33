//! Cutting text and data into chunks of the document, and encoding each.

use std::ops::Range;

use crc32fast::Hasher;
use treepack_core::Result;
use treepack_core::memory::HUGE_PAGE;
use treepack_core::source::{RunningChecksum, Source};

use crate::base64::{encode, encoded_len};
use crate::syntax::{BEFORE_CRC, crc_text};

/// Chunks end at multiples of this in the document, or a few bytes later. The kernel takes aligned
/// writes into large pages of its cache, and a chunk still fits a core's own cache.
const CHUNK: usize = 512 << 10;
/// From here on, a file's chunks are huge pages. The kernel's smaller pages are scraps of free memory,
/// which a virtual machine's host may have taken back, and then a save is several times as slow.
const LARGE_FILE: u64 = 16 << 20;
/// Checksummed and then encoded while it is in the nearest cache.
const BLOCK: usize = 24 << 10;

pub(super) enum Part<'a> {
    Text(&'a [u8]),
    Data(&'a dyn Source, Range<usize>),
}

impl Part<'_> {
    fn text_len(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Data(_, range) => encoded_len(range.len()),
        }
    }
}

pub(super) struct TextChunk<'a> {
    pub buffer: Vec<u8>,
    pub len: usize,
    ranges: Vec<Encoded<'a>>,
}

impl TextChunk<'_> {
    /// Checks each array that ends here against its source, and with `fill_in` writes its checksum.
    pub fn settle_checksums(&mut self, checksum: &mut RunningChecksum, fill_in: bool) -> Result<()> {
        for range in self.ranges.drain(..) {
            if let Some(crc) = checksum.add(range.crc, range.source, range.end_in_source)?.filter(|_| fill_in)
            {
                self.buffer[range.end_in_chunk + BEFORE_CRC.len()..][..8].copy_from_slice(&crc_text(crc));
            }
        }
        Ok(())
    }
}

/// A range of an array that a chunk holds.
struct Encoded<'a> {
    source: &'a dyn Source,
    crc: Hasher,
    end_in_source: usize,
    end_in_chunk: usize,
}

/// Cuts `parts`, which start at `position` in the document, into chunks. The `crc_len` bytes of text
/// that follow an array stay in one chunk with its end, so that its checksum can be put there.
pub(super) fn chunked<'a>(
    mut parts: impl Iterator<Item = Part<'a>> + Send,
    mut position: u64,
    crc_len: usize,
    may_be_large: bool,
) -> impl Iterator<Item = Vec<Part<'a>>> + Send {
    let mut left_over = None;
    std::iter::from_fn(move || {
        let size = if may_be_large && position >= LARGE_FILE { HUGE_PAGE } else { CHUNK };
        let end = (position + 1).next_multiple_of(size as u64);
        let (mut chunk, mut owed) = (Vec::new(), 0);
        while (position < end || owed > 0)
            && let Some(part) = left_over.take().or_else(|| parts.next())
        {
            let room = (end.saturating_sub(position) as usize).max(std::mem::take(&mut owed));
            let part = match part {
                Part::Text(text) if text.len() > room => {
                    left_over = Some(Part::Text(&text[room..]));
                    Part::Text(&text[..room])
                }
                Part::Data(source, range) if range.len() > room.div_ceil(4) * 3 => {
                    let cut = range.start + room.div_ceil(4) * 3;
                    left_over = Some(Part::Data(source, cut..range.end));
                    Part::Data(source, range.start..cut)
                }
                whole => {
                    owed = if matches!(whole, Part::Data(..)) { crc_len } else { 0 };
                    whole
                }
            };
            position += part.text_len() as u64;
            chunk.push(part);
        }
        (!chunk.is_empty()).then_some(chunk)
    })
}

pub(super) fn encode_chunk(parts: Vec<Part<'_>>, spare: Option<Vec<u8>>) -> Result<TextChunk<'_>> {
    let len = parts.iter().map(Part::text_len).sum();
    // With some slack, since a later chunk may be a few bytes longer.
    let buffer = spare.filter(|spare| spare.len() >= len).unwrap_or_else(|| vec![0; len + 64]);
    let mut chunk = TextChunk { buffer, len: 0, ranges: Vec::new() };
    for part in parts {
        let out = &mut chunk.buffer[chunk.len..][..part.text_len()];
        chunk.len += out.len();
        match part {
            Part::Text(text) => out.copy_from_slice(text),
            Part::Data(source, range) => {
                let mut crc = Hasher::new();
                source.with_bytes(range.clone(), |bytes| {
                    for (block, out) in bytes.chunks(BLOCK).zip(out.chunks_mut(encoded_len(BLOCK))) {
                        crc.update(block);
                        encode(block, out);
                    }
                })?;
                chunk.ranges.push(Encoded { source, crc, end_in_source: range.end, end_in_chunk: chunk.len });
            }
        }
    }
    Ok(chunk)
}
