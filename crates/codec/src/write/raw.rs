//! Sending arrays to a binary file: their bytes as they are, with the format's own around them.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Mutex;

use crc32fast::Hasher;
use treepack_core::io::Sink;
use treepack_core::parallel::{in_order, in_turns, lock};
use treepack_core::progress::Meter;
use treepack_core::source::{Chunk, RunningChecksum, jobs};
use treepack_core::{Error, Result};

use super::batch::Ready;
use super::stream::{Output, shareable_bytes};

/// A job's bytes stay in a core's own cache until they are written.
const JOB: usize = 512 << 10;

/// What a format puts around each array, and how it stores the bytes.
pub trait Framing: Send {
    /// Whether [`end`](Self::end) needs the real checksum.
    fn needs_checksums(&self) -> bool {
        false
    }

    /// As for a [`Sink`].
    fn uses_threads(&self) -> bool {
        false
    }

    /// Comes before the data of the array with this number.
    fn begin(&mut self, _index: usize, _sink: &mut dyn Sink) -> Result<()> {
        Ok(())
    }

    /// Takes the next bytes of the array.
    fn data(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        sink.write(bytes)
    }

    /// Comes after its data, whose CRC-32 this is.
    fn end(&mut self, _index: usize, _crc: u32, _sink: &mut dyn Sink) -> Result<()> {
        Ok(())
    }
}

/// Nothing between the arrays.
impl Framing for () {}

pub(super) struct Raw<'a> {
    framing: &'a mut dyn Framing,
    sink: &'a mut dyn Sink,
    meter: Option<&'a Meter>,
    checksum: RunningChecksum,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
}

impl<'a> Raw<'a> {
    pub fn new(framing: &'a mut dyn Framing, sink: &'a mut dyn Sink, meter: Option<&'a Meter>) -> Self {
        let (checksum, spare_buffers) = Default::default();
        Self { framing, sink, meter, checksum, spare_buffers }
    }
}

/// A job's bytes, ready to be written.
struct Fetched<'a> {
    spans: Vec<Span<'a>>,
    /// Those that were not in memory, end to end.
    buffer: Vec<u8>,
}

struct Span<'a> {
    part: &'a Ready<'a>,
    /// Within the array.
    range: Range<usize>,
    in_memory: Option<&'a [u8]>,
    crc: Hasher,
}

impl Output for Raw<'_> {
    fn write_ranges(&mut self, parts: &[Ready<'_>], _: bool) -> Result<()> {
        let is_left_to_others = self.sink.uses_threads() || self.framing.uses_threads();
        let bytes = if is_left_to_others { 0 } else { shareable_bytes(parts) };
        let jobs = jobs(parts.iter().map(|part| (part.range.len(), Some(0))), JOB);
        let needs_checksums = self.framing.needs_checksums();
        let work = |job| {
            let spare = lock(&self.spare_buffers).pop();
            fetch(parts, job, spare.unwrap_or_default(), needs_checksums)
        };
        let mut finish = |sink: &mut dyn Sink, fetched: Result<Fetched<'_>>| {
            let Fetched { spans, buffer } = fetched?;
            let mut buffered = &buffer[..];
            for Span { part, range, in_memory, crc } in spans {
                let whole_crc = self.checksum.add(crc, part.source(), range.end)?;
                if range.start == 0 {
                    self.framing.begin(part.at, sink)?;
                }
                let bytes = in_memory.or_else(|| buffered.split_off(..range.len())).unwrap_or_default();
                self.framing.data(bytes, sink)?;
                whole_crc.map_or(Ok(()), |crc| self.framing.end(part.at, crc, sink))?;
                self.meter.inspect(|meter| meter.advance(range.len() as u64));
            }
            lock(&self.spare_buffers).push(buffer);
            Ok::<_, Error>(())
        };
        match self.sink.for_any_thread() {
            Some(sink) => in_turns(bytes, jobs, work, |fetched| finish(sink, fetched)),
            None => in_order(bytes, jobs, work, |fetched| finish(self.sink, fetched)),
        }
    }
}

fn fetch<'a>(
    parts: &'a [Ready<'a>],
    job: Vec<Chunk>,
    mut buffer: Vec<u8>,
    needs_checksums: bool,
) -> Result<Fetched<'a>> {
    let (mut spans, mut used) = (Vec::with_capacity(job.len()), 0);
    for Chunk { array, range } in job {
        let (part, source) = (&parts[array], parts[array].source());
        let range = part.range.start + range.start..part.range.start + range.end;
        let (in_memory, mut crc) = (source.in_memory(range.clone()), Hasher::new());
        let bytes = match in_memory {
            Some(bytes) => bytes,
            None => {
                used += range.len();
                buffer.resize(buffer.len().max(used), 0);
                let out = &mut buffer[used - range.len()..used];
                source.read_at(range.start, out)?;
                out
            }
        };
        if needs_checksums || source.needs_crc() {
            crc.update(bytes);
        } else {
            // Only one thread can write at a time, and it is quicker with bytes that are in its cache.
            black_box(bytes.iter().step_by(64).fold(0, |any, byte| any | byte));
        }
        spans.push(Span { part, range, in_memory, crc });
    }
    Ok(Fetched { spans, buffer })
}
