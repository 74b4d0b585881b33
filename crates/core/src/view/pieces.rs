//! An array whose pieces are in the memory of several devices, and the copies that put it in C order.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::layout::boxes;
use crate::shape::c_strides;
use crate::source::{Access, Integrity, Source};

/// Boxes that cover an array once, each in C order in a `T` of its own.
pub struct Pieces<T> {
    /// An element's bytes are one more axis, here and in each box.
    shape: Vec<usize>,
    pieces: Vec<(Vec<Range<usize>>, T)>,
}

/// Runs of bytes that are evenly spaced, both where they are read and where they are written.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// Where the first is in its piece.
    pub from: usize,
    /// Where the first goes in the output.
    pub to: usize,
    /// The length of each.
    pub width: usize,
    /// How many there are.
    pub count: usize,
    /// From the start of one to that of the next, in the piece.
    pub from_pitch: usize,
    /// The same, in the output.
    pub to_pitch: usize,
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: usize,
    to: usize,
}

impl<T> Pieces<T> {
    /// The caller has checked that the boxes cover the shape once.
    pub fn new(shape: &[usize], item_size: usize, mut pieces: Vec<(Vec<Range<usize>>, T)>) -> Self {
        pieces.iter_mut().for_each(|(own, _)| own.push(0..item_size));
        Self { shape: [shape, &[item_size]].concat(), pieces }
    }

    /// The size of the whole array.
    pub fn byte_len(&self) -> usize {
        self.shape.iter().product()
    }

    /// What holds each piece.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pieces.iter().map(|(_, piece)| piece)
    }

    /// Calls `copy` with rows that together make up this range of the array's bytes.
    pub fn for_rows(&self, range: Range<usize>, mut copy: impl FnMut(&T, Rows) -> Result<()>) -> Result<()> {
        let strides = c_strides(&self.shape);
        for window in boxes(&self.shape, range.clone()) {
            for (own, piece) in &self.pieces {
                let shared = own.iter().zip(&window).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
                let shared = Vec::from_iter(shared);
                if shared.iter().any(Range::is_empty) {
                    continue;
                }
                let own_strides = c_strides(&Vec::from_iter(own.iter().map(Range::len)));
                // The innermost first, and merged wherever one goes on where the last ends.
                let (mut axes, mut from, mut to) = (vec![Axis { len: 1, from: 1, to: 1 }], 0, 0);
                for (index, part) in shared.iter().enumerate().rev() {
                    let axis = Axis { len: part.len(), from: own_strides[index], to: strides[index] };
                    from += (part.start - own[index].start) * axis.from;
                    to += part.start * axis.to;
                    match axes.last_mut() {
                        Some(last) if (last.len * last.from, last.len * last.to) == (axis.from, axis.to) => {
                            last.len *= axis.len;
                        }
                        _ => axes.extend((axis.len > 1).then_some(axis)),
                    }
                }
                each_plane(&axes, from, to - range.start, &mut |rows| copy(piece, rows))?;
            }
        }
        Ok(())
    }
}

fn each_plane(
    axes: &[Axis],
    from: usize,
    to: usize,
    copy: &mut impl FnMut(Rows) -> Result<()>,
) -> Result<()> {
    match *axes {
        [] => Ok(()),
        [Axis { len: width, .. }] => {
            copy(Rows { from, to, width, count: 1, from_pitch: width, to_pitch: width })
        }
        [Axis { len: width, .. }, rows] => {
            copy(Rows { from, to, width, count: rows.len, from_pitch: rows.from, to_pitch: rows.to })
        }
        [ref inner @ .., outer] => (0..outer.len)
            .try_for_each(|index| each_plane(inner, from + index * outer.from, to + index * outer.to, copy)),
    }
}

/// For pieces in memory, which have no checksums.
impl Source for Pieces<Arc<dyn Source>> {
    fn len(&self) -> usize {
        self.byte_len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.for_rows(offset..offset + out.len(), |piece, rows| {
            (0..rows.count).try_for_each(|row| {
                let place = &mut out[rows.to + row * rows.to_pitch..][..rows.width];
                piece.read_at(rows.from + row * rows.from_pitch, place)
            })
        })
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn access(&self) -> Access<'_> {
        self.iter()
            .map(|piece| piece.access())
            .find(|access| access.needs_one_thread())
            .map_or(Access::Random, Access::derived)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg_attr(miri, ignore = "it leaks its pieces")]
    fn every_range_of_every_split_is_read_as_from_the_whole() {
        for [a, b, c] in (0..18).map(|case| [1 + case % 2, 1 + case / 2 % 3, [1, 3, 4][case / 6]]) {
            let piece = |corner: usize| {
                let side = |bit: usize, cut, len| if corner >> bit & 1 == 0 { 0..cut } else { cut..len };
                let own = vec![side(0, a, 2), side(1, b, 3), side(2, c, 4)];
                let is_inside = |at: &usize| {
                    own.iter().zip([at / 24, at / 8 % 3, at / 2 % 4]).all(|(own, at)| own.contains(&at))
                };
                let bytes: &[u8] = Vec::from_iter((0..48).filter(is_inside).map(|at| at as u8)).leak();
                (own, Arc::new(bytes) as Arc<dyn Source>)
            };
            let pieces = Pieces::new(&[2, 3, 4], 2, (0..8).map(piece).collect());
            for (start, end) in (0..48u8).flat_map(|start| (start..=48).map(move |end| (start, end))) {
                let mut out = vec![u8::MAX; usize::from(end - start)];
                pieces.read_at(start.into(), &mut out).unwrap();
                assert_eq!(out, Vec::from_iter(start..end));
            }
        }
    }
}
