//! A box of an array that is made of tiles, as a source of C-order bytes.
//!
//! A tile is always read whole, so that its checksum is checked before a read gives out any of it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use crc32fast::Hasher;

use super::source::with_bytes;
use super::{ReadPlan, Source, Tile, Tiles, c_strides, fill};
use crate::error::Result;
use crate::memory::{Buffer, prefault};
use crate::parallel::{in_order, lock};

/// How much of the tiles that cannot go straight to their place is read at once, unless one is larger.
const BATCH: usize = 32 << 20;
/// How much of a tile each thread holds, when all the threads have tiles of their own.
const PIECE: usize = 384 << 10;

/// With fewer, a band for each thread would leave some idle.
const FEWEST_BANDS: usize = 8;

pub(super) struct Tiled {
    tiles: Tiles,
    item_size: usize,
    len: usize,
    /// For each tile: from its first byte in the box to its last, and the furthest that it or an earlier one goes.
    spans: Vec<(Range<usize>, usize)>,
    /// What the box has of each tile that the last read left unfinished, by the tile's number.
    held: Mutex<HashMap<usize, Vec<u8>>>,
}

/// The part of a tile that is in the box, as runs of bytes that are together on both sides.
struct Runs {
    from: usize,
    to: usize,
    len: usize,
    /// For each axis that is not within a run: its length, and its strides in the tile and in the box.
    axes: Vec<(usize, usize, usize)>,
}

impl Runs {
    fn of(tile: &Tile, window: &[Range<usize>], item_size: usize) -> Self {
        let box_strides = c_strides(&Vec::from_iter(window.iter().map(Range::len)));
        let mut runs = Self { from: 0, to: 0, len: item_size, axes: Vec::new() };
        for ((own, wanted), (from, to)) in
            tile.extent().zip(window).zip(c_strides(tile.array.shape()).into_iter().zip(box_strides))
        {
            let (start, from, to) = (own.start.max(wanted.start), from * item_size, to * item_size);
            runs.from += (start - own.start) * from;
            runs.to += (start - wanted.start) * to;
            runs.axes.push((own.end.min(wanted.end) - start, from, to));
        }
        while let Some((len, ..)) =
            runs.axes.pop_if(|&mut (len, from, to)| len == 1 || (from, to) == (runs.len, runs.len))
        {
            runs.len *= len;
        }
        runs
    }

    fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    /// Where a run starts in the tile and in the box.
    fn start(&self, mut index: usize) -> (usize, usize) {
        self.axes.iter().rev().fold((self.from, self.to), |(from, to), &(len, from_stride, to_stride)| {
            let position = index % len;
            index /= len;
            (from + position * from_stride, to + position * to_stride)
        })
    }

    /// The same runs, in a tile that has nothing between them.
    fn packed(mut self) -> Self {
        let mut stride = self.len;
        for axis in self.axes.iter_mut().rev() {
            (axis.1, stride) = (stride, stride * axis.0);
        }
        Self { from: 0, ..self }
    }

    /// Leaves only the runs, as [`packed`](Self::packed) finds them.
    fn pack(&self, tile: Buffer) -> Vec<u8> {
        let mut bytes = tile.into_vec::<u8>();
        if self.count() * self.len < bytes.len() {
            for index in 0..self.count() {
                let (from, _) = self.start(index);
                bytes.copy_within(from..from + self.len, index * self.len);
            }
            bytes.truncate(self.count() * self.len);
            bytes.shrink_to_fit();
        }
        bytes
    }

    /// Reads and checks all of `tile`, a piece at a time. `out` is the box from `offset` on, and has every run.
    fn stream(&self, tile: &dyn Source, offset: usize, out: &mut [u8]) -> Result<()> {
        let (mut crc, mut next, count) = (Hasher::new(), 0, self.count());
        for first in (0..tile.len()).step_by(PIECE) {
            let end = tile.len().min(first + PIECE);
            with_bytes(tile, first..end, |piece| {
                crc.update(piece);
                for (from, to) in
                    (next..count).map(|index| self.start(index)).take_while(|&(from, _)| from < end)
                {
                    let (start, stop) = (from.max(first), (from + self.len).min(end));
                    out[to + start - from - offset..][..stop - start]
                        .copy_from_slice(&piece[start - first..stop - first]);
                    next += usize::from(from + self.len <= end);
                }
            })?;
        }
        tile.check(crc.finalize())
    }

    /// `out` is the box from `offset` on.
    fn copy(&self, tile: &[u8], offset: usize, out: &mut [u8]) {
        let (mut first, mut after) = (0, self.count());
        while first < after {
            let middle = first.midpoint(after);
            (first, after) =
                if self.start(middle).1 + self.len <= offset { (middle + 1, after) } else { (first, middle) };
        }
        let end = offset + out.len();
        for (from, to) in (first..self.count()).map(|index| self.start(index)).take_while(|&(_, to)| to < end)
        {
            let (start, stop) = (to.max(offset), (to + self.len).min(end));
            out[start - offset..stop - offset].copy_from_slice(&tile[from + start - to..][..stop - start]);
        }
    }
}

impl Tiled {
    pub fn new(mut tiles: Tiles, item_size: usize, len: usize) -> Self {
        let span = |tile: &Tile| {
            let runs = Runs::of(tile, &tiles.window, item_size);
            runs.to..runs.start(runs.count() - 1).1 + runs.len
        };
        let mut placed: Vec<_> = tiles.tiles.drain(..).map(|tile| (span(&tile), tile)).collect();
        placed.sort_by_key(|(span, _)| span.start);
        let (mut spans, mut furthest) = (Vec::new(), 0);
        for (span, tile) in placed {
            furthest = span.end.max(furthest);
            spans.push((span, furthest));
            tiles.tiles.push(tile);
        }
        Self { tiles, item_size, len, spans, held: Mutex::default() }
    }

    fn touching(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let first = self.spans.partition_point(|&(_, furthest)| furthest <= range.start);
        let after = self.spans.partition_point(|(span, _)| span.start < range.end);
        (first..after).filter(move |&index| !range.is_empty() && self.spans[index].0.end > range.start)
    }

    fn runs(&self, index: usize) -> Runs {
        Runs::of(&self.tiles.tiles[index], &self.tiles.window, self.item_size)
    }

    /// Whether the tile is, as it is, a part of the range.
    fn is_direct(&self, index: usize, range: &Range<usize>) -> bool {
        let span = &self.spans[index].0;
        range.start <= span.start
            && span.end <= range.end
            && self.runs(index).len == self.tiles.tiles[index].array.byte_len()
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
            band.try_for_each(|index| {
                self.runs(index).stream(self.tiles.tiles[index].array.source(), start, out)
            })
        };
        in_order(self.len, jobs, read_band, |read| read)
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
            let (source, span) = (self.tiles.tiles[index].array.source(), &self.spans[index].0);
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
        self.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if out.len() == self.len
            && let bands = self.bands()
            && (FEWEST_BANDS..self.spans.len()).contains(&bands.len())
        {
            return self.read_bands(bands, out);
        }
        // No lock is held during the work, since the threads that it waits for may come here too.
        let (mut held, range) = (std::mem::take(&mut *lock(&self.held)), offset..offset + out.len());
        let (at_hand, unread): (Vec<_>, Vec<_>) =
            self.touching(range.clone()).partition(|index| held.contains_key(index));
        let is_unfinished = |index: usize| self.spans[index].0.end > range.end;
        held.retain(|index, _| at_hand.binary_search(index).is_ok());
        held.retain(|&index, packed| {
            self.runs(index).packed().copy(packed, offset, out);
            is_unfinished(index)
        });
        let mut unread = &unread[..];
        while !unread.is_empty() {
            for (index, buffer) in self.read_batch(&mut unread, &range, out)? {
                let runs = self.runs(index);
                runs.copy(buffer.bytes(), offset, out);
                held.extend(is_unfinished(index).then(|| (index, runs.pack(buffer))));
            }
        }
        *lock(&self.held) = held;
        Ok(())
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        let held = lock(&self.held);
        for index in self.touching(range).filter(|index| !held.contains_key(index)) {
            let source = self.tiles.tiles[index].array.source();
            source.plan(0..source.len(), plan);
        }
    }

    fn tiles(&self) -> Option<&Tiles> {
        Some(&self.tiles)
    }

    fn sequential_step(&self) -> Option<usize> {
        Some(self.len.max(1))
    }
}
