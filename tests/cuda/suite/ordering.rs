//! Copies against the caller's own work, and the caller's context.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use treepack::checkpoint::PartialRestore;
use treepack::cuda::Device;
use treepack::cuda::cudarc::driver::sys::CUresult;
use treepack::cuda::cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DriverError, result,
};
use treepack::{Array, CheckpointManager, DeviceArray, LoadOptions, SaveOptions, Targets, Value};
use treepack_tests::noise;

use crate::harness::*;

const LEN: usize = 1 << 20;

/// Queues at least 200 ms of work on a GPU whose memory takes up to 5 TB/s.
fn keep_busy(stream: &Arc<CudaStream>) -> CudaSlice<u8> {
    let takes_time = is_real() && std::env::var_os("TREEPACK_TEST_REHEARSAL").is_none();
    let mut scratch = stream.alloc_zeros::<u8>(if takes_time { 1 << 32 } else { 1 }).unwrap();
    // Many more would fill the driver's queue, and the last launch would wait for the first.
    (0..250).for_each(|_| stream.memset_zeros(&mut scratch).unwrap());
    scratch
}

/// Queues a write of `byte` behind enough work that a GPU has not reached it when this returns.
fn write_late(stream: &Arc<CudaStream>, byte: u8, to: &mut impl DevicePtrMut<u8>) -> [CudaSlice<u8>; 2] {
    let source = stream.clone_htod(&vec![byte; LEN]).unwrap();
    let scratch = keep_busy(stream);
    stream.memcpy_dtod(&source, to).unwrap();
    // Freeing them may wait for the stream.
    [source, scratch]
}

fn saved_without_the_wait(array: &DeviceArray<u8>) -> Vec<u8> {
    let text = SaveOptions::new().wait_for_gpu(false).to_vec(array).unwrap();
    treepack::from_slice::<Array>(&text).unwrap().into_vec().unwrap()
}

pub fn save_after_work_on_the_arrays_stream() {
    for stream in every_stream() {
        let mut array = upload(&stream, &vec![0u8; LEN]);
        let _kept = write_late(&stream, 7, &mut array.as_view_mut());
        assert!(saved_without_the_wait(&array) == vec![7; LEN]);
    }
}

#[test]
fn a_save_waits_for_the_work_on_the_arrays_stream() {
    on_every_driver(save_after_work_on_the_arrays_stream);
}

pub fn save_after_work_on_another_stream() {
    let context = CudaContext::new(0).unwrap();
    let [own, other] = [(); 2].map(|()| context.new_stream().unwrap());
    let loaded = treepack::from_slice(&treepack::to_vec(&marked(vec![0u8; LEN])).unwrap()).unwrap();
    for mut array in [upload(&own, &vec![0u8; LEN]), loaded] {
        let _kept = write_late(&other, 7, &mut array.as_view_mut());
        assert!(saved_without_the_wait(&array) == vec![7; LEN]);
    }
}

#[test]
fn a_save_waits_for_what_cudarc_tracked_on_another_stream() {
    on_every_driver(save_after_work_on_another_stream);
}

/// Gives `work` an array of zeros, which a stream that nothing orders is about to fill with sevens.
fn beside_a_side_stream<T>(work: impl FnOnce(&mut DeviceArray<u8>) -> T) -> (T, Vec<u8>) {
    let context = untracked_context();
    let [own, side] = [(); 2].map(|()| context.new_stream().unwrap());
    let mut array = upload(&own, &vec![0u8; LEN]);
    // Pinning may wait for the GPU, so that is done first.
    assert!(saved_without_the_wait(&array) == vec![0; LEN]);
    let _kept = write_late(&side, 7, &mut array.as_view_mut());
    let result = work(&mut array);
    side.synchronize().unwrap();
    (result, download(&array))
}

pub fn save_after_work_on_a_side_stream() {
    let save = |array: &mut DeviceArray<u8>| treepack::from_slice(&treepack::to_vec(array).unwrap()).unwrap();
    let snapshot = |array: &mut DeviceArray<u8>| {
        let folder = tempfile::tempdir().unwrap();
        let mut manager = CheckpointManager::new(&folder).unwrap();
        manager.save(1, array).and_then(|()| manager.restore(1)).unwrap().unwrap().tree
    };
    let saved: [Vec<u8>; 3] = [
        beside_a_side_stream(save).0,
        beside_a_side_stream(snapshot).0,
        beside_a_side_stream(|array| array.to_vec().unwrap()).0,
    ];
    assert!(saved.iter().all(|saved| *saved == vec![7; LEN]));
}

#[test]
fn a_save_waits_for_a_side_stream() {
    on_every_driver(save_after_work_on_a_side_stream);
}

#[test]
fn without_that_wait_it_gets_the_old_data() {
    let control = || assert!(beside_a_side_stream(|array| saved_without_the_wait(array)).0 == vec![0; LEN]);
    if is_real() { alone(control) } else { on_stand_in(Settings::default(), control) }
}

pub fn restore_after_work_on_a_side_stream() {
    let saved = Value::dict([("w", marked(vec![8u8; LEN]))]);
    let whole = |array: &mut DeviceArray<u8>| saved.restore_into(Targets::new().with("w", array)).unwrap();
    let partial = |array: &mut DeviceArray<u8>| {
        PartialRestore::new().restore_into(&saved, Targets::new().with("w", array)).unwrap()
    };
    assert!(beside_a_side_stream(whole).1 == vec![8; LEN] && beside_a_side_stream(partial).1 == vec![8; LEN]);
}

#[test]
fn a_restore_waits_for_a_side_stream() {
    on_every_driver(restore_after_work_on_a_side_stream);
}

/// By the array's address, so that cudarc's tracking cannot help.
fn read_on(other: &CudaStream, array: &DeviceArray<u8>) -> Vec<u8> {
    let (slice, mut found) = (array.as_slice(), vec![0u8; array.as_slice().len()]);
    let address = slice.device_ptr(slice.stream()).0;
    // SAFETY: both sides have this length, and the stream is waited for.
    unsafe { result::memcpy_dtoh_async(&mut found, address, other.cu_stream()) }
        .and(other.synchronize())
        .unwrap();
    found
}

pub fn load_and_read_on_another_stream() {
    let (stream, other) = (new_stream(0), new_stream(0));
    for data in [noise(4 * SLOT, 1), noise(1000, 2)] {
        let text = treepack::to_vec(&marked(data.clone())).unwrap();
        let _kept = keep_busy(&stream);
        assert!(read_on(&other, &LoadOptions::new().device(&stream).from_slice(&text).unwrap()) == data);
    }
}

#[test]
fn the_copy_of_a_shared_array_is_ready_for_any_stream() {
    on_every_driver(|| {
        let (stream, other) = (new_stream(0), new_stream(0));
        let (tree, _kept) = (Value::from(upload(&stream, &[5u8; 10])), keep_busy(&stream));
        assert_eq!(read_on(&other, &treepack::from_value(tree.clone()).unwrap()), [5; 10]);
    });
}

#[test]
fn another_thread_waits_for_the_per_thread_stream_that_did_the_work() {
    on_every_driver(|| {
        let stream = CudaContext::new(0).unwrap().per_thread_stream();
        let mut array = upload(&stream, &vec![0u8; LEN]);
        let _kept = write_late(&stream, 7, &mut array.as_view_mut());
        std::thread::scope(|scope| {
            drop(scope.spawn(|| assert!(saved_without_the_wait(&array) == vec![7; LEN])))
        });

        let _kept = write_late(&stream, 9, &mut array.as_view_mut());
        let restore =
            || Value::from(marked(vec![8u8; LEN])).restore_into(Targets::new().with("", &mut array));
        std::thread::scope(|scope| scope.spawn(restore).join()).unwrap().unwrap();
        assert!(download(&array) == vec![8; LEN]);
    });
}

#[test]
fn an_error_that_cudarc_kept_from_earlier_is_left_for_the_caller() {
    on_every_driver(|| {
        let (array, earlier) =
            (upload(&new_stream(0), &[1u8]), Err(DriverError(CUresult::CUDA_ERROR_INVALID_CONTEXT)));
        array.as_slice().context().record_err(earlier);
        assert_saves_as(&array, &marked(vec![1u8]));
        assert_eq!(array.as_slice().context().check_err(), earlier);
    });
}

#[test]
fn a_loaded_array_is_ready_for_any_stream() {
    on_every_driver(load_and_read_on_another_stream);
}

#[test]
fn a_restore_comes_after_the_work_on_its_buffer() {
    on_every_driver(|| {
        for stream in every_stream() {
            let mut array = upload(&stream, &vec![0u8; LEN]);
            let _kept = write_late(&stream, 7, &mut array.as_view_mut());
            Value::from(marked(vec![8u8; LEN])).restore_into(Targets::new().with("", &mut array)).unwrap();
            assert!(download(&array) == vec![8; LEN]);
        }
    });
}

pub fn save_arrays_that_are_freed_at_once() {
    struct Made(Arc<CudaStream>, u8);
    impl Serialize for Made {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            upload(&self.0, &[self.1; 1000]).serialize(serializer)
        }
    }
    for stream in every_stream() {
        assert_saves_as(
            &[1, 2, 3].map(|byte| Made(stream.clone(), byte)),
            &[1u8, 2, 3].map(|byte| marked(vec![byte; 1000])),
        );
    }
}

#[test]
fn an_array_may_be_freed_as_soon_as_it_has_been_lent() {
    on_every_driver(save_arrays_that_are_freed_at_once);
}

#[test]
fn the_callers_context_is_left_as_it_was_on_any_thread() {
    on_every_driver(|| {
        let (array, other) = (upload(&new_stream(0), &[1u8; 10]), CudaContext::new(second_gpu()).unwrap());
        let work = || {
            let before = result::ctx::get_current().unwrap();
            let text = treepack::to_vec(&array).unwrap();
            let tree: Value = LoadOptions::new().device(Device::Gpu(0)).from_slice(&text).unwrap();
            drop((tree, treepack::from_slice::<DeviceArray<u8>>(&text).unwrap()));
            treepack::cuda::release_buffers();
            assert_eq!(result::ctx::get_current().unwrap(), before);
            before.is_some()
        };
        other.bind_to_thread().unwrap();
        assert_eq!([work(), std::thread::scope(|scope| scope.spawn(work).join().unwrap())], [true, false]);
    });
}

#[test]
fn several_threads_may_save_and_load_at_once() {
    on_every_driver(|| {
        let round_trip = |seed| {
            let data = noise(SLOT + 1000, seed);
            let text = treepack::to_vec(&upload(&new_stream(0), &data)).unwrap();
            assert!(download(&treepack::from_slice::<DeviceArray<u8>>(&text).unwrap()) == data);
        };
        rayon::scope(|scope| (0..4).for_each(|seed| scope.spawn(move |_| round_trip(seed))));
    });
}
