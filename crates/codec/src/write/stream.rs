//! Sending a layout to a sink: threads checksum and encode chunks, which are written in order.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::Sink;
use super::batch::{Batch, Keeper, Ready};
use super::chunk::{Chunk, Part, chunked, encode_chunk};
use super::layout::{BEFORE_CRC, Layout, Style};
use crate::array::{RunningChecksum, Source, with_bytes};
use crate::error::{Error, Result};
use crate::parallel::{WORTH_THREADS, in_order, in_turns, lock};
use crate::progress::Meter;
use crate::remote::{RING, Remote};

/// Gathers the holes' data into batches.
pub(super) struct Stream<'a> {
    output: Output<'a>,
    /// The first hole that is in no batch yet.
    next_hole: usize,
    open: Batch,
    /// Earlier batches, whose slots a device may still be filling.
    closed: VecDeque<Batch>,
}

/// Writes batches, with the text between their pieces.
struct Output<'a> {
    layout: &'a Layout<'a>,
    sink: &'a mut dyn Sink,
    meter: Option<&'a Meter>,
    /// How much of the document, and of the layout's text, has been written.
    written: u64,
    text_done: usize,
    checksum: RunningChecksum,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
}

impl<'a> Stream<'a> {
    pub fn new(layout: &'a Layout<'a>, sink: &'a mut dyn Sink, meter: Option<&'a Meter>) -> Self {
        let (checksum, spare_buffers) = Default::default();
        let output = Output { layout, sink, meter, written: 0, text_done: 0, checksum, spare_buffers };
        Self { output, next_hole: 0, open: Batch::default(), closed: VecDeque::new() }
    }

    /// Takes the next array that the layout awaits, which is only valid during this call.
    pub fn lend(&mut self, source: &dyn Source) -> Result<()> {
        let hole =
            self.next_awaited()?.ok_or_else(|| Error::invalid("an array has no place in the document"))?;
        if let Some(remote) = source.remote() {
            return self.fetch(hole, remote);
        }
        if source.len() < WORTH_THREADS && self.open.can_stage(source.len()) {
            return with_bytes(source, 0..source.len(), |bytes| self.open.stage(hole, bytes));
        }
        self.open.push_whole(hole, source.len(), Keeper::Lender);
        self.flush(Some(source))
    }

    pub fn finish(mut self) -> Result<()> {
        if self.next_awaited()?.is_some() {
            return Err(Error::invalid("an array of the document was never lent"));
        }
        self.flush(None)
    }

    /// Takes in the arrays that the tree holds itself, up to the next one that it does not.
    fn next_awaited(&mut self) -> Result<Option<usize>> {
        while let Some(array) = self.output.layout.holes.get(self.next_hole).map(|hole| hole.array) {
            // With no slot in the open batch, there are no closed ones before it.
            if self.open.is_full() {
                self.output.write(&mut self.open, None, false)?;
            }
            let hole = self.next_hole;
            self.next_hole += 1;
            match array.source().remote() {
                _ if array.awaited_turn().is_some() => return Ok(Some(hole)),
                Some(remote) if array.byte_len() > 0 => self.fetch(hole, remote)?,
                _ => self.open.push_whole(hole, array.byte_len(), Keeper::Tree),
            }
        }
        Ok(None)
    }

    /// Starts the copies of all of `remote`. It writes only to make room for them.
    fn fetch(&mut self, hole: usize, remote: &dyn Remote) -> Result<()> {
        let mut offset = self.open.fetch(hole, remote, 0)?;
        while offset < remote.byte_len() {
            self.open.slot.as_mut().map_or(Ok(()), |slot| slot.close())?;
            self.closed.push_back(std::mem::take(&mut self.open));
            if self.closed.len() == RING
                && let Some(mut oldest) = self.closed.pop_front()
            {
                self.output.write(&mut oldest, None, false)?;
                self.open = oldest;
            }
            offset += self.open.fetch(hole, remote, offset)?;
        }
        Ok(())
    }

    /// Writes every batch. The last piece is `lent`; without one, the document ends here.
    fn flush(&mut self, lent: Option<&dyn Source>) -> Result<()> {
        while let Some(mut batch) = self.closed.pop_front() {
            self.output.write(&mut batch, None, false)?;
        }
        self.output.write(&mut self.open, lent, lent.is_none())
    }
}

impl Output<'_> {
    fn write(&mut self, batch: &mut Batch, lent: Option<&dyn Source>, is_last: bool) -> Result<()> {
        self.write_pieces(&batch.ready(&self.layout.holes, lent)?, is_last)?;
        batch.reopen()
    }

    fn write_pieces(&mut self, pieces: &[Ready<'_>], is_last: bool) -> Result<()> {
        let text = &self.layout.text;
        let crc_len = if self.layout.style == Style::Jaxns { 0 } else { BEFORE_CRC.len() + 8 };
        let (after_data, has_crc) =
            pieces.last().map_or((self.text_done, false), |last| (last.at, last.ends_its_array()));
        let text_end = if is_last { text.len() } else { after_data + usize::from(has_crc) * crc_len };

        let mut text_start = std::mem::replace(&mut self.text_done, text_end);
        let parts = pieces.iter().flat_map(|piece| {
            let before = std::mem::replace(&mut text_start, piece.at)..piece.at;
            [Part::Text(&text[before]), Part::Data(piece.source(), piece.range.clone())]
        });
        let jobs = chunked(parts.chain([Part::Text(&text[after_data..text_end])]), self.written, crc_len);

        let bytes = pieces.iter().fold(0usize, |bytes, piece| bytes.saturating_add(piece.range.len()));
        let work = |parts| {
            let spare = lock(&self.spare_buffers).pop();
            encode_chunk(parts, spare)
        };
        let mut finish = |sink: &mut dyn Sink, chunk: Result<Chunk<'_>>| {
            let mut chunk = chunk?;
            chunk.settle_checksums(&mut self.checksum, crc_len > 0)?;
            sink.write(&chunk.buffer[..chunk.len])?;
            self.written += chunk.len as u64;
            self.meter.inspect(|meter| meter.advance(chunk.len as u64));
            lock(&self.spare_buffers).push(chunk.buffer);
            Ok::<_, Error>(())
        };
        match self.sink.for_any_thread() {
            Some(sink) => in_turns(bytes, jobs, work, |chunk| finish(sink, chunk)),
            None => in_order(bytes, jobs, work, |chunk| finish(self.sink, chunk)),
        }
    }
}
