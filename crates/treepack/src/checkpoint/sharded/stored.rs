//! An array of a sharded step, or a box of one, as a source. It finds its pieces only when it is read.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use treepack_core::io::ReadPlan;
use treepack_core::layout::boxes;
use treepack_core::shape::c_strides;
use treepack_core::source::{Access, Integrity, Source};
use treepack_core::view;
use treepack_step::{BLOCK, RankFiles};

use super::index::{part_range, piece_name};
use super::layout::{Layout, Window, overlap};
use super::table::Table;
use crate::{Error, ErrorKind, Result};

/// The tiles that lie side by side are held together, so they share this much.
const BAND: usize = 32 << 20;
const MAX_TILE: usize = 4 << 20;

/// What the arrays of one open step share.
pub(crate) struct Reads {
    pub(super) files: Arc<RankFiles>,
    pub(super) checks: bool,
    /// Whether other processes may be reading other bytes of the step, and so may not meet the same damage.
    pub(super) is_partial: AtomicBool,
}

impl Reads {
    /// Fails if a read has met damage.
    pub fn check(&self) -> Result<()> {
        self.files.check_reads()
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial.load(Relaxed)
    }
}

pub(super) struct Stored {
    pub reads: Arc<Reads>,
    pub layout: Arc<Layout>,
    pub name: String,
    pub writers: Arc<Table>,
    /// The table, and the rank whose own data is wanted. With none, each cell is its first holder's.
    pub differences: Option<(Arc<Table>, usize)>,
    /// The same for every array that refers to these pieces, and for no other.
    pub identity: u128,
}

impl Stored {
    /// Of a cell's part. `None` if the ranks differ in the cell, and the one that is wanted has not had it.
    pub fn writer(&self, cell: usize, part: usize) -> Option<usize> {
        let usual = self.writers.get(cell * self.layout.kind.parts + part);
        let Some((table, rank)) = &self.differences else { return usual };
        let rows = table.len() / 3;
        let [start, end] = [cell, cell + 1].map(|cell| table.partition_point(0..rows, |own| own < cell));
        let row = table.partition_point(rows + start..rows + end, |holder| holder < *rank);
        if start == end {
            usual
        } else {
            table.get(rows + row).filter(|_| row < rows + end && table.get(row) == Some(*rank))
        }
    }

    fn cell(
        &self,
        number: usize,
        own: &[Range<usize>],
        ranks: &mut BTreeSet<usize>,
    ) -> Result<Arc<dyn Source>> {
        let (parts, item_size) = (self.layout.kind.parts, self.layout.kind.elements.item_size);
        let (len, mut sources) = (own.iter().map(Range::len).product::<usize>() * item_size, Vec::new());
        for (part, range) in (0..parts)
            .map(|part| part_range(len, part, parts))
            .take_while(|range| !range.is_empty())
            .enumerate()
        {
            let rank = self.writer(number, part).ok_or_else(|| {
                let advice = "restore only this rank's pieces, or name a rank that has these";
                Error::new(
                    ErrorKind::Unsupported,
                    format_args!("other ranks saved different values of {own:?}; {advice}"),
                )
            })?;
            ranks.insert(rank);
            let name = piece_name(&self.name, number, part, parts);
            sources.push((self.reads.files.piece(rank, name, range.len()), 0..range.len()));
        }
        Ok(if sources.len() == 1 { sources.remove(0).0 } else { view::joined(sources) })
    }
}

pub(super) struct StoredBox {
    stored: Arc<Stored>,
    window: Window,
    source: OnceLock<Arc<dyn Source>>,
}

impl StoredBox {
    /// All of an array, which is not empty.
    pub fn whole(stored: Arc<Stored>) -> Self {
        Self {
            window: stored.layout.kind.shape.iter().map(|&len| 0..len).collect(),
            stored,
            source: OnceLock::new(),
        }
    }

    fn item_size(&self) -> usize {
        self.stored.layout.kind.elements.item_size
    }

    fn source(&self) -> Result<&dyn Source> {
        if let Some(source) = self.source.get() {
            return Ok(&**source);
        }
        let (layout, mut ranks) = (&self.stored.layout, BTreeSet::new());
        let cell = |(number, own): (usize, Window)| {
            self.stored.cell(number, &own, &mut ranks).map(|source| (own, source))
        };
        let cells = layout.touching(&self.window).map(cell).collect::<Result<Vec<_>>>()?;
        self.stored.reads.files.open(ranks.into_iter());
        let source = if layout.is_in_runs(&self.window) { self.of_runs(cells) } else { self.of_tiles(cells) };
        Ok(&**self.source.get_or_init(|| source))
    }

    fn of_runs(&self, mut cells: Vec<(Window, Arc<dyn Source>)>) -> Arc<dyn Source> {
        cells.sort_by_cached_key(|(own, _)| {
            Vec::from_iter(overlap(own, &self.window).map(|range| range.start))
        });
        let run = |(own, source): (Window, _)| {
            let (shared, strides) = (within(overlap(&own, &self.window), &own), c_strides(&lens(&own)));
            let start = shared.iter().zip(strides).map(|(range, stride)| range.start * stride).sum::<usize>();
            (
                source,
                start * self.item_size()
                    ..(start + lens(&shared).iter().product::<usize>()) * self.item_size(),
            )
        };
        view::joined(cells.into_iter().map(run).collect())
    }

    /// Each cell is cut in tiles, so that a part of the box can be read without holding whole cells.
    fn of_tiles(&self, cells: Vec<(Window, Arc<dyn Source>)>) -> Arc<dyn Source> {
        let (item_size, mut tiles) = (self.item_size(), Vec::new());
        let outer = self.window.iter().position(|range| range.len() > 1).unwrap_or(0);
        let across = cells.iter().filter(|(own, _)| own[outer].contains(&self.window[outer].start)).count();
        let most = ((BAND / across.max(1)).clamp(2 * BLOCK, MAX_TILE) / item_size).max(1);
        for (own, source) in cells {
            let shape = lens(&own);
            let region = widened(within(overlap(&own, &self.window), &own), &shape, item_size);
            let (region_shape, total) = (lens(&region), region.iter().map(Range::len).product::<usize>());
            let row = c_strides(&region_shape).into_iter().find(|&stride| stride <= most).unwrap_or(1);
            let ranges =
                (0..total).step_by(most / row * row).map(|start| start..total.min(start + most / row * row));
            for tile in ranges.flat_map(|range| boxes(&region_shape, range)) {
                let in_cell = shifted(&tile, &region);
                let in_array = shifted(&in_cell, &own);
                if overlap(&in_array, &self.window).all(|range| !range.is_empty()) {
                    tiles.push((in_array, view::slice(source.clone(), &shape, item_size, &in_cell)));
                }
            }
        }
        view::tiled(tiles, self.window.clone(), item_size)
    }
}

fn lens(window: &[Range<usize>]) -> Vec<usize> {
    window.iter().map(Range::len).collect()
}

fn within(window: impl Iterator<Item = Range<usize>>, outer: &[Range<usize>]) -> Window {
    window.zip(outer).map(|(range, outer)| range.start - outer.start..range.end - outer.start).collect()
}

fn shifted(window: &[Range<usize>], outer: &[Range<usize>]) -> Window {
    window
        .iter()
        .zip(outer)
        .map(|(range, outer)| outer.start + range.start..outer.start + range.end)
        .collect()
}

/// So that each of its runs of bytes is at least a block, or all there is. A shorter one would be read no faster.
fn widened(mut window: Window, shape: &[usize], item_size: usize) -> Window {
    let mut run = item_size;
    for (range, &len) in window.iter_mut().zip(shape).rev() {
        let wanted = range.len().max(BLOCK.div_ceil(run)).min(len);
        *range = range.start.min(len - wanted)..range.start.min(len - wanted) + wanted;
        run *= len;
        if wanted < len {
            break;
        }
    }
    window
}

impl Source for StoredBox {
    fn len(&self) -> usize {
        self.window.iter().map(Range::len).product::<usize>() * self.item_size()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.source()?.read_at(offset, out)
    }

    fn integrity(&self) -> Integrity<'_> {
        if self.stored.reads.checks { Integrity::EachRead } else { Integrity::Unchecked }
    }

    fn access(&self) -> Access<'_> {
        if self.stored.layout.is_in_runs(&self.window) { Access::Blocks(BLOCK) } else { Access::Whole }
    }

    /// A failure is for the read to report.
    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        self.source().iter().for_each(|source| source.plan(range.clone(), plan));
    }

    fn slice(&self, shape: &[usize], window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        let window = (shape == lens(&self.window)).then(|| shifted(window, &self.window))?;
        self.stored.reads.is_partial.fetch_or(window != self.window, Relaxed);
        Some(Arc::new(Self { stored: self.stored.clone(), window, source: OnceLock::new() }))
    }

    fn is_tiled(&self) -> bool {
        true
    }

    fn stored_hash(&self) -> Option<u128> {
        let text = format!("{} {:?}", self.stored.identity, self.window);
        self.stored.reads.checks.then(|| treepack_step::hash(text.as_bytes()))
    }
}
