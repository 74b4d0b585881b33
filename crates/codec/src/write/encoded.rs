//! Sending a template to a sink: threads checksum and encode chunks, which are written in order.

use std::sync::Mutex;

use treepack_core::io::Sink;
use treepack_core::parallel::{in_order, in_turns, lock};
use treepack_core::progress::Meter;
use treepack_core::source::RunningChecksum;
use treepack_core::{Error, Result};

use super::batch::Ready;
use super::chunk::{Part, TextChunk, chunked, encode_chunk};
use super::stream::{Output, shareable_bytes};
use super::template::{Style, Template};
use crate::syntax::BEFORE_CRC;

/// Writes ranges as base64, with the text between them.
pub(super) struct Encoded<'a> {
    template: &'a Template<'a>,
    sink: &'a mut dyn Sink,
    meter: Option<&'a Meter>,
    /// How much of the document, and of the template's text, has been written.
    written: u64,
    text_done: usize,
    checksum: RunningChecksum,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
}

impl<'a> Encoded<'a> {
    pub fn new(template: &'a Template<'a>, sink: &'a mut dyn Sink, meter: Option<&'a Meter>) -> Self {
        let (checksum, spare_buffers) = Default::default();
        Self { template, sink, meter, written: 0, text_done: 0, checksum, spare_buffers }
    }
}

impl Output for Encoded<'_> {
    fn write_ranges(&mut self, ranges: &[Ready<'_>], is_last: bool) -> Result<()> {
        let text = &self.template.text;
        let crc_len = if self.template.style == Style::Jaxns { 0 } else { BEFORE_CRC.len() + 8 };
        let (after_data, has_crc) =
            ranges.last().map_or((self.text_done, false), |last| (last.at, last.ends_its_array()));
        let text_end = if is_last { text.len() } else { after_data + usize::from(has_crc) * crc_len };

        let mut text_start = std::mem::replace(&mut self.text_done, text_end);
        let parts = ranges.iter().flat_map(|ready| {
            let before = std::mem::replace(&mut text_start, ready.at)..ready.at;
            [Part::Text(&text[before]), Part::Data(ready.source(), ready.range.clone())]
        });
        let parts = parts.chain([Part::Text(&text[after_data..text_end])]);
        // Large chunks would take too much memory in a queue, or beside a copy of their data.
        let may_be_large = self.sink.for_any_thread().is_some()
            && ranges.iter().all(|ready| ready.source().in_memory(ready.range.clone()).is_some());
        let jobs = chunked(parts, self.written, crc_len, may_be_large);

        let bytes = if self.sink.uses_threads() { 0 } else { shareable_bytes(ranges) };
        let work = |parts| {
            let spare = lock(&self.spare_buffers).pop();
            encode_chunk(parts, spare)
        };
        let mut finish = |sink: &mut dyn Sink, chunk: Result<TextChunk<'_>>| {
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
