//! Sending arrays to a binary file: their bytes as they are, with the format's own around them.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Mutex;

use ::serde::Serialize;
use crc32fast::Hasher;

use super::batch::Ready;
use super::layout::Hole;
use super::stream::{Output, Stream, shareable_bytes};
use super::{Sink, WriteSettings, WriterSink};
use crate::array::{Array, Piece, RunningChecksum, jobs};
use crate::error::{Error, Result};
use crate::parallel::{in_order, in_turns, lock};
use crate::progress::Meter;
use crate::serde::{SecondPass, with_outline};
use crate::value::Value;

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

/// The way to the data of a tree's arrays, some of which only `Serialize` can lend.
#[allow(missing_debug_implementations)]
pub struct Feed<'a> {
    second_pass: SecondPass<'a>,
    settings: &'a WriteSettings,
}

/// Calls `write` once, with the tree of `value`.
pub fn with_feed<T: Serialize + ?Sized, R>(
    value: &T,
    settings: &WriteSettings,
    mut write: impl FnMut(&Value, Feed<'_>) -> Result<R>,
) -> Result<R> {
    with_outline(value, settings, |tree, second_pass| write(tree, Feed { second_pass, settings }))
}

impl Feed<'_> {
    /// Writes these arrays of the tree, and returns their size. Each step back in the tree's order costs one
    /// more run of `Serialize`.
    pub fn send(&self, arrays: &[&Array], framing: &mut dyn Framing, sink: &mut dyn Sink) -> Result<u64> {
        self.pass(arrays, framing, sink, self.settings.progress.clone().map(Meter::new))
    }

    /// Like [`send`](Self::send), but only the framing sees the arrays, and no progress is reported.
    pub fn scan(&self, arrays: &[&Array], framing: &mut dyn Framing) -> Result<()> {
        self.pass(arrays, framing, &mut WriterSink(std::io::sink()), None).map(drop)
    }

    fn pass(
        &self,
        arrays: &[&Array],
        framing: &mut dyn Framing,
        sink: &mut dyn Sink,
        meter: Option<Meter>,
    ) -> Result<u64> {
        let total = arrays.iter().fold(0u64, |total, array| total.saturating_add(array.byte_len() as u64));
        meter.iter().for_each(|meter| meter.start(0, total));
        let (checksum, spare_buffers) = Default::default();
        let mut output = Raw { framing, sink, meter: meter.as_ref(), checksum, spare_buffers };
        let holes: Vec<_> = arrays.iter().enumerate().map(|(at, array)| Hole { at, array }).collect();
        let mut stream = Stream::new(&holes, &mut output);

        let mut turns = arrays.iter().filter_map(|array| array.awaited_turn()).peekable();
        while let Some(&first) = turns.peek() {
            let mut offered = 0..;
            self.second_pass.run(
                &mut |source| match offered.next().and_then(|turn| turns.next_if_eq(&turn)) {
                    Some(_) => stream.lend(source),
                    None => Ok(()),
                },
            )?;
            if offered.start <= first {
                return Err(Error::invalid("an array of the document was never lent"));
            }
        }
        stream.finish().map(|()| total)
    }
}

struct Raw<'a> {
    framing: &'a mut dyn Framing,
    sink: &'a mut dyn Sink,
    meter: Option<&'a Meter>,
    checksum: RunningChecksum,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
}

/// A job's bytes, ready to be written.
struct Fetched<'a> {
    spans: Vec<Span<'a>>,
    /// Those that were not in memory, end to end.
    buffer: Vec<u8>,
}

struct Span<'a> {
    piece: &'a Ready<'a>,
    /// Within the array.
    range: Range<usize>,
    in_memory: Option<&'a [u8]>,
    crc: Hasher,
}

impl Output for Raw<'_> {
    fn write_pieces(&mut self, pieces: &[Ready<'_>], _: bool) -> Result<()> {
        let is_left_to_others = self.sink.uses_threads() || self.framing.uses_threads();
        let bytes = if is_left_to_others { 0 } else { shareable_bytes(pieces) };
        let jobs = jobs(pieces.iter().map(|piece| (piece.range.len(), Some(0))), JOB);
        let needs_checksums = self.framing.needs_checksums();
        let work = |job| {
            let spare = lock(&self.spare_buffers).pop();
            fetch(pieces, job, spare.unwrap_or_default(), needs_checksums)
        };
        let mut finish = |sink: &mut dyn Sink, fetched: Result<Fetched<'_>>| {
            let Fetched { spans, buffer } = fetched?;
            let mut buffered = &buffer[..];
            for Span { piece, range, in_memory, crc } in spans {
                let whole_crc = self.checksum.add(crc, piece.source(), range.end)?;
                if range.start == 0 {
                    self.framing.begin(piece.at, sink)?;
                }
                let bytes = in_memory.or_else(|| buffered.split_off(..range.len())).unwrap_or_default();
                self.framing.data(bytes, sink)?;
                whole_crc.map_or(Ok(()), |crc| self.framing.end(piece.at, crc, sink))?;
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
    pieces: &'a [Ready<'a>],
    job: Vec<Piece>,
    mut buffer: Vec<u8>,
    needs_checksums: bool,
) -> Result<Fetched<'a>> {
    let (mut spans, mut used) = (Vec::with_capacity(job.len()), 0);
    for Piece { array, range } in job {
        let (piece, source) = (&pieces[array], pieces[array].source());
        let range = piece.range.start + range.start..piece.range.start + range.end;
        let (in_memory, mut crc) = (source.range_in_memory(range.clone()), Hasher::new());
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
        if needs_checksums || source.has_checksum() {
            crc.update(bytes);
        } else {
            // Only one thread can write at a time, and it is quicker with bytes that are in its cache.
            black_box(bytes.iter().step_by(64).fold(0, |any, byte| any | byte));
        }
        spans.push(Span { piece, range, in_memory, crc });
    }
    Ok(Fetched { spans, buffer })
}
