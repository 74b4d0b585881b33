//! Boxes that make up an array: checking that they do, and joining them.

use std::collections::BTreeMap;
use std::ops::Range;

use treepack_core::shape::byte_len;
use treepack_core::view::Pieces;
use treepack_core::{DType, Error, ErrorKind, Result, view};

use crate::tree::Array;

/// A tile has a corner for each choice among the axes on which others follow it.
const MAX_SPLIT_AXES: usize = 12;

/// An array that is the part of a larger one from `offset` on.
#[derive(Clone, Debug)]
pub struct Tile {
    /// The index of its first element in the whole.
    pub offset: Vec<usize>,
    /// Its elements.
    pub array: Array,
}

impl Tile {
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
        Err(Error::invalid(format_args!(
            "a piece of shape {own:?} at {offset:?} is not inside the shape {shape:?}"
        )))
    }
}

/// The array that the tiles make up, unread. A gap or an overlap is an error.
pub fn join_tiles(shape: &[usize], mut tiles: Vec<Tile>) -> Result<Array> {
    let first = tiles.first().ok_or_else(|| Error::invalid("there is no piece of the array"))?.array.clone();
    let item_size = tiles.iter().find(|tile| !tile.array.is_empty()).map_or(0, |tile| tile.array.item_size());
    for tile @ Tile { array, .. } in &tiles {
        tile.check_inside(shape)?;
        let is_alike = (array.dtype(), array.hint(), array.placement())
            == (first.dtype(), first.hint(), first.placement());
        if !is_alike || array.byte_len() != array.len() * item_size {
            return Err(Error::invalid(format_args!("one piece is {first:?}, and another {array:?}")));
        }
    }
    tiles.retain(|tile| !tile.array.is_empty());
    check_cover(shape, tiles.iter().map(|tile| tile.extent().collect()))?;
    if let [only] = &tiles[..] {
        return Ok(only.array.clone());
    }
    let boxes = tiles
        .iter()
        .filter(|_| item_size > 0)
        .map(|tile| (tile.extent().collect(), tile.array.shared_source()));
    byte_len(shape, item_size)?;
    let source = view::tiled(boxes.collect(), shape.iter().map(|&len| 0..len).collect(), item_size);
    Ok(Array::from_source(first.dtype().clone(), shape, source)?.marked_like(&first))
}

/// Like [`join_tiles`], for tiles in memory, each of which `hold` takes. It gives their dtype too.
pub fn in_pieces<T>(
    shape: &[usize],
    tiles: Vec<Tile>,
    hold: impl Fn(Array) -> Result<T>,
) -> Result<(DType, Pieces<T>)> {
    let whole = join_tiles(shape, tiles.clone())?;
    let pieces = tiles.into_iter().map(|tile| Ok((tile.extent().collect(), hold(tile.array)?)));
    Ok((whole.dtype().clone(), Pieces::new(shape, whole.item_size(), pieces.collect::<Result<_>>()?)))
}

/// Fails unless these boxes, which are inside the shape and not empty, have each of its elements once.
///
/// Each box adds one at its first corner, and takes it back at its other corners with alternating signs. Boxes
/// cover every element once just if all that is left is a one at the origin, and the first corner that
/// disagrees is an element where they do not.
pub fn check_cover(shape: &[usize], boxes: impl Iterator<Item = Vec<Range<usize>>>) -> Result<()> {
    let mut corners = BTreeMap::from([(vec![0; shape.len()], -i64::from(!shape.contains(&0)))]);
    for window in boxes {
        let ends: Vec<_> = window
            .iter()
            .map(|range| range.end)
            .enumerate()
            .filter(|&(axis, end)| end < shape[axis])
            .collect();
        if ends.len() > MAX_SPLIT_AXES {
            return Err(Error::new(
                ErrorKind::Limit,
                format_args!("the array is split on over {MAX_SPLIT_AXES} axes"),
            ));
        }
        for choice in 0..1u32 << ends.len() {
            let mut corner = Vec::from_iter(window.iter().map(|range| range.start));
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
            Err(Error::invalid(format_args!("there is a gap: no piece has the element {at:?}")))
        }
        Some((at, _)) => Err(Error::invalid(format_args!("pieces overlap: several have the element {at:?}"))),
    }
}
