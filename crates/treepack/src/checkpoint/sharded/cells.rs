//! One array's pieces from all the ranks, sorted into cells: the different boxes that they are.

use std::ops::Range;

use treepack_codec::format::check_cover;
use treepack_step::hash;

use super::index::{Elements, Kind, Numbered};
use super::offer::{Offered, ROW_END};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub rank: u32,
    /// Among that rank's.
    pub number: u32,
    pub hash: [u64; 2],
    nans: u64,
    /// Where its offset and its shape are in `bounds`.
    place: usize,
}

impl Piece {
    pub fn has_data_of(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

pub(super) struct Cells {
    pub shape: Vec<usize>,
    pub elements: Option<Elements>,
    /// Once [sorted](Self::sort): by cell, and then by rank.
    pieces: Vec<Piece>,
    bounds: Vec<usize>,
}

impl Cells {
    pub fn new(shape: Vec<usize>) -> Self {
        Self { shape, elements: None, pieces: Vec::new(), bounds: Vec::new() }
    }

    pub fn add(&mut self, rank: usize, Offered { elements, first, rows, .. }: Offered) -> Result<()> {
        let Some(elements) = elements else { return Ok(()) };
        // An empty piece does not tell the size of an element.
        let own = self.elements.get_or_insert_with(|| elements.clone());
        own.item_size = if own.item_size == 0 { elements.item_size } else { own.item_size };
        if *own != (Elements { item_size: own.item_size, ..elements.clone() })
            || ![0, own.item_size].contains(&elements.item_size)
        {
            let describe = |elements: &Elements| {
                let hint = elements.hint.as_ref().map_or(String::new(), |hint| format!(" as {hint}"));
                format!("{}{}{hint}", elements.dtype, if elements.on_device { " on device" } else { "" })
            };
            let (own, other) = (describe(own), describe(&elements));
            return Err(Error::invalid(format_args!(
                "one piece is {own}, and another {other}, in rank {rank}"
            )));
        }
        let width = 2 * self.shape.len();
        for (row, number) in rows.into_vec::<u64>()?.chunks_exact(width + ROW_END).zip(first..) {
            let (hash, nans, place) = ([row[width], row[width + 1]], row[width + 2], self.bounds.len());
            self.pieces.push(Piece { rank: rank as u32, number: number as u32, hash, nans, place });
            self.bounds.extend(row[..width].iter().map(|&number| number as usize));
        }
        Ok(())
    }

    pub fn sort(&mut self) {
        let (bounds, width) = (&self.bounds, 2 * self.shape.len());
        self.pieces.sort_by_key(|piece| (&bounds[piece.place..][..width], piece.rank));
    }

    fn bounds(&self, piece: &Piece) -> &[usize] {
        &self.bounds[piece.place..][..2 * self.shape.len()]
    }

    /// The pieces of each cell. There is at least one.
    pub fn iter(&self) -> impl Iterator<Item = &[Piece]> + Clone {
        self.pieces.chunk_by(|a, b| self.bounds(a) == self.bounds(b))
    }

    fn range(&self, cell: &[Piece], axis: usize) -> Range<usize> {
        let bounds = self.bounds(&cell[0]);
        bounds[axis]..bounds[axis] + bounds[self.shape.len() + axis]
    }

    fn item_size(&self) -> usize {
        self.elements.as_ref().map_or(0, |elements| elements.item_size)
    }

    pub fn len_of(&self, cell: &[Piece]) -> usize {
        self.bounds(&cell[0])[self.shape.len()..].iter().product::<usize>() * self.item_size()
    }

    pub fn byte_len(&self) -> usize {
        self.shape.iter().fold(self.item_size(), |len, &axis| len.saturating_mul(axis))
    }

    /// Whether ranks have different data for some cell.
    pub fn differs(&self) -> bool {
        self.iter().any(|cell| cell.iter().any(|piece| !piece.has_data_of(&cell[0])))
    }

    /// In the worst copy of each cell.
    pub fn nans(&self) -> u64 {
        self.iter().filter_map(|cell| cell.iter().map(|piece| piece.nans).max()).sum()
    }

    /// Equal for arrays of which every rank has the same, as for tied ones.
    pub fn fingerprint(&self) -> (Option<Elements>, Vec<usize>, u128) {
        let mut bytes = Vec::new();
        for piece in &self.pieces {
            let bounds = self.bounds(piece).iter().map(|&number| number as u64);
            bytes.extend(bounds.chain(piece.hash).chain([piece.rank.into()]).flat_map(u64::to_le_bytes));
        }
        (self.elements.clone(), self.shape.clone(), hash(&bytes))
    }

    /// With one part. Fails unless the cells have each element once.
    pub fn kind(&self, tables: &mut Numbered<String>) -> Result<Kind> {
        let elements =
            self.elements.clone().ok_or_else(|| Error::invalid("there is no piece of the array"))?;
        let is_twice = |pair: &[Piece]| pair[0].rank == pair[1].rank && !pair[0].has_data_of(&pair[1]);
        if let Some(pair) = self.iter().flat_map(|cell| cell.windows(2)).find(|pair| is_twice(pair)) {
            let offset = &self.bounds(&pair[0])[..self.shape.len()];
            return Err(Error::invalid(format_args!(
                "pieces overlap: rank {} has two at {offset:?}",
                pair[0].rank
            )));
        }
        let (shape, axes) = (self.shape.clone(), 0..self.shape.len());
        let cuts = Vec::from_iter(axes.clone().map(|axis| self.cuts(axis)));
        let count = cuts.iter().try_fold(1usize, |count, cuts| count.checked_mul(cuts.as_ref()?.len()));
        if count == Some(self.iter().count()) {
            let cuts = cuts.iter().flatten().map(|cuts| tables.add_table(cuts)).collect();
            return Ok(Kind { elements, shape, cuts, boxes: None, parts: 1 });
        } else if self.byte_len() > 0 || !shape.contains(&0) {
            check_cover(
                &shape,
                self.iter().map(|cell| axes.clone().map(|axis| self.range(cell, axis)).collect()),
            )?;
        }
        let columns = axes.flat_map(|axis| {
            let ranges = self.iter().map(move |cell| self.range(cell, axis));
            ranges.clone().map(|range| range.start).chain(ranges.map(|range| range.end))
        });
        Ok(Kind {
            elements,
            shape,
            cuts: Vec::new(),
            boxes: Some(tables.add_table(&Vec::from_iter(columns))),
            parts: 1,
        })
    }

    /// Where the cells start on an axis, if they lie end to end there.
    fn cuts(&self, axis: usize) -> Option<Vec<usize>> {
        let mut ranges = Vec::from_iter(self.iter().map(|cell| self.range(cell, axis)));
        ranges.sort_by_key(|range| (range.start, range.end));
        ranges.dedup();
        let end = ranges.iter().try_fold(0, |end, range| (range.start == end).then_some(range.end));
        (end == Some(self.shape[axis]) && !ranges.is_empty())
            .then(|| ranges.iter().map(|range| range.start).collect())
    }
}
