//! A chunk's bytes as a source. A compressed one is streamed, so no more of it is in memory than is asked for.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use treepack_core::io::ReadPlan;
use treepack_core::parallel::{check_interrupt, lock, thread_count};
use treepack_core::source::{Access, Integrity, Source};
use treepack_core::{Error, Result};
use treepack_store::Region;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::files::damaged;
use crate::store::Blob;

/// The most that one of zstd's blocks holds.
const BLOCK: usize = 128 << 10;
/// The smallest block that holds as much takes four bytes.
const MAX_RATIO: usize = BLOCK / 4;
const MIN_READ: usize = 32 << 10;
const MIN_STREAMS: usize = 8;

/// The idle streams of one checkpoint, oldest first. Each has a window of some MiB, so only a few are kept.
#[derive(Default)]
pub struct Streams {
    idle: Mutex<Vec<Stream>>,
    chunks: AtomicU64,
    /// The most chunks that one reader takes turns at.
    side_by_side: AtomicUsize,
}

struct Stream {
    /// The chunk that it is in the middle of.
    chunk: Option<u64>,
    decoder: Decoder<'static>,
    /// How many bytes it has given, and how many compressed ones it has fetched.
    position: usize,
    fetched: usize,
    buffer: Vec<u8>,
    unused: Range<usize>,
    /// How many compressed bytes zstd wants next. Zero at the end of a frame.
    wanted: usize,
}

pub struct Chunk {
    stored: Blob,
    len: usize,
    /// With the chunk's number among them, if it is compressed.
    streams: Option<(Arc<Streams>, u64)>,
}

impl Chunk {
    /// Fails if `stored` cannot hold `len` bytes.
    pub fn new(stored: Blob, len: usize, streams: Option<&Arc<Streams>>) -> Result<Self> {
        let size = stored.region.len;
        if if streams.is_some() { len > size.saturating_mul(MAX_RATIO) } else { len != size } {
            return stored.blame(Err(damaged(format_args!("a chunk of {len} bytes is stored in {size}"))));
        }
        let streams = streams.map(|streams| (streams.clone(), streams.chunks.fetch_add(1, Relaxed)));
        Ok(Self { stored, len, streams })
    }

    fn decompress(&self, streams: &Streams, id: u64, offset: usize, out: &mut [u8]) -> Result<()> {
        let (mut stream, region) = (streams.take(id, offset)?, &self.stored.region);
        let mut skipped = vec![0; (offset - stream.position).min(BLOCK)];
        while stream.position < offset {
            check_interrupt()?;
            stream.fill(region, &mut skipped[..BLOCK.min(offset - stream.position)])?;
        }
        stream.fill(region, out)?;
        if stream.position == self.len {
            if stream.read(region, &mut [0])? > 0 {
                return Err(damaged(format_args!("a chunk has more than its {} bytes", self.len)));
            }
            stream.chunk = None;
        }
        streams.put_back(stream);
        Ok(())
    }
}

impl Source for Chunk {
    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.stored.blame(match &self.streams {
            Some((streams, id)) if !out.is_empty() => self.decompress(streams, *id, offset, out),
            Some(_) => Ok(()),
            None => self.stored.region.read_at(offset, out),
        })
    }

    /// Orbax leaves out zstd's checksum, so only a chunk that is inside a node of the database has one.
    fn integrity(&self) -> Integrity<'_> {
        if self.stored.is_checked { Integrity::EachRead } else { Integrity::Unchecked }
    }

    fn access(&self) -> Access<'_> {
        if self.streams.is_some() { Access::Sequential(4 * BLOCK) } else { Access::Random }
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        let region = &self.stored.region;
        region.plan(if self.streams.is_some() { 0..region.len } else { range }, plan);
    }
}

impl Streams {
    pub fn allow_side_by_side(&self, chunks: usize) {
        self.side_by_side.fetch_max(chunks, Relaxed);
    }

    /// The stream that is nearest before `offset` in this chunk, or else one at its start.
    fn take(&self, id: u64, offset: usize) -> Result<Stream> {
        let mut idle = lock(&self.idle);
        let usable = idle.iter().enumerate().filter(|(_, stream)| match stream.chunk {
            Some(chunk) => chunk == id && stream.position <= offset,
            None => true,
        });
        let best = usable.max_by_key(|(_, stream)| (stream.chunk, stream.position)).map(|(index, _)| index);
        let found = best.map(|index| idle.remove(index));
        drop(idle);
        let (decoder, buffer) = match found {
            Some(stream) if stream.chunk.is_some() => return Ok(stream),
            // It has ended a frame, so it is ready for another.
            Some(spare) => (spare.decoder, spare.buffer),
            None => (Decoder::new().map_err(|cause| Error::io("cannot start zstd", cause))?, Vec::new()),
        };
        Ok(Stream { chunk: Some(id), decoder, position: 0, fetched: 0, buffer, unused: 0..0, wanted: BLOCK })
    }

    fn put_back(&self, stream: Stream) {
        let mut idle = lock(&self.idle);
        idle.push(stream);
        let in_use = || 2 * thread_count() * self.side_by_side.load(Relaxed).max(1);
        if idle.len() > MIN_STREAMS && idle.len() > MIN_STREAMS + in_use() {
            idle.remove(0);
        }
    }
}

impl Stream {
    fn fill(&mut self, region: &Region, out: &mut [u8]) -> Result<()> {
        if self.read(region, out)? == out.len() {
            return Ok(());
        }
        Err(damaged(format_args!("a chunk ends early, after {} bytes", self.position)))
    }

    /// Fills `out` unless the data ends first, and says how much it gave.
    fn read(&mut self, region: &Region, out: &mut [u8]) -> Result<usize> {
        let mut out = OutBuffer::around(out);
        while out.pos() < out.capacity() {
            if self.unused.is_empty() {
                if self.fetched == region.len && self.wanted == 0 {
                    break;
                }
                // zstd need not copy a block that it gets whole.
                self.unused = 0..self.wanted.clamp(MIN_READ, 2 * BLOCK).min(region.len - self.fetched);
                self.buffer.resize(self.buffer.len().max(self.unused.end), 0);
                region.read_at(self.fetched, &mut self.buffer[self.unused.clone()])?;
                self.fetched += self.unused.end;
            }
            let (mut input, before) = (InBuffer::around(&self.buffer[self.unused.clone()]), out.pos());
            let wanted = self.decoder.run(&mut input, &mut out);
            self.wanted =
                wanted.map_err(|cause| damaged(format_args!("a chunk cannot be decompressed: {cause}")))?;
            self.unused.start += input.pos();
            if input.pos() == 0 && out.pos() == before {
                return Err(damaged("a chunk is cut off"));
            }
        }
        self.position += out.pos();
        Ok(out.pos())
    }
}

/// A chunk that was left out because it is all zeros.
pub struct Zeros(pub usize);

impl Source for Zeros {
    fn len(&self) -> usize {
        self.0
    }

    fn read_at(&self, _: usize, out: &mut [u8]) -> Result<()> {
        out.fill(0);
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }
}
