//! `DeviceArray`, views and foreign memory, as serde fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use treepack::cuda::cudarc::driver::{CudaContext, DevicePtr};
use treepack::cuda::{Device, DeviceElement, DeviceView, ForeignMemory};
use treepack::{Array, DeviceArray, Dialect, ErrorKind, LoadOptions, SaveOptions, Value, bf16, f16};
use treepack_tests::{array_of, assert_mentions, noise};

use crate::harness::*;

#[test]
fn every_element_type_comes_back() {
    fn check<T: DeviceElement + PartialEq + std::fmt::Debug>(elements: [T; 2]) {
        let array = DeviceArray::new(&[2, 1], new_stream(0).clone_htod(&elements).unwrap()).unwrap();
        assert_saves_as(&array, &marked(Array::from_vec(&[2, 1], elements.to_vec()).unwrap()));
        let loaded: DeviceArray<T> = treepack::from_slice(&treepack::to_vec(&array).unwrap()).unwrap();
        assert_eq!((loaded.shape(), download(&loaded)), (&[2, 1][..], elements.to_vec()));
        assert_eq!(loaded.to_vec().unwrap(), elements);
    }
    macro_rules! check_extremes {
        ($($type:ty)*) => { $(check([<$type>::MIN, <$type>::MAX]);)* };
    }
    on_every_driver(|| {
        check_extremes!(f32 f64 f16 bf16 i8 i16 i32 i64 u8 u16 u32 u64);
        check([true, false]);
    });
}

#[test]
fn arrays_that_straddle_slots_and_go_round_the_ring_come_back() {
    on_every_driver(|| {
        let stream = new_stream(0);
        let lens = [1, SLOT - 1, 95, SLOT - 200, 200, 2, 2 * SLOT + 1, 1_000_001, 7];
        let data: Vec<_> = lens.into_iter().zip(0..).map(|(len, seed)| noise(len, seed)).collect();
        let arrays: Vec<_> = data.iter().map(|bytes| upload(&stream, bytes)).collect();
        let on_host: Vec<_> = data.iter().cloned().map(marked).collect();
        for dialect in [Dialect::Native, Dialect::Jaxns] {
            let options = SaveOptions::new().dialect(dialect);
            let text = options.to_vec(&arrays).unwrap();
            assert!(text == options.to_vec(&on_host).unwrap());
            let loaded: Vec<DeviceArray<u8>> = LoadOptions::new().device(&stream).from_slice(&text).unwrap();
            assert!(loaded.iter().map(download).eq(data.iter().cloned()));
        }
    });
}

pub fn empty_and_0_d_arrays_round_trip() {
    let tree =
        (marked(Array::from_vec::<f32>(&[0, 3], Vec::new()).unwrap()), marked(Array::from_scalar(7i64)));
    let text = treepack::to_vec(&tree).unwrap();
    let typed: (DeviceArray<f32>, DeviceArray<i64>) = treepack::from_slice(&text).unwrap();
    assert_eq!(format!("{typed:?}"), "(float32[0, 3] on GPU 0, int64[] on GPU 0)");
    assert_saves_as(&typed, &tree);
    assert_saves_as(&LoadOptions::new().device(Device::Gpu(0)).from_slice::<Value>(&text).unwrap(), &tree);
}

#[test]
fn empty_and_0_d_arrays_come_back() {
    on_every_driver(empty_and_0_d_arrays_round_trip);
}

#[test]
fn a_slice_goes_in_and_out_with_no_copy() {
    on_every_driver(|| {
        let stream = new_stream(0);
        let slice = stream.clone_htod(&[1f32; 6]).unwrap();
        let address = slice.device_ptr(&stream).0;
        let array = Value::from(DeviceArray::new(&[2, 3], slice).unwrap());
        let slice = treepack::from_value::<DeviceArray<f32>>(array).unwrap().into_slice().unwrap();
        assert_eq!(slice.device_ptr(&stream).0, address);
        assert_mentions(&DeviceArray::new(&[2, 2], slice).unwrap_err(), "[2, 2] needs 16 bytes");
    });
}

#[test]
fn views_save_parts_of_a_slice() {
    on_every_driver(|| {
        let stream = new_stream(0);
        let (flat, bytes) =
            (stream.clone_htod(&[1i16, 2, 3, 4, 5]).unwrap(), stream.clone_htod(&[9u8, 7]).unwrap());
        let views = [
            DeviceView::new(&[2, 1], flat.slice(1..3)).unwrap(),
            DeviceView::new(&[0], flat.slice(5..)).unwrap(),
            DeviceView::from_bytes("int4".parse().unwrap(), &[1], bytes.slice(1..)).unwrap(),
        ];
        let expected = [
            Array::from_vec(&[2, 1], vec![2i16, 3]).unwrap(),
            Vec::<i16>::new().into(),
            array_of("int4", &[1], vec![7]),
        ];
        assert_saves_as(&views, &expected.map(marked));
        assert_eq!(DeviceView::new(&[4], flat.as_view()).unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
fn foreign_memory_is_freed_by_its_owner_alone() {
    on_every_driver(|| {
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        let owner = Arc::new(stream.clone_htod(&[1u32, 2, 3]).unwrap());
        let foreign = |skipped: u64| {
            let address = owner.device_ptr(&stream).0 + skipped;
            // SAFETY: the slice has 12 bytes on this stream, and `owner` keeps both.
            unsafe { ForeignMemory::new(address, 8, 0, stream.cu_stream().cast(), owner.clone()) }.unwrap()
        };
        let array = DeviceArray::<u32>::from_foreign(&[2], foreign(4)).unwrap();
        assert_saves_as(&array, &marked(vec![2u32, 3]));
        assert_eq!(Arc::strong_count(&owner), 2);
        assert_eq!(download(&array.into_slice().unwrap().into()), [2, 3]);
        assert_mentions(&DeviceArray::<u32>::from_foreign(&[2], foreign(1)).unwrap_err(), "not aligned");
        assert_eq!((Arc::strong_count(&owner), stream.clone_dtoh(&*owner).unwrap()), (1, vec![1, 2, 3]));
    });
}

#[test]
fn a_field_works_anywhere_that_serde_puts_it() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Floats(DeviceArray<f32>),
        Bytes(DeviceArray<u8>),
    }
    #[derive(Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Optimizer {
        Adam { moments: (DeviceArray<u8>, Option<DeviceArray<u8>>) },
    }
    #[derive(Serialize, Deserialize)]
    struct State {
        optimizer: Optimizer,
        #[serde(flatten)]
        rest: BTreeMap<String, Either>,
    }
    on_every_driver(|| {
        let array = |len| upload(&new_stream(0), &noise(len, 1));
        let optimizer = Optimizer::Adam { moments: (array(3), Some(array(2_000_000))) };
        let state = State { optimizer, rest: [("w".to_owned(), Either::Bytes(array(100_000)))].into() };
        let text = treepack::to_vec(&state).unwrap();
        assert_eq!(treepack::from_slice::<Value>(&text).unwrap()["/w"], marked(noise(100_000, 1)).into());
        assert_saves_as(&treepack::from_slice::<State>(&text).unwrap(), &state);
        assert_saves_as(
            &serde_json::from_slice::<State>(&serde_json::to_vec(&state).unwrap()).unwrap(),
            &state,
        );
    });
}

#[test]
fn a_typed_load_converts_byte_order_and_bools_and_casts_nothing() {
    on_every_driver(|| {
        let numbers: Vec<u32> = (0..SLOT as u32 / 4 + 50).collect();
        let swapped = array_of(
            ">u4",
            &[numbers.len()],
            numbers.iter().flat_map(|number| number.to_be_bytes()).collect(),
        );
        let text = treepack::to_vec(&(array_of("bool", &[3], vec![0, 1, 200]), swapped)).unwrap();
        let (flags, loaded): (DeviceArray<bool>, DeviceArray<u32>) = treepack::from_slice(&text).unwrap();
        assert_saves_as(&flags, &marked(vec![false, true, true]));
        assert!(download(&loaded) == numbers);

        let error = treepack::from_slice::<(DeviceArray<bool>, DeviceArray<f32>)>(&text).unwrap_err();
        assert_eq!(error.to_string(), "at /1: expected dtype float32, found >u4");
    });
}

#[test]
fn damage_is_found_on_the_way_to_the_gpu() {
    on_every_driver(|| {
        for len in [300, SLOT + 300] {
            let mut text = treepack::to_vec(&[marked(vec![0u8; len])]).unwrap();
            text[200] = b'B';
            let on_gpu = LoadOptions::new().device(Device::Gpu(0));
            for error in [
                on_gpu.from_slice::<[DeviceArray<u8>; 1]>(&text).unwrap_err(),
                on_gpu.from_slice::<Value>(&text).unwrap_err(),
            ] {
                assert_eq!((error.kind(), error.path()), (ErrorKind::Checksum, Some("/0")));
            }
        }
    });
}
