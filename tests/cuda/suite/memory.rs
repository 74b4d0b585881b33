//! Host memory, by counting allocations.

use treepack::{DeviceArray, LoadOptions, SaveOptions, Value};
use treepack_tests::counting::{Counting, peak_during};

use crate::harness::*;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn host_memory_stays_under_128_mib_and_one_thread_calls_the_driver() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct State {
        /// Reading it also reads ahead into the device arrays.
        on_host: treepack::Array,
        on_gpu: Vec<DeviceArray<u8>>,
    }
    on_every_driver(|| {
        let (stream, folder) = (new_stream(0), tempfile::tempdir().unwrap());
        let lens = [900_000; 100].into_iter().chain([150 << 20, 20 << 20]);
        let on_gpu = lens.map(|len| stream.alloc_zeros(len).unwrap().into()).collect();
        let (mut state, file) =
            (State { on_host: vec![1u8; 100_000].into(), on_gpu }, folder.path().join("a.json"));
        let check = |work: &mut dyn FnMut()| {
            treepack::cuda::release_buffers();
            let heap = if is_real() {
                peak_during(work).1
            } else {
                let (heap, counts) = counting(Settings::default(), || peak_during(work).1);
                assert!(counts.peak_pinned_bytes <= 5 * SLOT && counts.calling_threads == 1, "{counts:?}");
                heap
            };
            assert!(heap + 5 * SLOT < 128 << 20, "{heap} bytes");
        };
        check(&mut || SaveOptions::new().sync(false).save(&file, &state).unwrap());
        check(&mut || drop(treepack::load::<State>(&file).unwrap()));
        check(&mut || drop(LoadOptions::new().device(&stream).load::<Value>(&file).unwrap()));
        check(&mut || {
            let targets =
                state.on_gpu.iter_mut().enumerate().map(|(index, array)| (format!("on_gpu/{index}"), array));
            treepack::restore_into(&file, targets.collect()).unwrap();
        });
    });
}
