//! Snapshots of device arrays, and partial restores into them.

use treepack::checkpoint::{CheckpointOptions, PartialRestore};
use treepack::{Array, CheckpointManager, DeviceArray, Targets, Value, bf16};
use treepack_tests::noise;

use crate::harness::*;
use crate::trees::gpu_of;

#[test]
fn device_arrays_may_be_overwritten_as_soon_as_save_returns() {
    on_every_driver(|| {
        let (folder, stream, lens) = (tempfile::tempdir().unwrap(), new_stream(0), [5, SLOT + 1001, 90_000]);
        let mut manager = CheckpointOptions::new().saves_in_flight(2).manager(&folder).unwrap();
        let mut arrays = lens.map(|len| upload(&stream, &vec![0u8; len]));
        for step in 0..4 {
            for array in &mut arrays {
                stream.memcpy_htod(&noise(array.as_slice().len(), step), &mut array.as_view_mut()).unwrap();
            }
            manager.save(step, &(&arrays, Value::from(upload(&stream, &[step])))).unwrap();
        }
        drop(arrays);
        for step in 0..4 {
            let expected = (lens.map(|len| marked(noise(len, step))), marked(vec![step]));
            assert_saves_as(&manager.open(step).unwrap().unwrap().tree, &expected);
        }
        let (loaded, _): (Vec<DeviceArray<u8>>, Value) = manager.restore(3).unwrap().unwrap().tree;
        assert_eq!(download(&loaded[0]), noise(5, 3));
    });
}

#[test]
fn stand_in_a_later_snapshot_pins_no_memory_and_waits_once_for_each_slot() {
    in_both_modes(|mode| {
        let (folder, stream) = (tempfile::tempdir().unwrap(), new_stream(0));
        let mut manager = CheckpointManager::new(&folder).unwrap();
        let arrays: Vec<_> = (0..200).map(|_| upload(&stream, &[1u8; 100_000])).collect();
        let costs = [0, 1].map(|step| {
            treepack::cuda::release_buffers();
            let (_, counts) =
                counting(mode, || manager.save(step, &arrays).and_then(|()| manager.wait()).unwrap());
            (counts.pinned_allocations, counts.host_waits, counts.device_waits, counts.calling_threads)
        });
        assert_eq!(costs, [(2, 2, 1, 1), (0, 2, 1, 1)]);
    });
}

#[test]
fn a_partial_restore_fills_device_arrays_where_they_are() {
    on_every_driver(|| {
        let (stream, saved) = (new_stream(0), Value::dict([("w", Array::from(vec![bf16::ONE; 3]))]));
        let (restore, mut typed) = (PartialRestore::new().cast_floats(true), upload(&stream, &[0f32; 3]));
        restore.restore_into(&saved, Targets::new().with("w", &mut typed)).unwrap();
        assert_eq!(download(&typed), [1.0; 3]);

        let mut tree = Value::dict([("w", upload(&stream, &[0f32; 3]))]);
        let clone = tree.clone();
        assert!(
            restore.restore_value(&saved, &mut tree).unwrap_err().to_string().contains("shared with a clone")
        );
        drop(clone);
        restore.restore_value(&saved, &mut tree).unwrap();
        assert!(gpu_of(&tree["w"]) == Some(0) && tree["w"] == marked(vec![1f32; 3]).into());
    });
}
