//! Tiles and slices, against ndarray's.

use std::ops::Range;

use ndarray::{ArrayD, Slice};
use proptest::prelude::*;
use treepack::{Array, Value};
use treepack_codec::internal::{Tile, Tiles};

fn part(whole: &ArrayD<u32>, ranges: &[Range<usize>]) -> ArrayD<u32> {
    whole.slice_each_axis(|axis| Slice::from(ranges[axis.axis.index()].clone())).to_owned()
}

fn array(part: &ArrayD<u32>) -> Array {
    Array::from_vec(part.shape(), part.iter().copied().collect()).unwrap()
}

fn counting(shape: &[usize]) -> ArrayD<u32> {
    ArrayD::from_shape_vec(shape, (0..shape.iter().product::<usize>() as u32).collect()).unwrap()
}

fn window(shape: &[usize], choices: &[usize]) -> Vec<Range<usize>> {
    let range = |(len, pair): (&usize, &[usize])| {
        let (one, other) = (pair[0] % (len + 1), pair[1] % (len + 1));
        one.min(other)..one.max(other)
    };
    shape.iter().zip(choices.chunks(2)).map(range).collect()
}

/// Cuts one box after another in two, so that they form no grid.
fn tiles(whole: &ArrayD<u32>, cuts: &[(usize, usize, usize)]) -> Vec<Tile> {
    let mut boxes = vec![Vec::from_iter(whole.shape().iter().map(|&len| 0..len))];
    for &(which, axis, at) in cuts {
        let (which, axis) = (which % boxes.len(), axis % whole.ndim());
        let (mut other, at) =
            (boxes[which].clone(), boxes[which][axis].start + at % (boxes[which][axis].len() + 1));
        (boxes[which][axis].end, other[axis].start) = (at, at);
        boxes.push(other);
    }
    let tile = |ranges: Vec<Range<usize>>| Tile {
        offset: ranges.iter().map(|range| range.start).collect(),
        array: array(&part(whole, &ranges)),
    };
    boxes.into_iter().map(tile).collect()
}

proptest! {
    #[test]
    fn any_slice_of_any_tiling_is_right_and_any_flaw_is_refused(
        shape in prop::collection::vec(1usize..7, 1..4),
        cuts in prop::collection::vec(any::<(usize, usize, usize)>(), 0..9),
        choices in any::<[usize; 12]>(),
    ) {
        let whole = counting(&shape);
        let mut tiles = tiles(&whole, &cuts);
        let outer = window(&shape, &choices);
        let inner = window(part(&whole, &outer).shape(), &choices[6..]);
        let saved = treepack::to_vec(&array(&whole)).unwrap();
        let opened = treepack::LoadOptions::new().open_reader(&saved[..]).unwrap().into_array().unwrap();
        for source in [Tiles::join(&shape, tiles.clone()).unwrap(), array(&whole), opened] {
            let found = source.slice(&outer).unwrap().slice(&inner).unwrap();
            let expected = array(&part(&part(&whole, &outer), &inner));
            prop_assert_eq!(found.to_vec::<u32>().unwrap(), expected.to_vec::<u32>().unwrap());
            prop_assert_eq!(treepack::to_vec(&found).unwrap(), treepack::to_vec(&expected).unwrap());
        }
        tiles.retain(|tile| !tile.array.is_empty());
        let taken = tiles.swap_remove(choices[0] % tiles.len());
        prop_assert!(Tiles::join(&shape, tiles.clone()).is_err());
        tiles.extend([taken.clone(), taken]);
        prop_assert!(Tiles::join(&shape, tiles).is_err());
    }
}

#[test]
fn a_large_piece_is_cut_on_several_axes_and_joins_again() {
    let whole = array(&counting(&[3, 701, 1501]));
    let tiles = Tile { offset: vec![0; 3], array: whole.clone() }.split(whole.shape()).unwrap();
    assert!((0..3).all(|axis| tiles.iter().any(|tile| tile.offset[axis] > 0)));
    assert_eq!(Value::from(Tiles::join(whole.shape(), tiles).unwrap()), whole.into());
}

#[test]
fn bands_of_tiles_are_read_right_and_checked() {
    let whole = counting(&[40, 9]);
    let cuts = Vec::from_iter(
        (0..40).step_by(3).flat_map(|row| [0..4, 4..9].map(|columns| [row..40.min(row + 3), columns])),
    );
    let saved =
        treepack::to_vec(&Value::list(cuts.iter().map(|ranges| array(&part(&whole, ranges))))).unwrap();
    let join = |text: &[u8]| {
        let pieces = treepack::LoadOptions::new().open_reader(text).unwrap();
        let tile = |(ranges, (_, array)): (&[Range<usize>; 2], (_, &Array))| Tile {
            offset: vec![ranges[0].start, ranges[1].start],
            array: array.clone(),
        };
        Tiles::join(&[40, 9], cuts.iter().zip(pieces.arrays()).map(tile).collect()).unwrap()
    };
    for ranges in [[0..40, 0..9], [1..38, 2..7]] {
        assert_eq!(
            join(&saved).slice(&ranges).unwrap().to_vec::<u32>().unwrap(),
            Vec::from_iter(part(&whole, &ranges))
        );
    }
    let damaged = String::from_utf8(saved).unwrap().replacen("AAAAAAEA", "AAAAAAIA", 1);
    assert_eq!(join(damaged.as_bytes()).to_vec::<u32>().unwrap_err().kind(), treepack::ErrorKind::Checksum);
}
