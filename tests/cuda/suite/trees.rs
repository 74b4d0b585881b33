//! Device arrays in a `Value`, and trees that mix the host and several GPUs.

use ndarray::Array1;
use serde::{Deserialize, Serialize};
use treepack::cuda::{Device, DynDeviceArray};
use treepack::{Array, DeviceArray, ErrorKind, LoadOptions, Placement, Value};
use treepack_tests::{array_of, every_node, noise};

use crate::harness::*;

pub fn gpu_of(node: &Value) -> Option<usize> {
    use treepack::cuda::cudarc::driver::DeviceSlice;
    let array = DynDeviceArray::try_from(node.as_array()?.clone()).ok()?;
    Some(array.as_bytes().stream().context().ordinal())
}

#[test]
fn a_tree_may_mix_the_host_and_several_gpus() {
    #[derive(Serialize, Deserialize)]
    struct OnHost(#[serde(with = "treepack::ndarray")] Array1<u8>);
    on_every_driver(|| {
        let (streams, mut mixed, mut expected) = ([0, second_gpu()].map(new_stream), Vec::new(), Vec::new());
        // Host arrays that are copied, staged and lent, between device arrays that are lent and owned.
        for (on_host, on_gpu) in [(10, 10), (100_000, SLOT), (3 << 20, 5), (900_000, SLOT / 2), (900_000, 1)]
        {
            let [a, b, c] = [(on_host, 1), (on_gpu, 2), (on_gpu, 3)].map(|(len, seed)| noise(len, seed));
            mixed.push((
                OnHost(a.clone().into()),
                upload(&streams[0], &b),
                Value::from(upload(&streams[1], &c)),
            ));
            expected.push((Array::from(a), marked(b), marked(c)));
        }
        assert_saves_as(&mixed, &expected);

        let options = LoadOptions::new().device(&streams[1]);
        mixed = options.from_slice(&treepack::to_vec(&expected).unwrap()).unwrap();
        assert!(
            mixed.iter().all(|(_, typed, tree)| gpu_of(tree) == Some(second_gpu())
                && *typed.as_slice().stream() == streams[1])
        );
        assert_saves_as(&mixed, &expected);
    });
}

#[test]
fn any_dtype_and_hint_survive_a_stay_on_the_gpu() {
    on_every_driver(|| {
        let mut tree = every_node();
        for (path, array) in every_node().arrays().filter(|(_, array)| array.hint() != Some("complex")) {
            tree[&path] = marked(array.clone()).into();
        }
        tree["/host"] = marked(array_of("bool", &[2], vec![1, 200])).into();
        let loaded: Value =
            LoadOptions::new().device(Device::Gpu(0)).from_slice(&treepack::to_vec(&tree).unwrap()).unwrap();
        for (path, array) in loaded.arrays() {
            assert_eq!(gpu_of(&loaded[&path]).is_some(), array.placement() == Placement::Device, "{path}");
        }
        assert_saves_as(&loaded, &tree);
        assert_eq!(loaded, tree);
    });
}

#[test]
fn an_array_on_the_gpu_can_be_read_like_any_other() {
    on_every_driver(|| {
        let numbers: Vec<_> = (0..1_000_000).collect::<Vec<i32>>();
        let (on_host, stream) = (Value::from(marked(numbers.clone())), every_stream().swap_remove(3));
        let on_gpu = || Value::from(upload(&stream, &numbers));
        assert!(on_host == on_gpu() && on_gpu() == on_host);
        assert!(on_gpu().into_array().unwrap().to_vec::<i32>().unwrap() == numbers);
        assert_eq!(on_gpu().into_array().unwrap().stats().unwrap().unwrap().max(), Some(999_999.into()));
        assert!(treepack::to_value(&upload(&stream, &numbers)).unwrap() == on_host);

        let mut tree = on_gpu();
        tree.load().unwrap();
        assert_eq!(gpu_of(&tree), Some(0));
    });
}

#[test]
fn the_untyped_form_converts_both_ways() {
    on_every_driver(|| {
        let bytes = new_stream(0).clone_htod(&[1u8, 2]).unwrap();
        let swapped = DynDeviceArray::from_bytes(">u2".parse().unwrap(), &[1], bytes).unwrap();
        assert_saves_as(&swapped, &marked(array_of(">u2", &[1], vec![1, 2])));
        assert_eq!(swapped.clone().into_typed::<i16>().unwrap_err().kind(), ErrorKind::Mismatch);

        let native = DynDeviceArray::from(swapped.into_typed::<u16>().unwrap());
        let shared = native.clone().into_typed::<u16>().unwrap();
        let moved = DeviceArray::<u16>::from_array(native.into(), Device::Gpu(second_gpu())).unwrap();
        assert_eq!([download(&shared), download(&moved)], [[0x102], [0x102]]);
        assert_eq!(moved.as_slice().ordinal(), second_gpu());

        let loaded: DynDeviceArray =
            treepack::from_slice(&treepack::to_vec(&Value::bytes([5])).unwrap()).unwrap();
        assert_eq!(format!("{loaded:?}"), "uint8[1] on device as bytes");
        assert_eq!(DynDeviceArray::try_from(marked(vec![1u8])).unwrap_err().kind(), ErrorKind::Mismatch);
    });
}

#[test]
fn a_dtype_that_is_held_as_bytes_can_be_restored_into_and_taken_out() {
    on_every_driver(|| {
        let eighths = |bytes: [u8; 2]| Value::from(marked(array_of("float8_e4m3fn", &[2], bytes.to_vec())));
        let mut array: DynDeviceArray = treepack::from_value(eighths([1, 2])).unwrap();
        let (mut shared, dtype) = (array.clone(), array.as_array().dtype().clone());
        assert!(shared.as_bytes_mut().is_none());
        let before = shared.into_bytes().unwrap();

        let target = treepack::cuda::byte_target(dtype, &[2], array.as_bytes_mut().unwrap()).unwrap();
        eighths([3, 4]).restore_into(treepack::Targets::new().with("", target)).unwrap();
        assert_eq!(
            [before, array.into_bytes().unwrap()].map(|bytes| download(&bytes.into())),
            [[1, 2], [3, 4]]
        );
    });
}

#[test]
fn device_arrays_go_through_the_binary_formats() {
    on_every_driver(|| {
        // The odd length first makes safetensors put the data in another order than the tree's.
        let (stream, bytes, numbers) =
            (new_stream(0), noise(SLOT + 3, 1), (0..100_000).collect::<Vec<i64>>());
        let state = (
            upload(&stream, &bytes),
            Array::from(vec![1u16]),
            upload(&stream, &numbers),
            treepack::from_value::<DeviceArray<f32>>(Array::from(Vec::<f32>::new()).into()).unwrap(),
        );
        let expected =
            (marked(bytes), Array::from(vec![1u16]), marked(numbers.clone()), marked(Vec::<f32>::new()));
        for options in treepack_tests::files::containers() {
            let file = options.to_vec(&state).unwrap();
            assert!(file == options.to_vec(&expected).unwrap());
            let loaded: (DeviceArray<u8>, Array, DeviceArray<i64>, DeviceArray<f32>) =
                treepack::from_slice(&file).unwrap();
            assert_saves_as(&loaded, &expected);
        }
        let npy = treepack::SaveOptions::new().format(treepack::Format::Npy).to_vec(&state.2).unwrap();
        assert!(download::<i64>(&treepack::from_slice(&npy).unwrap()) == numbers);
        let fortran = treepack_tests::files::npy_of("u1", true, "2, 3", &[1, 4, 2, 5, 3, 6]);
        assert_eq!(download::<u8>(&treepack::from_slice(&fortran).unwrap()), [1, 2, 3, 4, 5, 6]);
    });
}
