//! Sending a layout to a sink: threads checksum and encode chunks, which are written in order.

use std::ops::Range;
use std::sync::Mutex;

use crc32fast::Hasher;

use super::Sink;
use super::layout::{BEFORE_CRC, Layout, Style};
use super::text::crc_text;
use crate::array::{RunningChecksum, Source, with_bytes};
use crate::base64::{encode, encoded_len};
use crate::error::{Error, Result};
use crate::parallel::{WORTH_THREADS, in_order, in_turns, lock};
use crate::progress::Meter;

/// Chunks end at multiples of this in the document, or a few bytes later. The kernel takes aligned
/// writes into large pages of its cache, and a chunk still fits a core's own cache.
const CHUNK: usize = 512 << 10;
/// Checksummed and then encoded while it is in the nearest cache.
const BLOCK: usize = 24 << 10;
/// How much of the smaller lent arrays is copied aside, so that they can share the threads.
const STAGING: usize = 4 << 20;

pub(super) struct Stream<'a> {
    layout: &'a Layout<'a>,
    sink: &'a mut dyn Sink,
    meter: Option<&'a Meter>,
    /// How much of the document, and of the layout's text and holes, has been written.
    written: u64,
    text_done: usize,
    holes_done: usize,
    /// Copies of the lent arrays that have not been written yet, end to end.
    staged: Vec<u8>,
    /// The holes before this one need no further loan.
    holes_ready: usize,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
}

enum Part<'a> {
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

struct Chunk<'a> {
    buffer: Vec<u8>,
    len: usize,
    pieces: Vec<Encoded<'a>>,
}

impl Chunk<'_> {
    /// Checks each array that ends here against its source, and with `fill_in` writes its checksum.
    fn settle_checksums(&mut self, checksum: &mut RunningChecksum, fill_in: bool) -> Result<()> {
        for piece in self.pieces.drain(..) {
            if let Some(crc) = checksum.add(piece.crc, piece.source, piece.end_in_source)?.filter(|_| fill_in)
            {
                self.buffer[piece.end_in_chunk + BEFORE_CRC.len()..][..8].copy_from_slice(&crc_text(crc));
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

impl<'a> Stream<'a> {
    pub fn new(layout: &'a Layout<'a>, sink: &'a mut dyn Sink, meter: Option<&'a Meter>) -> Self {
        let (staged, spare_buffers) = Default::default();
        Self {
            layout,
            sink,
            meter,
            written: 0,
            text_done: 0,
            holes_done: 0,
            staged,
            holes_ready: 0,
            spare_buffers,
        }
    }

    /// Takes the next array that the layout awaits, which is only valid during this call.
    pub fn lend(&mut self, source: &dyn Source) -> Result<()> {
        let holes = &self.layout.holes[self.holes_ready..];
        let awaited = holes.iter().position(|hole| hole.array.awaited_turn().is_some());
        self.holes_ready +=
            1 + awaited.ok_or_else(|| Error::invalid("an array has no place in the document"))?;
        if source.len() >= WORTH_THREADS || self.staged.len() + source.len() > STAGING {
            return self.flush(Some(source));
        }
        self.staged.reserve_exact(STAGING - self.staged.len());
        with_bytes(source, 0..source.len(), |bytes| self.staged.extend_from_slice(bytes))
    }

    pub fn finish(mut self) -> Result<()> {
        self.holes_ready = self.layout.holes.len();
        self.flush(None)
    }

    /// Writes the holes that are ready. The last is `lent`; without one, the document ends here.
    fn flush(&mut self, lent: Option<&dyn Source>) -> Result<()> {
        let (text, holes) = (&self.layout.text, &self.layout.holes[self.holes_done..self.holes_ready]);
        let crc_len = if self.layout.style == Style::Jaxns { 0 } else { BEFORE_CRC.len() + 8 };
        let text_end = holes.last().filter(|_| lent.is_some()).map_or(text.len(), |hole| hole.at + crc_len);

        let mut unclaimed = &self.staged[..];
        let awaited = holes[..holes.len() - usize::from(lent.is_some())]
            .iter()
            .filter(|hole| hole.array.awaited_turn().is_some());
        let copies: Vec<&[u8]> =
            awaited.filter_map(|hole| unclaimed.split_off(..hole.array.byte_len())).collect();
        let mut loans = copies.iter().map(|copy| copy as &dyn Source).chain(lent);

        let mut text_start = self.text_done;
        let parts = holes.iter().flat_map(|hole| {
            let source = hole.array.awaited_turn().and_then(|_| loans.next()).unwrap_or(hole.array.source());
            let before = std::mem::replace(&mut text_start, hole.at)..hole.at;
            [Part::Text(&text[before]), Part::Data(source, 0..source.len())]
        });
        let last_text = Part::Text(&text[holes.last().map_or(self.text_done, |hole| hole.at)..text_end]);
        let jobs = chunked(parts.chain([last_text]), self.written, crc_len);

        let bytes = holes.iter().fold(0usize, |bytes, hole| bytes.saturating_add(hole.array.byte_len()));
        let mut checksum = RunningChecksum::default();
        let work = |parts| {
            let spare = lock(&self.spare_buffers).pop();
            encode_chunk(parts, spare)
        };
        let mut finish = |sink: &mut dyn Sink, chunk: Result<Chunk<'_>>| {
            let mut chunk = chunk?;
            chunk.settle_checksums(&mut checksum, crc_len > 0)?;
            sink.write(&chunk.buffer[..chunk.len])?;
            self.written += chunk.len as u64;
            self.meter.inspect(|meter| meter.advance(chunk.len as u64));
            lock(&self.spare_buffers).push(chunk.buffer);
            Ok::<_, Error>(())
        };
        match self.sink.for_any_thread() {
            Some(sink) => in_turns(bytes, jobs, work, |chunk| finish(sink, chunk)),
            None => in_order(bytes, jobs, work, |chunk| finish(self.sink, chunk)),
        }?;
        (self.text_done, self.holes_done) = (text_end, self.holes_ready);
        self.staged.clear();
        Ok(())
    }
}

/// Cuts `parts`, which start at `position` in the document, into chunks. The `crc_len` bytes of text
/// that follow an array stay in one chunk with its end, so that its checksum can be put there.
fn chunked<'a>(
    mut parts: impl Iterator<Item = Part<'a>> + Send,
    mut position: u64,
    crc_len: usize,
) -> impl Iterator<Item = Vec<Part<'a>>> + Send {
    let mut left_over = None;
    std::iter::from_fn(move || {
        let end = (position + 1).next_multiple_of(CHUNK as u64);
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

fn encode_chunk(parts: Vec<Part<'_>>, spare: Option<Vec<u8>>) -> Result<Chunk<'_>> {
    let len = parts.iter().map(Part::text_len).sum();
    // With some slack, since a later chunk may be a few bytes longer.
    let buffer = spare.filter(|spare| spare.len() >= len).unwrap_or_else(|| vec![0; len + 64]);
    let mut chunk = Chunk { buffer, len: 0, pieces: Vec::new() };
    for part in parts {
        let out = &mut chunk.buffer[chunk.len..][..part.text_len()];
        chunk.len += out.len();
        match part {
            Part::Text(text) => out.copy_from_slice(text),
            Part::Data(source, range) => {
                let mut crc = Hasher::new();
                with_bytes(source, range.clone(), |bytes| {
                    for (block, out) in bytes.chunks(BLOCK).zip(out.chunks_mut(encoded_len(BLOCK))) {
                        crc.update(block);
                        encode(block, out);
                    }
                })?;
                chunk.pieces.push(Encoded { source, crc, end_in_source: range.end, end_in_chunk: chunk.len });
            }
        }
    }
    Ok(chunk)
}
