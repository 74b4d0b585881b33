//! The driver does not initialise pinned memory. The stand-in poisons it, so a byte that is lent as it came shows.

use treepack::cuda::{Device, release_buffers};
use treepack::{Array, ErrorKind, LoadOptions};
use treepack_tests::assert_fails;

use crate::harness::*;

fn on_gpu() -> Array {
    let text = treepack::to_vec(&marked(vec![7u8; 96])).unwrap();
    let array = LoadOptions::new().device(Device::Gpu(0)).from_slice(&text).unwrap();
    release_buffers();
    array
}

#[test]
fn a_new_slot_lends_only_what_it_has_cleared_or_a_copy_has_filled() {
    in_both_modes(|_| {
        let array = on_gpu();
        let remote = array.source().remote().unwrap();
        let mut slot = remote.new_slot().unwrap();
        remote.start_read(0..96, &mut *slot).unwrap();
        assert!(slot.room() == vec![0; SLOT - 96]);
        assert_eq!(slot.wait().unwrap(), [7; 96]);
        slot.reopen().unwrap();
        assert!(slot.room()[..96].iter().all(|&byte| byte != 0xa5));
    });
}

#[test]
fn the_part_of_a_copy_that_did_not_start_is_never_lent() {
    in_both_modes(|mode| {
        let array = on_gpu();
        let (remote, mut failed_copies) = (array.source().remote().unwrap(), 0);
        for failing_call in 1..20 {
            let mut slot = remote.new_slot().unwrap();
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
