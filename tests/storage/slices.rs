//! Tiles and slices, against ndarray's.

use std::ops::Range;

use ndarray::{ArrayD, Slice};
use proptest::prelude::*;
use treepack::ErrorKind::Checksum;
use treepack::{Array, Format, SaveOptions, Value};
use treepack_codec::format::{Tile, join_tiles};
use treepack_tests::assert_fails;
use treepack_tests::files::{npy_of, zip_file};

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
        let [npz, npy] = in_fortran_order(&whole).map(|file| opened(&file));
        for source in [join_tiles(&shape, tiles.clone()).unwrap(), array(&whole), opened(&saved), npz, npy] {
            let found = source.slice(&outer).unwrap().slice(&inner).unwrap();
            let expected = array(&part(&part(&whole, &outer), &inner));
            prop_assert_eq!(found.to_vec::<u32>().unwrap(), expected.to_vec::<u32>().unwrap());
            prop_assert_eq!(treepack::to_vec(&found).unwrap(), treepack::to_vec(&expected).unwrap());
        }
        tiles.retain(|tile| !tile.array.is_empty());
        let taken = tiles.swap_remove(choices[0] % tiles.len());
        assert_fails(join_tiles(&shape, tiles.clone()), treepack::ErrorKind::Invalid, "no piece");
        tiles.extend([taken.clone(), taken]);
        assert_fails(join_tiles(&shape, tiles), treepack::ErrorKind::Invalid, "pieces overlap");
    }
}

fn opened(file: &[u8]) -> Array {
    treepack::LoadOptions::new().open_reader(file).unwrap().arrays().next().unwrap().1.clone()
}

/// An .npz, which has a checksum, and a .npy, both in Fortran order.
fn in_fortran_order(whole: &ArrayD<u32>) -> [Vec<u8>; 2] {
    let shape: String = whole.shape().iter().map(|len| format!("{len},")).collect();
    let data: Vec<_> = whole.t().iter().flat_map(|element| element.to_le_bytes()).collect();
    let npy = npy_of("<u4", true, &shape, &data);
    [zip_file(&[("a.npy", &npy)]), npy]
}

#[test]
fn a_slice_is_checked_against_all_of_its_array_however_it_is_read() {
    let whole = counting(&[700, 601]);
    let save = |options: SaveOptions| options.to_vec(&array(&whole)).unwrap();
    let npz = || SaveOptions::new().format(Format::Npz);
    let [fortran, _] = in_fortran_order(&whole);
    let windows = [[0..2, 0..601], [698..700, 5..9], [0..700, 600..601], [1..699, 1..600]];
    for (file, is_deflated) in [
        (save(SaveOptions::new()), false),
        (save(npz()), false),
        (save(SaveOptions::new().format(Format::Safetensors)), false),
        (fortran, false),
        (save(npz().deflate(true)), true),
    ] {
        for window in &windows {
            let (slice, expected) = (opened(&file).slice(window).unwrap(), array(&part(&whole, window)));
            assert!(slice.has_checksum() && slice.bytes().unwrap() == expected.bytes().unwrap());
            assert!(treepack::to_vec(&slice).unwrap() == treepack::to_vec(&expected).unwrap());
        }
        for at in [file.len() / 10, file.len() * 9 / 10].into_iter().filter(|_| !is_deflated) {
            let mut damaged = file.clone();
            damaged[at] = if damaged[at] == b'A' { b'B' } else { b'A' };
            for window in &windows {
                let slice = opened(&damaged).slice(window).unwrap();
                let corner = slice.slice(&[0..1, 0..1]).unwrap();
                for slice in [slice, corner] {
                    assert_fails(slice.bytes().map(drop), Checksum, "the data is damaged");
                    assert_fails(
                        treepack::to_writer(std::io::sink(), &slice),
                        Checksum,
                        "the data is damaged",
                    );
                    assert_fails(Value::from(slice).verify(), Checksum, "the data is damaged");
                }
            }
        }
    }
}

#[test]
fn a_large_slice_in_fortran_order_is_put_together_from_slabs() {
    // With elements of 4 KiB, a slab is part of the first stored axis, of the second, and of the third.
    const WORDS: usize = 1024;
    for shape in [[9, 20, 31], [70, 70, 3], [4500, 2, 2]] {
        let whole = counting(&shape);
        let widened = |elements: Vec<u32>| -> Vec<u8> {
            elements.iter().map(|element| element.to_le_bytes().repeat(WORDS)).collect::<Vec<_>>().concat()
        };
        let text = format!("{}, {}, {}", shape[0], shape[1], shape[2]);
        let npy = npy_of("|V4096", true, &text, &widened(whole.t().iter().copied().collect()));
        let window = [1..shape[0], 0..shape[1], 0..shape[2]];
        let slice = opened(&zip_file(&[("a.npy", &npy)])).slice(&window).unwrap();
        assert!(slice.byte_len() > 16 << 20);
        assert!(slice.into_bytes().unwrap() == widened(Vec::from_iter(part(&whole, &window))));
    }
}

#[test]
fn a_slice_of_tiles_is_right_when_it_is_read_in_pieces() {
    let (whole, window) = (counting(&[900, 1000]), [3..899, 7..990]);
    let joined = join_tiles(&[900, 1000], tiles(&whole, &[(0, 1, 400), (1, 0, 500)])).unwrap();
    let (found, expected) = (joined.slice(&window).unwrap(), array(&part(&whole, &window)));
    assert!(treepack::to_vec(&found).unwrap() == treepack::to_vec(&expected).unwrap());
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
        join_tiles(&[40, 9], cuts.iter().zip(pieces.arrays()).map(tile).collect()).unwrap()
    };
    for ranges in [[0..40, 0..9], [1..38, 2..7]] {
        assert_eq!(
            join(&saved).slice(&ranges).unwrap().to_vec::<u32>().unwrap(),
            Vec::from_iter(part(&whole, &ranges))
        );
    }
    let damaged = String::from_utf8(saved).unwrap().replacen("AAAAAAEA", "AAAAAAIA", 1);
    assert_eq!(join(damaged.as_bytes()).to_vec::<u32>().unwrap_err().kind(), Checksum);
}
