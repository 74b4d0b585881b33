//! An array in pieces on several GPUs.

use ndarray::{Array3, s};
use treepack::cuda::{DynDeviceArray, join};
use treepack::{Array, CheckpointManager, DeviceArray, ErrorKind};
use treepack_tests::assert_fails;

use crate::harness::*;

#[test]
fn pieces_on_any_axes_save_as_the_whole() {
    on_every_driver(|| {
        let shape = [3, 700, 2101];
        let whole = Array3::from_shape_vec(shape, (0..3 * 700 * 2101).collect::<Vec<u32>>()).unwrap();
        let expected = marked(Array::from_vec(&shape, whole.as_slice().unwrap().to_vec()).unwrap());
        let (folder, streams) = (tempfile::tempdir().unwrap(), [0, second_gpu()].map(new_stream));
        let mut manager = CheckpointManager::new(&folder).unwrap();
        for (step, cuts) in (0..).zip([[1, 700, 2101], [3, 700, 1000], [2, 333, 2100]]) {
            let pieces = (0..8).map(|corner: usize| {
                let side = |axis: usize| {
                    if corner >> axis & 1 == 0 { 0..cuts[axis] } else { cuts[axis]..shape[axis] }
                };
                let (piece, stream) =
                    (whole.slice(s![side(0), side(1), side(2)]), &streams[corner.count_ones() as usize % 2]);
                let array =
                    Array::from_vec(piece.shape(), piece.as_standard_layout().as_slice().unwrap().to_vec())
                        .unwrap();
                (
                    (0..3).map(|axis| side(axis).start).collect(),
                    DynDeviceArray::from_array(array, stream).unwrap(),
                )
            });
            let joined = join(&shape, pieces).unwrap();
            assert_saves_as(&joined, &expected);
            manager.save(step, &joined).unwrap();
            assert_saves_as(&manager.open(step).unwrap().unwrap().tree, &expected);
        }
    });
}

#[test]
fn pieces_that_leave_a_gap_are_refused() {
    on_every_driver(|| {
        let piece: DeviceArray<u8> = upload(&new_stream(0), &[1, 2]);
        assert_fails(
            join(&[3], [(vec![0], piece.into())]),
            ErrorKind::Invalid,
            "no piece has the element [2]",
        );
    });
}
