//! The stand-in finds what it is there to find.

use std::panic::catch_unwind;

use treepack::cuda::cudarc::driver::result::stream::StreamKind;
use treepack::cuda::cudarc::driver::{CudaContext, DevicePtr, result};

use crate::harness::*;
use crate::{arrays, ordering};

fn fails(settings: Settings, test: fn()) -> bool {
    alone(|| {
        configure(settings);
        let failed = catch_unwind(test).is_err();
        report(true);
        failed
    })
}

#[test]
fn with_a_wait_removed_the_suite_fails() {
    let no_host_waits = Settings { skips_host_waits: true, ..Settings::default() };
    assert!(fails(no_host_waits, ordering::save_after_work_on_the_arrays_stream));
    assert!(fails(no_host_waits, ordering::load_and_read_on_another_stream));
    assert!(fails(
        Settings { skips_stream_waits: true, ..Settings::default() },
        ordering::save_after_work_on_another_stream
    ));
    assert!(!fails(Settings::default(), ordering::save_after_work_on_another_stream));
    let no_device_waits = Settings { skips_device_waits: true, ..Settings::default() };
    assert!(fails(no_device_waits, ordering::save_after_work_on_a_side_stream));
    assert!(fails(no_device_waits, ordering::restore_after_work_on_a_side_stream));
}

#[test]
fn memory_is_there_only_in_the_order_of_the_stream_that_allocated_it() {
    on_stand_in(Settings::default(), || {
        let context = untracked_context();
        let legacy = context.default_stream();
        // Only a blocking stream comes after the default one.
        for (kind, is_ordered) in [(StreamKind::NonBlocking, false), (StreamKind::Default, true)] {
            let (slice, other) =
                (legacy.alloc_zeros::<u8>(4).unwrap(), result::stream::create(kind).unwrap());
            // SAFETY: the stand-in checks the range, and ends a copy to ordinary memory at once.
            let read =
                || unsafe { result::memcpy_dtoh_async(&mut [1u8; 4], slice.device_ptr(&legacy).0, other) };
            assert_eq!(counting(Settings::default(), read).0.is_ok(), is_ordered);
            // SAFETY: it is not used again.
            unsafe { result::stream::destroy(other) }.unwrap();
        }
    });
}

#[test]
fn it_refuses_what_a_gpu_might_let_pass() {
    on_stand_in(Settings::default(), || {
        let stream = new_stream(0);
        // SAFETY: its content is never used as more than bytes.
        let slice = unsafe { stream.alloc::<u8>(4) }.unwrap();
        let address = slice.device_ptr(&stream).0;
        // SAFETY: the stand-in checks the range, and ends a copy to ordinary memory at once.
        let read =
            |out: &mut [u8]| unsafe { result::memcpy_dtoh_async(out, address, stream.cu_stream()) }.is_ok();
        let mut fresh = [0; 4];
        assert!(read(&mut fresh) && fresh != [0; 4]);

        let (were_served, counts) = counting(Settings::default(), || {
            let wrong_ranges = [read(&mut [0; 5]), read(&mut [])];
            let _other = CudaContext::new(1).unwrap();
            (wrong_ranges, read(&mut fresh))
        });
        assert_eq!((were_served, counts.violations), (([false; 2], false), 3));
    });
}

#[test]
fn a_gpu_with_no_stream_ordered_allocator_works_too() {
    let no_pools = Settings { has_no_pools: true, ..Settings::default() };
    on_stand_in(no_pools, arrays::empty_and_0_d_arrays_round_trip);
    on_stand_in(no_pools, ordering::save_arrays_that_are_freed_at_once);
}
