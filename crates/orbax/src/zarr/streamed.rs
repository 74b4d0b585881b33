//! An array of large chunks, as a save from a few devices has, read with no chunk held whole.
//!
//! The chunks that lie side by side are decompressed in step, a few rows of each at a time.

use std::ops::Range;
use std::sync::Arc;

use treepack_core::io::ReadPlan;
use treepack_core::layout::Layout;
use treepack_core::memory::HUGE_PAGE;
use treepack_core::parallel::check_interrupt;
use treepack_core::source::{Access, Integrity, Source};
use treepack_core::{Result, view};
use treepack_store::Region;

/// How much of a chunk is in memory at once.
const STEP: usize = 384 << 10;
/// How much of one chunk a bucket is asked for before the next one's turn.
const TURN: usize = 2 << 20;

/// A range on each axis of the whole array.
pub type Window = Vec<Range<usize>>;

/// A chunk, with the box of the array that it holds. One at the edge reaches past the array.
#[derive(Clone)]
pub struct Tile {
    pub window: Window,
    pub source: Arc<dyn Source>,
    pub stored: Option<Region>,
}

/// The box `window`, out of tiles that are each read whole, on all threads.
pub fn tiled(tiles: Vec<Tile>, window: Window, item_size: usize) -> Arc<dyn Source> {
    view::tiled(tiles.into_iter().map(|tile| (tile.window, tile.source)).collect(), window, item_size)
}

pub struct Streamed {
    tiles: Vec<Tile>,
    window: Window,
    item_size: usize,
    /// For each tile: where the elements that it shares with the box are in the tile, and where in the box.
    layouts: Vec<(Layout, Layout)>,
    /// For each tile: from its first byte in the box to its last.
    spans: Vec<Range<usize>>,
    tiled: Arc<dyn Source>,
    /// Whether each tile is a range of the box, so that the threads can read them all straight to their places.
    is_direct: bool,
}

impl Streamed {
    /// The tiles that overlap `window` cover it once.
    pub fn new(mut tiles: Vec<Tile>, window: Window, item_size: usize) -> Self {
        let shared = |tile: &Tile| {
            Window::from_iter(
                tile.window.iter().zip(&window).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)),
            )
        };
        let within = |tile: &Tile, outer: &Window| {
            let relative =
                |(own, outer): (Range<_>, &Range<_>)| own.start - outer.start..own.end - outer.start;
            let whole = Layout::contiguous(&Vec::from_iter(outer.iter().map(Range::len)), item_size);
            whole.narrowed(&Window::from_iter(shared(tile).into_iter().zip(outer).map(relative)))
        };
        tiles.retain(|tile| !shared(tile).iter().any(Range::is_empty));
        let layouts =
            Vec::from_iter(tiles.iter().map(|tile| (within(tile, &tile.window), within(tile, &window))));
        let spans = Vec::from_iter(layouts.iter().map(|(_, to)| to.span(0..to.byte_len())));
        let is_direct = (tiles.iter().zip(&layouts).zip(&spans))
            .all(|((tile, (_, to)), span)| tile.source.len() == to.byte_len() && span.len() == to.byte_len());
        let tiled = tiled(tiles.clone(), window.clone(), item_size);
        Self { tiles, window, item_size, layouts, spans, tiled, is_direct }
    }

    fn touching(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let spans = self.spans.iter().enumerate();
        spans
            .filter(move |(_, span)| span.start < range.end && range.start < span.end)
            .map(|(index, _)| index)
    }
}

impl Source for Streamed {
    fn len(&self) -> usize {
        self.tiled.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if self.is_direct && out.len() == self.len() {
            return self.tiled.read_at(offset, out);
        }
        let range = offset..offset + out.len();
        for index in self.touching(range.clone()) {
            let (from, to) = &self.layouts[index];
            let mut wanted = to.offsets_in(range.clone());
            while !wanted.is_empty() {
                check_interrupt()?;
                let span = from.span(wanted.clone());
                let step = span.start..span.end.min(span.start + STEP);
                let found = wanted.start..from.offsets_in(step.clone()).end.min(wanted.end);
                wanted.start = found.end;
                let copy = |bytes: &[u8]| from.copy(found, (bytes, span.start), to, (out, offset));
                self.tiles[index].source.with_bytes(step, copy)?;
            }
        }
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        self.tiled.integrity()
    }

    fn access(&self) -> Access<'_> {
        if self.is_direct { Access::Whole } else { Access::Sequential(HUGE_PAGE) }
    }

    /// In about the order in which the stored bytes will be needed.
    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        let mut turns = Vec::new();
        for index in self.touching(range) {
            let (Some(stored), span) = (&self.tiles[index].stored, &self.spans[index]) else { continue };
            let count = stored.len.div_ceil(TURN);
            turns
                .extend((0..count).map(|turn| (span.start + span.len() / count * turn, stored, turn * TURN)));
        }
        turns.sort_by_key(|turn| turn.0);
        turns
            .into_iter()
            .for_each(|(_, stored, start)| stored.plan(start..stored.len.min(start + TURN), plan));
    }

    fn slice(&self, shape: &[usize], window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        let shift =
            |(own, outer): (&Range<usize>, &Range<usize>)| outer.start + own.start..outer.start + own.end;
        let shifted = window.iter().zip(&self.window).map(shift).collect();
        let fits = self.window.iter().map(Range::len).eq(shape.iter().copied());
        fits.then(|| Arc::new(Self::new(self.tiles.clone(), shifted, self.item_size)) as _)
    }
}
