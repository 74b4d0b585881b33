//! Where a load goes.

use ndarray::Array1;
use treepack::cuda::{Device, device_count};
use treepack::{Array, DeviceArray, ErrorKind, Limits, LoadOptions, Value};
use treepack_tests::assert_mentions;

use crate::harness::*;
use crate::trees::gpu_of;

pub fn host_and_device() -> Vec<u8> {
    treepack::to_vec(&[Array::from(vec![1u8; 50_000]), marked(vec![2u8; 50_000])]).unwrap()
}

#[test]
fn a_value_goes_to_a_gpu_only_when_the_options_name_one() {
    on_every_driver(|| {
        let to = |device: Device| LoadOptions::new().device(device);
        for (options, gpu) in [
            (LoadOptions::new(), None),
            (to(Device::Host), None),
            (to(Device::GpuIfAvailable), Some(0)),
            (to(Device::Gpu(second_gpu())), Some(second_gpu())),
            (to(new_stream(second_gpu()).into()), Some(second_gpu())),
        ] {
            let tree: Value = options.from_slice(&host_and_device()).unwrap();
            assert_eq!([gpu_of(&tree["/0"]), gpu_of(&tree["/1"])], [None, gpu], "{options:?}");
            assert!(treepack::to_vec(&tree).unwrap() == host_and_device());
        }
    });
}

#[test]
fn the_target_type_decides() {
    #[derive(serde::Deserialize)]
    struct Swapped(DeviceArray<u8>, #[serde(with = "treepack::ndarray")] Array1<u8>);
    on_every_driver(|| {
        for (options, gpu) in
            [(LoadOptions::new(), 0), (LoadOptions::new().device(Device::Gpu(second_gpu())), second_gpu())]
        {
            let Swapped(first, second) = options.from_slice(&host_and_device()).unwrap();
            assert_eq!((first.as_slice().ordinal(), download(&first)[0], second[0]), (gpu, 1, 2));
        }
        let error =
            LoadOptions::new().device(Device::Host).from_slice::<Swapped>(&host_and_device()).err().unwrap();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Invalid, Some("/0")));
    });
}

#[test]
fn a_wrong_ordinal_is_an_error_that_gives_the_count() {
    on_every_driver(|| {
        let count = device_count().unwrap();
        for ordinal in [count, usize::MAX] {
            let error = LoadOptions::new()
                .device(Device::Gpu(ordinal))
                .from_slice::<Value>(&host_and_device())
                .unwrap_err();
            assert_eq!((error.kind(), error.path()), (ErrorKind::Device, Some("/1")));
            assert_mentions(&error, &format!("there is no GPU {ordinal}: the driver has {count}"));
        }
    });
}

#[test]
fn a_chosen_limit_covers_device_memory() {
    on_every_driver(|| {
        let load = |bytes| {
            let options = LoadOptions::new().limits(Limits::new().max_bytes(bytes));
            options
                .from_slice::<Vec<DeviceArray<u8>>>(&host_and_device())
                .map(|arrays| arrays.len())
                .map_err(|error| error.kind())
        };
        assert_eq!([load(90_000), load(110_000)], [Err(ErrorKind::Limit), Ok(2)]);
    });
}

#[test]
fn a_job_that_runs_on_a_thread_while_it_waits_in_a_load_is_no_part_of_that_load() {
    on_every_driver(|| {
        let json = serde_json::to_string(&marked(vec![1u8])).unwrap();
        let (sender, ordinals) = std::sync::mpsc::channel();
        // Progress is reported from where rayon would run such a job.
        let options = LoadOptions::new().device(Device::Gpu(second_gpu())).progress(move |_, _| {
            sender
                .send(serde_json::from_str::<DeviceArray<u8>>(&json).unwrap().as_slice().ordinal())
                .unwrap();
        });
        options.from_slice::<Vec<DeviceArray<u8>>>(&host_and_device()).unwrap();
        assert_eq!(ordinals.try_iter().max(), Some(0));
    });
}
