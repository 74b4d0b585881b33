//! `restore_into`.

use ndarray::{Array2, ShapeBuilder, s};
use treepack::{Array, DifferenceKind, ErrorKind, Target, Targets, Value};
use treepack_tests::{array_of, assert_fails, noise};

#[test]
fn buffers_of_any_layout_are_filled_in_place() {
    let matrix = Array2::from_shape_fn((700, 500), |(row, column)| (row * 500 + column) as i32);
    let big_endian = matrix.iter().flat_map(|element| element.to_be_bytes()).collect();
    let tree = Value::dict([
        ("matrix", Array::from(&matrix)),
        ("big", array_of(">i4", &[700, 500], big_endian)),
        ("mask", array_of("bool", &[3], vec![0, 1, 7])),
        ("raw", array_of("float8_e5m2", &[2, 2], noise(4, 1))),
    ]);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.json");
    treepack::save(&file, &tree).unwrap();

    let (mut c, mut fortran, mut wide) = (
        Array2::<i32>::zeros((700, 500)),
        Array2::<i32>::zeros((700, 500).f()),
        Array2::from_elem((700, 1000), -1),
    );
    let (mut flat, mut mask, mut raw) = (vec![0i32; 350_000], vec![true; 3], [0; 4]);
    let targets = Targets::new()
        .with("/matrix", &mut c)
        .with("/big", &mut fortran)
        .with("/matrix", wide.slice_mut(s![.., ..;2]))
        .with("/big", Target::from_slice(&[700, 500], &mut flat).unwrap())
        .with("/mask", &mut mask)
        .with("/raw", Target::from_bytes("float8_e5m2".parse().unwrap(), &[2, 2], &mut raw).unwrap());
    treepack::restore_into(&file, targets).unwrap();

    assert!(c == matrix && fortran == matrix && wide.slice(s![.., ..;2]) == matrix);
    assert!(wide.slice(s![.., 1..;2]).iter().all(|&untouched| untouched == -1));
    assert!(flat == matrix.as_slice().unwrap());
    assert_eq!(
        (mask.into_iter().map(u8::from).collect::<Vec<_>>(), raw.to_vec()),
        (vec![0, 1, 1], noise(4, 1))
    );
}

#[test]
fn every_mismatch_is_listed_before_any_buffer_is_touched() {
    let tree = Value::dict([("w", Array::from(vec![1f32, 2.0]).into()), ("step", Value::from(3))]);
    let (mut fits, mut long, mut doubles, mut scalar, mut absent) =
        (vec![0f32; 2], vec![0f32; 3], vec![0f64; 2], vec![0u8], vec![0u8]);
    let targets = Targets::new()
        .with("/w", &mut fits)
        .with("/w", &mut long)
        .with("/w", &mut doubles)
        .with("/step", &mut scalar)
        .with("/v", &mut absent);
    let error = tree.restore_into(targets).unwrap_err();

    let kinds: Vec<_> = error.mismatches().iter().map(|mismatch| mismatch.kind()).collect();
    assert_eq!(
        kinds,
        [DifferenceKind::Shape, DifferenceKind::DType, DifferenceKind::Node, DifferenceKind::Missing]
    );
    let message = "4 of 5 buffers do not fit the tree:
  /w: expected float32[3], found float32[2]
  /w: expected float64[2], found float32[2]
  /step: expected uint8[1], found 3
  /v: expected uint8[1], found nothing";
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Mismatch, message));
    assert_eq!(fits, [0.0; 2]);
    assert_fails(Target::from_slice(&[3], &mut fits), ErrorKind::Invalid, "has 3 elements, but the slice 2");
}

#[test]
fn a_restore_with_no_buffers_is_an_error() {
    let tree = Value::dict([("w", Array::from(vec![1f32]))]);
    assert_fails(tree.restore_into(Targets::new()), ErrorKind::Mismatch, "nothing would be restored");
}
