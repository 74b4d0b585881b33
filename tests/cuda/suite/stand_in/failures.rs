//! Every driver call failing in turn, memory running out, and no GPU.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use treepack::cuda::cudarc::driver::{CudaContext, result};
use treepack::cuda::{Device, release_buffers};
use treepack::{DeviceArray, ErrorKind, LoadOptions, Result, SaveOptions, Targets, Value};
use treepack_tests::{assert_mentions, noise, short_or_full};

use crate::choosing::host_and_device;
use crate::harness::*;

fn failed_call(counts: &Counts) -> &str {
    std::str::from_utf8(&counts.failed_call).unwrap().trim_end_matches('\0')
}

/// Runs `work` with its first driver call failing, then its second, and so on. Each run must give the
/// driver's error or a result that `check` accepts, and leave nothing behind.
fn fail_each_call<T>(mode: Settings, mut work: impl FnMut() -> Result<T>, check: impl Fn(Option<T>)) {
    let mut errors = 0;
    for failing_call in 1.. {
        release_buffers();
        let (mut expected, context) = (report(true).live, result::ctx::get_current().unwrap());
        let (result, counts) = counting(Settings { failing_call, ..mode }, &mut work);
        let call = format!("call {failing_call}, {}", failed_call(&counts));
        assert_eq!((counts.violations, result::ctx::get_current().unwrap()), (0, context), "{call}");
        if let Err(error) = &result {
            assert_eq!(error.kind(), ErrorKind::Device, "{call}: {error}");
            assert_mentions(error, "the failure that the test asked for");
            errors += 1;
        }
        let message = result.as_ref().err().map(ToString::to_string).unwrap_or_default();
        check(result.ok());
        release_buffers();
        let live = report(true).live;
        // cudarc loses an allocation if it then cannot make the slice's events, and its hold on a context
        // if it cannot ask about the GPU. Nothing outside it can reach either.
        match failed_call(&counts) {
            "cuDeviceGetAttribute" => expected.context_holds += 1,
            _ if message.contains("cannot allocate") && !failed_call(&counts).contains("Alloc") => {
                expected.device_bytes = live.device_bytes;
            }
            _ => {}
        }
        assert_eq!(live, expected, "{call}");
        if counts.calls < failing_call {
            return assert!(errors > 10 && message.is_empty(), "{errors} errors");
        }
    }
}

/// With no check for leaks at the end, since `fail_each_call` makes its own.
fn sweeping(test: impl Fn(Settings) + Sync) {
    for is_eager in [false, true].into_iter().take(short_or_full(1, 2)) {
        let mode = Settings { is_eager, ..Settings::default() };
        alone(|| {
            configure(mode);
            test(mode);
        });
    }
}

/// Small arrays that share a slot, and one that takes the ring round.
fn data() -> [Vec<u8>; 3] {
    [noise(10, 1), noise(3 * SLOT + 10, 2), noise(20_000, 3)]
}

#[test]
fn a_save_that_fails_leaves_the_old_file() {
    sweeping(|mode| {
        let (data, folder) = (data(), tempfile::tempdir().unwrap());
        let state = (
            upload(&new_stream(1), &data[0]),
            upload(&new_stream(0), &data[1]),
            Value::from(upload(&new_stream(0), &data[2])),
        );
        let (file, expected) =
            (folder.path().join("state.json"), treepack::to_vec(&data.map(marked)).unwrap());
        fs::write(&file, "old").unwrap();
        let check = |saved: Option<()>| {
            assert!(fs::read(&file).unwrap() == if saved.is_some() { &expected[..] } else { b"old" });
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
            fs::write(&file, "old").unwrap();
        };
        fail_each_call(mode, || SaveOptions::new().sync(false).save(&file, &state), check);
    });
}

#[test]
fn a_load_that_fails_leaves_nothing() {
    type State = (DeviceArray<u8>, DeviceArray<u8>, Value);
    sweeping(|mode| {
        let (data, untracked) = (data(), every_stream().swap_remove(5));
        let small = [noise(10, 1), noise(100_000, 2), noise(20_000, 3)];
        // The second opens its GPU too, and has cudarc's events to make.
        for (data, device) in [(data, Device::from(untracked)), (small, Device::Gpu(1))] {
            let text = treepack::to_vec(&data.clone().map(marked)).unwrap();
            let check = |loaded: Option<State>| {
                let Some((first, second, third)) = loaded else { return };
                assert!(
                    [download(&first), download(&second), third.into_array().unwrap().to_vec().unwrap()]
                        == data
                );
            };
            let context = CudaContext::new(0).unwrap();
            let check = |loaded| (check(loaded), context.bind_to_thread().unwrap()).0;
            fail_each_call(mode, || LoadOptions::new().device(device.clone()).from_slice(&text), check);
        }
    });
}

#[test]
fn a_restore_that_fails_says_so() {
    sweeping(|mode| {
        let (data, stream) = (noise(SLOT + 10, 1), new_stream(0));
        let array = std::cell::RefCell::new(upload(&stream, &vec![0u8; data.len()]));
        let tree = Value::from(marked(data.clone()));
        let check = |restored: Option<()>| {
            assert!(restored.is_none() || download(&array.borrow()) == data);
            stream.memset_zeros(&mut array.borrow_mut().as_view_mut()).unwrap();
        };
        fail_each_call(mode, || tree.restore_into(Targets::new().with("", &mut *array.borrow_mut())), check);
    });
}

#[test]
fn a_gpu_that_stops_for_good_is_an_error_and_no_panic() {
    alone(|| {
        configure(Settings::default());
        let text = treepack::to_vec(&marked(vec![1u8; 10])).unwrap();
        for failing_call in 1.. {
            let stream = new_stream(0);
            let round_trip = || {
                treepack::to_vec(&LoadOptions::new().device(&stream).from_slice::<DeviceArray<u8>>(&text)?)
            };
            let (result, counts) = counting(
                Settings { failing_call, failure_is_sticky: true, ..Settings::default() },
                round_trip,
            );
            match result {
                Ok(saved) => assert_eq!(saved, text),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Device),
            }
            if counts.calls < failing_call {
                break;
            }
        }
    });
}

#[test]
fn a_panic_in_the_middle_of_a_save_waits_for_the_copies() {
    in_both_modes(|_| {
        let array = upload(&new_stream(0), &vec![1u8; 4 * SLOT]);
        let options =
            SaveOptions::new().progress(|done, _| assert_eq!(done, 0, "the panic that the test asked for"));
        let panic = catch_unwind(AssertUnwindSafe(|| options.to_vec(&array))).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().contains("the panic that the test asked for"));
        assert_eq!(report(false).queued_bytes, 0);
    });
}

#[test]
fn running_out_of_memory_names_the_array_and_the_size() {
    #[derive(Debug, serde::Deserialize)]
    #[serde(untagged)]
    enum Lenient {
        Array(#[expect(dead_code)] DeviceArray<u8>),
        Anything(serde::de::IgnoredAny),
    }
    in_both_modes(|mode| {
        let capacity = report(true).live.device_bytes + 70_000;
        let load = || {
            LoadOptions::new().from_slice::<Vec<Lenient>>(
                &treepack::to_vec(&[1000, 10_000_000].map(|len| marked(vec![0u8; len]))).unwrap(),
            )
        };
        let error = counting(Settings { capacity, ..mode }, load).0.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Device);
        assert_mentions(&error, "cannot allocate 10000000 bytes on GPU 0: out of memory");
    });
}

#[test]
fn a_driver_with_no_gpu_is_like_no_driver() {
    on_stand_in(Settings { has_no_gpu: true, ..Settings::default() }, || {
        let tree: Value =
            LoadOptions::new().device(Device::GpuIfAvailable).from_slice(&host_and_device()).unwrap();
        assert_eq!((crate::trees::gpu_of(&tree["/1"]), treepack::cuda::device_count().unwrap()), (None, 0));
        let error = treepack::from_slice::<Vec<DeviceArray<u8>>>(&host_and_device()).unwrap_err();
        assert_mentions(&error, "there is no GPU 0: no CUDA-capable device");
    });
}
