//! A box of an array that is made of tiles, as a source of C-order bytes.
//!
//! A tile is always read whole, so that its checksum is checked before a read gives out any of it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crc32fast::Hasher;

use crate::error::Result;
use crate::io::ReadPlan;
use crate::layout::Layout;
use crate::memory::{Buffer, prefault};
use crate::parallel::{in_order, lock};
use crate::source::{Access, Integrity, Source, fill};

/// How much of the tiles that cannot go straight to their place is read at once, unless one is larger.
const BATCH: usize = 32 << 20;
/// How much of a tile each thread holds, when all the threads have tiles of their own.
const CHUNK: usize = 384 << 10;
/// With fewer, a band for each thread would leave some idle.
const MIN_BANDS: usize = 8;

/// A range on each axis of the whole array.
type Window = Vec<Range<usize>>;

/// The box `window` of an array, out of tiles that cover the box once. Each comes with its own box, which overlaps it.
pub fn tiled(mut tiles: Vec<(Window, Arc<dyn Source>)>, window: Window, item_size: usize) -> Arc<dyn Source> {
    tiles.sort_by_cached_key(|(own, _)| Vec::from_iter(overlap(own, &window).map(|range| range.start)));
    let (boxes, sources) = tiles.into_iter().unzip();
    let mut tiled = Tiled { boxes, sources, window, item_size, spans: Vec::new(), held: Mutex::default() };
    let mut furthest = 0;
    for index in 0..tiled.boxes.len() {
        let (_, in_box) = tiled.layouts(index);
        let span = in_box.span(0..in_box.byte_len());
        furthest = span.end.max(furthest);
        tiled.spans.push((span, furthest));
    }
    Arc::new(tiled)
}

fn overlap(one: &[Range<usize>], other: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    one.iter().zip(other).map(|(one, other)| one.start.max(other.start)..one.end.min(other.end))
}

struct Tiled {
    boxes: Vec<Window>,
    sources: Vec<Arc<dyn Source>>,
    window: Window,
    item_size: usize,
    /// For each tile: from its first byte in the box to its last, and the furthest that it or an earlier one goes.
    spans: Vec<(Range<usize>, usize)>,
    /// What the box has of each tile that the last read left unfinished, by the tile's number.
    held: Mutex<HashMap<usize, Vec<u8>>>,
}

impl Tiled {
    /// Where the elements that a tile and the box share are in the tile, and where in the box.
    fn layouts(&self, index: usize) -> (Layout, Layout) {
        let within = |outer: &[Range<usize>]| {
            let shared = overlap(&self.boxes[index], &self.window).zip(outer);
            let relative = shared.map(|(range, outer)| range.start - outer.start..range.end - outer.start);
            Layout::contiguous(&Vec::from_iter(outer.iter().map(Range::len)), self.item_size)
                .narrowed(&Vec::from_iter(relative))
        };
        (within(&self.boxes[index]), within(&self.window))
    }

    fn touching(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let first = self.spans.partition_point(|&(_, furthest)| furthest <= range.start);
        let after = self.spans.partition_point(|(span, _)| span.start < range.end);
        (first..after).filter(move |&index| !range.is_empty() && self.spans[index].0.end > range.start)
    }

    /// Whether the tile is, as it is, a part of the range.
    fn is_direct(&self, index: usize, range: &Range<usize>) -> bool {
        let (span, len) = (&self.spans[index].0, self.sources[index].len());
        range.start <= span.start
            && span.end <= range.end
            && span.len() == len
            && self.layouts(index).0.byte_len() == len
    }

    /// The groups of tiles that lie side by side, and so fill a range of the box together.
    fn bands(&self) -> Vec<Range<usize>> {
        let is_border =
            |&next: &usize| self.spans.get(next).is_none_or(|(span, _)| span.start >= self.spans[next - 1].1);
        let ends = (1..=self.spans.len()).filter(is_border);
        ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end)).collect()
    }

    /// All of the box. Each tile goes to its place while it is in the cache.
    fn read_bands(&self, bands: Vec<Range<usize>>, mut out: &mut [u8]) -> Result<()> {
        let jobs = bands.into_iter().map(move |band| {
            let (start, end) = (self.spans[band.start].0.start, self.spans[band.end - 1].1);
            (band, start, out.split_off_mut(..end - start).unwrap_or_default())
        });
        let read_band = |(mut band, start, out): (Range<usize>, usize, &mut [u8])| {
            prefault(out);
            band.try_for_each(|index| self.stream_tile(index, start, out))
        };
        in_order(self.len(), jobs, read_band, |read| read)
    }

    /// Reads and checks a tile, a chunk at a time. `out` is the box from `offset` on, and has all the tile's places.
    fn stream_tile(&self, index: usize, offset: usize, out: &mut [u8]) -> Result<()> {
        let (tile, (from, to), mut crc) = (&self.sources[index], self.layouts(index), Hasher::new());
        for start in (0..tile.len()).step_by(CHUNK) {
            let chunk = start..tile.len().min(start + CHUNK);
            tile.with_bytes(chunk.clone(), |bytes| {
                crc.update(bytes);
                from.copy(from.offsets_in(chunk), (bytes, start), &to, (out, offset));
            })?;
        }
        tile.check(crc.finalize())
    }

    /// Reads the next of `wanted` in one go, and returns those that did not go straight to `out`.
    fn read_batch(
        &self,
        wanted: &mut &[usize],
        range: &Range<usize>,
        mut out: &mut [u8],
    ) -> Result<Vec<(usize, Buffer)>> {
        let (mut places, mut buffers, mut buffered, mut position) = (Vec::new(), Vec::new(), 0, range.start);
        while let Some((&index, rest)) = wanted.split_first() {
            let (source, span) = (&*self.sources[index], &self.spans[index].0);
            if self.is_direct(index, range) {
                let place =
                    out.split_off_mut(..span.end - position).map(|place| &mut place[span.start - position..]);
                position = span.end;
                places.push((source, place));
            } else if buffered > 0 && buffered + source.len() > BATCH {
                break;
            } else {
                buffered += source.len();
                buffers.push((index, Buffer::zeroed(source.len(), 1)?));
                places.push((source, None));
            }
            *wanted = rest;
        }
        let mut spare = buffers.iter_mut().map(|(_, buffer)| buffer.bytes_mut());
        let (sources, places): (Vec<_>, _) = places
            .into_iter()
            .map(|(source, place)| (source, place.or_else(|| spare.next()).unwrap_or_default()))
            .unzip();
        fill(&sources, places).map(|()| buffers)
    }
}

impl Source for Tiled {
    fn len(&self) -> usize {
        self.window.iter().map(Range::len).product::<usize>() * self.item_size
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if out.len() == self.len()
            && let bands = self.bands()
            && (MIN_BANDS..self.spans.len()).contains(&bands.len())
        {
            return self.read_bands(bands, out);
        }
        // No lock is held during the work, since the threads that it waits for may come here too.
        let (mut held, range) = (std::mem::take(&mut *lock(&self.held)), offset..offset + out.len());
        let (kept, unread): (Vec<_>, Vec<_>) =
            self.touching(range.clone()).partition(|index| held.contains_key(index));
        let is_unfinished = |index: usize| self.spans[index].0.end > range.end;
        held.retain(|index, _| kept.binary_search(index).is_ok());
        let sources = held.iter().map(|(&index, packed)| {
            let (_, to) = self.layouts(index);
            (&packed[..], to.packed(), to)
        });
        scatter(&Vec::from_iter(sources), offset, out)?;
        held.retain(|&index, _| is_unfinished(index));
        let mut unread = &unread[..];
        while !unread.is_empty() {
            let tiles = self.read_batch(&mut unread, &range, out)?;
            let sources = tiles.iter().map(|(index, tile)| {
                let (from, to) = self.layouts(*index);
                (tile.bytes(), from, to)
            });
            scatter(&Vec::from_iter(sources), offset, out)?;
            let unfinished = tiles.into_iter().filter(|(index, _)| is_unfinished(*index));
            held.extend(unfinished.map(|(index, tile)| (index, packed(tile, &self.layouts(index).0))));
        }
        *lock(&self.held) = held;
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Tiles(&self.sources)
    }

    fn access(&self) -> Access<'_> {
        Access::Whole
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        let held = lock(&self.held);
        for index in self.touching(range).filter(|index| !held.contains_key(index)) {
            self.sources[index].plan(0..self.sources[index].len(), plan);
        }
    }

    fn slice(&self, shape: &[usize], window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        let shifted = window
            .iter()
            .zip(&self.window)
            .map(|(own, outer)| outer.start + own.start..outer.start + own.end);
        let window: Window = shifted.collect();
        let tiles = self
            .boxes
            .iter()
            .zip(&self.sources)
            .filter(|(own, _)| overlap(own, &window).all(|range| !range.is_empty()));
        let tiles = tiles.map(|(own, source)| (own.clone(), source.clone())).collect();
        self.window
            .iter()
            .map(Range::len)
            .eq(shape.iter().copied())
            .then(|| tiled(tiles, window, self.item_size))
    }
}

/// Copies each tile's bytes from its first layout to its second, in `out`, which is the box from `offset` on.
///
/// Tiles that lie side by side interleave there, so the threads share out the box, and not the tiles.
fn scatter(tiles: &[(&[u8], Layout, Layout)], offset: usize, out: &mut [u8]) -> Result<()> {
    let spans = Vec::from_iter(tiles.iter().map(|(_, _, to)| to.span(0..to.byte_len())));
    let (Some(start), Some(end)) =
        (spans.iter().map(|span| span.start).min(), spans.iter().map(|span| span.end).max())
    else {
        return Ok(());
    };
    let (start, end) = (start.max(offset), end.min(offset + out.len()));
    let work = |(start, out): (usize, &mut [u8])| {
        let range = start..start + out.len();
        let touching =
            tiles.iter().zip(&spans).filter(|(_, span)| span.start < range.end && range.start < span.end);
        for ((bytes, from, to), _) in touching {
            from.copy(to.offsets_in(range.clone()), (bytes, 0), to, (out, start));
        }
    };
    let jobs = (start..).step_by(CHUNK).zip(out[start - offset..end - offset].chunks_mut(CHUNK));
    in_order(end - start, jobs, work, Ok)
}

/// Only the elements of `tile` that `layout` has.
fn packed(tile: Buffer, layout: &Layout) -> Vec<u8> {
    if layout.byte_len() == tile.bytes().len() {
        return tile.into_vec();
    }
    let mut bytes = vec![0; layout.byte_len()];
    layout.read(tile.bytes(), 0, 0, &mut bytes);
    bytes
}
