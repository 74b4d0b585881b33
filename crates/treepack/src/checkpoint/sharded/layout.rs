//! Where an array's cells are, as a reader has it from the index.

use std::ops::Range;
use std::sync::Arc;

use treepack_codec::format::check_cover;
use treepack_core::shape::byte_len;

use super::index::Kind;
use super::table::Table;

/// A range on each axis.
pub(super) type Window = Vec<Range<usize>>;

pub(super) struct Layout {
    pub kind: Kind,
    /// How many cells there are.
    pub count: usize,
    cells: Cells,
}

enum Cells {
    Grid(Vec<Arc<Table>>),
    Boxes(Vec<Window>),
}

impl Layout {
    /// `None` unless the cells have each element once, and have at most `max_pieces` parts in all.
    pub fn new(kind: Kind, tables: &[Arc<Table>], max_pieces: usize) -> Option<Self> {
        let shape = &kind.shape;
        let is_empty = byte_len(shape, kind.elements.item_size).ok()? == 0;
        let (count, cells) = if let Some(table) = kind.boxes {
            let table = tables.get(table)?;
            let count = Some(table.len() / (2 * shape.len()).max(1)).filter(|&count| count <= max_pieces)?;
            let range = |cell: usize, axis: usize| {
                let range = table.get(2 * axis * count + cell)?..table.get((2 * axis + 1) * count + cell)?;
                (range.start < range.end && range.end <= shape[axis]).then_some(range)
            };
            let boxes = (0..count).map(|cell| (0..shape.len()).map(|axis| range(cell, axis)).collect());
            let boxes: Vec<Window> = boxes.collect::<Option<_>>()?;
            (is_empty || check_cover(shape, boxes.iter().cloned()).is_ok())
                .then_some((count, Cells::Boxes(boxes)))?
        } else {
            let cuts: Vec<_> =
                kind.cuts.iter().map(|&table| tables.get(table).cloned()).collect::<Option<_>>()?;
            let count = cuts.iter().try_fold(1usize, |count, cuts| count.checked_mul(cuts.len()))?;
            let fits = |(cuts, &len): (&Arc<Table>, &usize)| {
                cuts.get(0) == Some(0) && cuts.iter().chain([len]).is_sorted_by(|a, b| a < b)
            };
            let is_sound = (1..=max_pieces).contains(&count)
                && cuts.len() == shape.len()
                && cuts.iter().zip(shape).all(fits);
            is_sound.then_some((count, Cells::Grid(cuts)))?
        };
        (kind.parts > 0 && kind.parts <= max_pieces).then_some(Self { kind, count, cells })
    }

    /// The number and the box of each cell that has a part of `window`, which is not empty.
    pub fn touching<'a>(
        &'a self,
        window: &'a [Range<usize>],
    ) -> Box<dyn Iterator<Item = (usize, Window)> + 'a> {
        let cuts = match &self.cells {
            Cells::Grid(cuts) => cuts,
            Cells::Boxes(boxes) => {
                let touches =
                    move |(_, own): &(usize, &Window)| overlap(own, window).all(|range| !range.is_empty());
                return Box::new(
                    boxes.iter().enumerate().filter(touches).map(|(number, own)| (number, own.clone())),
                );
            }
        };
        let span = |(cuts, range): (&Arc<Table>, &Range<usize>)| {
            let after = |index: usize| cuts.partition_point(0..cuts.len(), |start| start <= index);
            after(range.start) - 1..after(range.end - 1)
        };
        let spans = Vec::from_iter(cuts.iter().zip(window).map(span));
        Box::new((0..spans.iter().map(Range::len).product()).map(move |mut rest: usize| {
            let (mut number, mut stride, mut own) = (0, 1, vec![0..0; spans.len()]);
            for axis in (0..spans.len()).rev() {
                let (cuts, place) = (&cuts[axis], spans[axis].start + rest % spans[axis].len());
                own[axis] =
                    cuts.get(place).unwrap_or(0)..cuts.get(place + 1).unwrap_or(self.kind.shape[axis]);
                (number, stride, rest) =
                    (number + place * stride, stride * cuts.len(), rest / spans[axis].len());
            }
            (number, own)
        }))
    }

    /// Whether `window` is one run of bytes from each cell, end to end.
    pub fn is_in_runs(&self, window: &[Range<usize>]) -> bool {
        let inner = window.iter().position(|range| range.len() > 1).map_or(window.len(), |axis| axis + 1);
        // A grid's first cell speaks for the rest.
        let asked = if matches!(self.cells, Cells::Grid(_)) { 1 } else { usize::MAX };
        self.touching(window).take(asked).all(|(_, own)| own[inner..] == window[inner..])
    }
}

pub(super) fn overlap<'a>(
    one: &'a [Range<usize>],
    other: &'a [Range<usize>],
) -> impl Iterator<Item = Range<usize>> {
    one.iter().zip(other).map(|(one, other)| one.start.max(other.start)..one.end.min(other.end))
}
