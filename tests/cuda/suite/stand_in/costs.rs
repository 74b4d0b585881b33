//! Waits and pinned memory, by counting.

use std::io::{self, Write};

use treepack::checkpoint::CheckpointOptions;
use treepack::cuda::Device;
use treepack::{DeviceArray, LoadOptions, SaveOptions, Targets, Value};
use treepack_tests::noise;

use crate::harness::*;

#[test]
fn a_thousand_biases_cost_one_wait_and_no_new_pinned_memory() {
    in_both_modes(|mode| {
        let stream = new_stream(0);
        let mut biases: Vec<_> = (0..1000).map(|index| upload(&stream, &[index; 768])).collect();
        let (text, first) = counting(mode, || treepack::to_vec(&biases).unwrap());
        let on_gpu = LoadOptions::new().device(Device::Gpu(0));
        let (tree, untyped) = counting(mode, || on_gpu.from_slice::<Value>(&text).unwrap());
        let later = [
            untyped,
            counting(mode, || treepack::to_vec(&tree).unwrap()).1,
            counting(mode, || on_gpu.from_slice::<Vec<DeviceArray<i32>>>(&text).unwrap()).1,
            counting(mode, || {
                let targets: Targets<'_> =
                    biases.iter_mut().enumerate().map(|(index, bias)| (index.to_string(), bias)).collect();
                on_gpu.open_reader(&text[..]).unwrap().restore_into(targets).unwrap();
            })
            .1,
        ];
        let costs = |counts: Counts| (counts.host_waits, counts.device_waits, counts.pinned_allocations);
        assert_eq!((costs(first), later.map(costs)), ((1, 1, 1), [0, 1, 0, 1].map(|waits| (1, waits, 0))));
        assert_eq!(later[3].device_allocations, 0);
    });
}

type OnTwoGpus = [[DeviceArray<u8>; 5]; 2];

#[test]
fn a_save_of_any_format_waits_once_for_each_gpu_and_aligns_every_copy() {
    on_stand_in(Settings::default(), || {
        let (folder, lens) = (tempfile::tempdir().unwrap(), [1, 70_001, 3, SLOT + 5, 999]);
        let mut arrays = [0, 1].map(|gpu| lens.map(|len| upload(&new_stream(gpu), &vec![1u8; len])));
        let mut check = |work: &mut dyn FnMut(&mut OnTwoGpus)| {
            let counts = counting(Settings::default(), || work(&mut arrays)).1;
            assert_eq!((counts.device_waits, counts.unaligned_copies), (2, 0));
        };
        for saves_in_flight in [0, 1] {
            let options = CheckpointOptions::new().saves_in_flight(saves_in_flight);
            check(&mut |arrays| {
                options.clone().manager(&folder).unwrap().save(saves_in_flight as u64, arrays).unwrap()
            });
        }
        let file = folder.path().join("state.json");
        check(&mut |arrays| treepack::save(&file, arrays).unwrap());
        check(&mut |arrays| {
            let places = arrays.as_flattened_mut().iter_mut().enumerate();
            let targets = places.map(|(index, array)| (format!("{}/{}", index / 5, index % 5), array));
            treepack::restore_into(&file, targets.collect()).unwrap();
        });
    });
}

#[test]
fn a_load_has_a_larger_ring_on_more_threads() {
    let data = [noise(5 * SLOT + 7, 1), noise(99, 2), noise(SLOT, 3)];
    let saved = Value::List(data.iter().map(|data| marked(data.clone()).into()).collect());
    for (threads, slots, is_eager) in [(2, 3, false), (8, 4, true), (32, 5, false)] {
        let (mode, pool) = (
            Settings { is_eager, ..Settings::default() },
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap(),
        );
        let restore = || {
            let mut arrays = data.each_ref().map(|data| upload(&new_stream(0), &vec![0u8; data.len()]));
            let targets = arrays.iter_mut().enumerate().map(|(index, array)| (index.to_string(), array));
            let counts = counting(mode, || saved.restore_into(targets.collect()).unwrap()).1;
            assert_eq!(counts.peak_pinned_bytes, slots * SLOT);
            assert!(arrays.each_ref().map(download) == data);
        };
        on_stand_in(mode, || pool.install(restore));
    }
}

#[test]
fn without_the_wait_a_save_leaves_other_streams_alone_and_writes_while_copies_are_queued() {
    struct Watcher(Option<usize>);
    impl Write for Watcher {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.get_or_insert_with(|| report(false).queued_bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    on_stand_in(Settings::default(), || {
        let (stream, busy) = (new_stream(0), new_stream(0));
        let (array, other) = (upload(&stream, &vec![1u8; 4 * SLOT]), upload(&busy, &[1u8; 5]));
        // SAFETY: the memory is only written, by a copy that cudarc waits for before it frees it.
        let mut pinned = unsafe { busy.context().alloc_pinned_with_flags::<u8>(5, 0) }.unwrap();
        busy.memcpy_dtoh(other.as_slice(), &mut pinned).unwrap();

        let mut watcher = Watcher(None);
        SaveOptions::new().wait_for_gpu(false).to_writer(&mut watcher, &array).unwrap();
        assert!(watcher.0 > Some(SLOT), "{:?}", watcher.0);
        assert_eq!(report(false).queued_bytes, 5);
    });
}
