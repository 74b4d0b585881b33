//! Waits and pinned memory, by counting.

use std::io::{self, Write};

use treepack::cuda::Device;
use treepack::{DeviceArray, LoadOptions, Targets, Value};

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
        assert_eq!((costs(first), later.map(costs)), ((1, 0, 1), [(1, 0, 0); 4]));
        assert_eq!(later[3].device_allocations, 0);
    });
}

#[test]
fn a_save_leaves_other_streams_alone_and_writes_while_copies_are_queued() {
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
        treepack::to_writer(&mut watcher, &array).unwrap();
        assert!(watcher.0 > Some(SLOT), "{:?}", watcher.0);
        assert_eq!(report(false).queued_bytes, 5);
    });
}
