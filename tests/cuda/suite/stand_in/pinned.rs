//! Pinned memory: how much is pinned at once, when, and what happens if it cannot be.

use std::time::{Duration, Instant};

use treepack::cuda::{Device, release_buffers};
use treepack::{Array, CheckpointManager, DeviceArray, ErrorKind, LoadOptions, Value};
use treepack_tests::{assert_fails, noise};

use crate::harness::*;

fn on_gpu() -> Array {
    let text = treepack::to_vec(&marked(vec![7u8; 96])).unwrap();
    let array = LoadOptions::new().device(Device::Gpu(0)).from_slice(&text).unwrap();
    release_buffers();
    array
}

#[test]
fn where_pinning_fails_pageable_memory_serves() {
    on_stand_in(Settings { refuses_pinning: true, ..Settings::default() }, || {
        let (folder, data) = (tempfile::tempdir().unwrap(), noise(3 * SLOT + 1, 1));
        let (mut manager, array) = (CheckpointManager::new(&folder).unwrap(), upload(&new_stream(0), &data));
        assert_saves_as(&array, &marked(data.clone()));
        manager.save(1, &array).unwrap();
        assert!(download(&manager.restore::<DeviceArray<u8>>(1).unwrap().unwrap().tree) == data);
        assert_eq!(report(false).counts.pinned_allocations, 0);
    });
}

#[test]
fn a_first_snapshot_pins_one_block_or_none_if_it_has_been_prepared() {
    on_stand_in(Settings::default(), || {
        let (folder, stream) = (tempfile::tempdir().unwrap(), new_stream(0));
        let state =
            Value::List((0..9).map(|byte| upload(&stream, &vec![byte as u8; 5_000_001]).into()).collect());
        let wanted = report(false).live.pinned_bytes + 3 * SLOT;
        let pins_of_a_save = |step, mut manager: CheckpointManager, is_prepared: bool| {
            release_buffers();
            let start = Instant::now();
            while is_prepared && report(false).live.pinned_bytes < wanted {
                assert!(start.elapsed() < Duration::from_secs(60), "nothing was prepared");
                std::thread::sleep(Duration::from_millis(1));
            }
            let counts = counting(Settings::default(), || manager.save(step, &state).unwrap()).1;
            assert_eq!(report(false).live.pinned_bytes, wanted);
            counts.pinned_allocations
        };
        assert_eq!(pins_of_a_save(1, CheckpointManager::new(&folder).unwrap(), false), 1);

        let mut shown = CheckpointManager::new(&folder).unwrap();
        shown.prepare(&state).unwrap();
        assert_eq!(pins_of_a_save(2, shown, true), 0);

        let mut resumed = CheckpointManager::new(&folder).unwrap();
        resumed.restore::<Vec<DeviceArray<u8>>>(2).unwrap();
        assert_eq!(pins_of_a_save(3, resumed, true), 0);
        assert_saves_as(&treepack::load::<Value>(folder.path().join("step-00000003")).unwrap(), &state);
    });
}

#[test]
fn the_part_of_a_copy_that_did_not_start_is_never_lent() {
    in_both_modes(|mode| {
        let array = on_gpu();
        let (remote, mut failed_copies) = (array.source().remote().unwrap(), 0);
        for failing_call in 1..20 {
            let mut slot = remote.device().unwrap().new_slot().unwrap();
            let (started, counts) =
                counting(Settings { failing_call, ..mode }, || remote.start_read(0..96, &mut *slot));
            if counts.failed_call.starts_with(b"cuMemcpyDtoH") {
                assert_fails(started, ErrorKind::Device, "the failure that the test asked for");
                assert_fails(slot.wait().map(drop), ErrorKind::Device, "could not be started");
                failed_copies += 1;
            }
        }
        assert_eq!(failed_copies, 1);
    });
}
