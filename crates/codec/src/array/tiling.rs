//! Boxes that make up an array: checking that they do, and cutting them smaller.

use std::collections::BTreeMap;
use std::ops::Range;

use super::grid::grid;
use super::tiled::Tiled;
use super::{Array, ShapeText, Source, byte_len};
use crate::error::{Error, ErrorKind, Result};

/// A tile has a corner for each choice among the axes on which others follow it.
const MOST_SPLIT_AXES: usize = 12;

/// An array that is the part of a larger one from `offset` on.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Tile {
    pub offset: Vec<usize>,
    pub array: Array,
}

impl Tile {
    /// The same elements as a grid of tiles, so that any slice of an array of shape `whole` reads little else.
    pub fn split(self, whole: &[usize]) -> Result<Vec<Tile>> {
        self.check_inside(whole)?;
        let shape = self.array.shape();
        let cuts = grid(shape, whole, item_size(&self.array));
        let cut = |mut number: usize| {
            let mut window = vec![0..0; shape.len()];
            for axis in (0..shape.len()).rev() {
                let border =
                    |place: usize| (place as u128 * shape[axis] as u128 / cuts[axis] as u128) as usize;
                window[axis] = border(number % cuts[axis])..border(number % cuts[axis] + 1);
                number /= cuts[axis];
            }
            let offset = self.offset.iter().zip(&window).map(|(start, range)| start + range.start).collect();
            Ok(Tile { offset, array: self.array.slice(&window)? })
        };
        (0..cuts.iter().product()).map(cut).collect()
    }

    /// What it covers on each axis.
    pub(super) fn extent(&self) -> impl Iterator<Item = Range<usize>> {
        self.offset.iter().zip(self.array.shape()).map(|(&start, len)| start..start + len)
    }

    /// Fails unless it is inside an array of this shape.
    pub fn check_inside(&self, shape: &[usize]) -> Result<()> {
        let (offset, own) = (&self.offset, self.array.shape());
        let fits = |axis: usize| offset[axis].checked_add(own[axis]).is_some_and(|end| end <= shape[axis]);
        if offset.len() == shape.len() && own.len() == shape.len() && (0..shape.len()).all(fits) {
            return Ok(());
        }
        let [own, offset, shape] = [own, offset, shape].map(ShapeText);
        Err(Error::invalid(format_args!(
            "a piece of shape {own} at {offset} is not inside the shape {shape}"
        )))
    }
}

/// A box of an array, and the tiles that it has a part of, in the order of their offsets.
#[derive(Debug)]
pub struct Tiles {
    pub(super) tiles: Vec<Tile>,
    pub(super) window: Vec<Range<usize>>,
}

impl Tiles {
    /// The array that the tiles make up, unread. A gap or an overlap is an error.
    pub fn join(shape: &[usize], mut tiles: Vec<Tile>) -> Result<Array> {
        let first =
            tiles.first().ok_or_else(|| Error::invalid("there is no piece of the array"))?.array.clone();
        let item_size =
            tiles.iter().find(|tile| !tile.array.is_empty()).map_or(0, |tile| item_size(&tile.array));
        for tile @ Tile { array, .. } in &tiles {
            tile.check_inside(shape)?;
            let is_alike = (array.dtype(), array.hint(), array.placement())
                == (first.dtype(), first.hint(), first.placement());
            if !is_alike || array.byte_len() != array.len() * item_size {
                return Err(Error::invalid(format_args!("one piece is {first:?}, and another {array:?}")));
            }
        }
        tiles.retain(|tile| !tile.array.is_empty());
        check_cover(shape, &tiles)?;
        if let [only] = &tiles[..] {
            return Ok(only.array.clone());
        }
        tiles.sort_by(|a, b| a.offset.cmp(&b.offset));
        Self { tiles, window: shape.iter().map(|&len| 0..len).collect() }.into_array(&first, item_size)
    }

    /// A box of this box, unread. `like` is the array that has these tiles.
    pub(super) fn slice(&self, mut window: Vec<Range<usize>>, like: &Array) -> Result<Array> {
        for (own, outer) in window.iter_mut().zip(&self.window) {
            *own = outer.start + own.start..outer.start + own.end;
        }
        let is_wanted = |tile: &&Tile| {
            tile.extent()
                .zip(&window)
                .all(|(own, wanted)| own.start.max(wanted.start) < own.end.min(wanted.end))
        };
        Self { tiles: self.tiles.iter().filter(is_wanted).cloned().collect(), window }
            .into_array(like, item_size(like))
    }

    fn into_array(self, like: &Array, item_size: usize) -> Result<Array> {
        let shape: Vec<_> = self.window.iter().map(Range::len).collect();
        let len = byte_len(&shape, item_size)?;
        Ok(Array::from_source(like.dtype().clone(), &shape, Tiled::new(self, item_size, len))?
            .marked_like(like))
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &dyn Source> {
        self.tiles.iter().map(|tile| tile.array.source())
    }
}

pub(super) fn item_size(array: &Array) -> usize {
    array.dtype().item_size_for(array.shape(), array.byte_len())
}

/// Each box adds one at its first corner, and takes it back at its other corners with alternating signs. Boxes
/// cover every element once just if all that is left is a one at the origin, and the first corner that
/// disagrees is an element where they do not.
fn check_cover(shape: &[usize], tiles: &[Tile]) -> Result<()> {
    let mut corners = BTreeMap::from([(vec![0; shape.len()], -i64::from(!shape.contains(&0)))]);
    for tile in tiles {
        let ends: Vec<_> = tile
            .extent()
            .map(|range| range.end)
            .enumerate()
            .filter(|&(axis, end)| end < shape[axis])
            .collect();
        if ends.len() > MOST_SPLIT_AXES {
            return Err(Error::new(
                ErrorKind::Limit,
                format_args!("the array is split on over {MOST_SPLIT_AXES} axes"),
            ));
        }
        for choice in 0..1u32 << ends.len() {
            let mut corner = tile.offset.clone();
            ends.iter()
                .enumerate()
                .filter(|(bit, _)| choice >> bit & 1 == 1)
                .for_each(|(_, &(axis, end))| corner[axis] = end);
            let count =
                corners.remove(&corner).unwrap_or(0) + if choice.count_ones() % 2 == 0 { 1 } else { -1 };
            corners.extend((count != 0).then_some((corner, count)));
        }
    }
    match corners.iter().find(|(_, count)| **count != 0) {
        None => Ok(()),
        Some((at, ..0)) => {
            Err(Error::invalid(format_args!("there is a gap: no piece has the element {}", ShapeText(at))))
        }
        Some((at, _)) => {
            Err(Error::invalid(format_args!("pieces overlap: several have the element {}", ShapeText(at))))
        }
    }
}

impl Array {
    /// Whether a slice of it reads only the tiles that it has a part of.
    #[doc(hidden)]
    pub fn is_tiled(&self) -> bool {
        self.source().tiles().is_some()
    }

    pub(super) fn marked_like(self, other: &Array) -> Self {
        self.with_placement(other.placement()).with_suitable_hint(other.hint())
    }
}
