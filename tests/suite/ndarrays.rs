//! ndarray's arrays: every element type, layout and container.

use std::collections::{BTreeMap, HashMap};

use ndarray::{
    ArcArray1, Array0, Array1, Array2, Array3, ArrayD, ArrayViewD, Ix1, Ix2, ShapeBuilder, arr0, array, s,
};
use serde::{Deserialize, Serialize};
use treepack::{Array, Complex, Element, ErrorKind, Value, bf16, f16};

use crate::serde_types::round_trip;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
struct Owned<T: Element>(#[serde(with = "treepack::ndarray")] ArrayD<T>);

#[derive(Serialize)]
struct View<'a>(#[serde(with = "treepack::ndarray")] ArrayViewD<'a, u32>);

#[test]
fn every_element_type_has_its_dtype() {
    fn check<T: Element + PartialEq + std::fmt::Debug>(elements: [T; 2], dtype: &str) {
        let field = Owned(Array1::from_iter(elements).into_dyn());
        assert_eq!(treepack::to_value(&field).unwrap().as_array().unwrap().dtype().to_string(), dtype);
        round_trip(&field);
    }
    check([true, false], "bool");
    check([i8::MIN, 1], "int8");
    check([i16::MIN, 1], "int16");
    check([i32::MIN, 1], "int32");
    check([i64::MIN, 1], "int64");
    check([u8::MAX, 1], "uint8");
    check([u16::MAX, 1], "uint16");
    check([u32::MAX, 1], "uint32");
    check([u64::MAX, 1], "uint64");
    check([f16::MAX, f16::ONE], "float16");
    check([bf16::MAX, bf16::ONE], "bfloat16");
    check([f32::MAX, 0.1], "float32");
    check([f64::MAX, 0.1], "float64");
    check([Complex::new(1f32, 2.0); 2], "complex64");
    check([Complex::new(1f64, 2.0); 2], "complex128");
}

#[test]
fn any_layout_is_written_in_c_order() {
    for (rows, columns) in [(3, 4), (401, 337)] {
        let numbered = |(i, j, k)| (i * 1_000_000 + j * 1000 + k) as u32;
        let (c, fortran) = (
            Array3::from_shape_fn((3, rows, columns), numbered),
            Array3::from_shape_fn((3, rows, columns).f(), numbered),
        );
        let row = c.slice(s![0, 0, ..]);
        for view in [
            fortran.view().into_dyn(),
            c.view().permuted_axes([1, 2, 0]).into_dyn(),
            c.slice(s![..;-1, 1.., ..;-2]).into_dyn(),
            c.slice(s![.., 1, 2]).into_dyn(),
            c.slice(s![.., ..0, ..;2]).into_dyn(),
            row.broadcast((1000, columns)).unwrap().into_dyn(),
        ] {
            let expected = Array::from_vec(view.shape(), view.iter().copied().collect()).unwrap();
            assert!(treepack::to_vec(&View(view.clone())).unwrap() == treepack::to_vec(&expected).unwrap());
            assert_eq!(treepack::to_value(&View(view.clone())).unwrap(), expected.clone().into());
            assert_eq!(Array::from(view.to_owned()), expected);
            assert_eq!(Array::from(view), expected);
        }
    }
}

#[test]
fn an_array_sliced_in_place_gives_only_its_own_elements() {
    let sliced = array![[1u8, 2], [3, 4], [5, 6]].slice_move(s![1..2, ..]);
    assert_eq!(Array::from(sliced).into_ndarray::<u8, Ix2>().unwrap(), array![[3, 4]]);
}

#[test]
fn the_attribute_takes_containers_of_arrays() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct State {
        #[serde(with = "treepack::ndarray")]
        optional: Vec<Option<Array0<f32>>>,
        #[serde(with = "treepack::ndarray")]
        by_name: BTreeMap<String, [Array2<f64>; 2]>,
        #[serde(with = "treepack::ndarray")]
        by_number: HashMap<u8, Box<ArcArray1<bool>>>,
        #[serde(with = "treepack::ndarray", default, skip_serializing_if = "Option::is_none")]
        absent: Option<Array1<u8>>,
    }
    round_trip(&State {
        optional: vec![None, Some(arr0(1.5))],
        by_name: BTreeMap::from([("a".to_owned(), [Array2::eye(2), Array2::zeros((0, 3))])]),
        by_number: HashMap::from([(7, Box::new(array![true].into_shared()))]),
        absent: None,
    });
}

#[test]
fn a_wrong_dtype_or_rank_says_what_was_expected_and_found() {
    #[derive(Debug, Deserialize)]
    struct State {
        #[expect(dead_code)]
        #[serde(with = "treepack::ndarray")]
        w: Array2<f32>,
    }
    for (found, message) in [
        (Value::from(array![[1f64]]), "at /w: expected dtype float32, found float64"),
        (array![1f32].into(), "at /w: expected a 2-d array, found a 1-d one of shape [1]"),
        (Value::list([1.0]), "at /w: expected an array, found list of 1"),
    ] {
        let error = treepack::from_value::<State>(Value::dict([("w", found)])).unwrap_err();
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Mismatch, message));
    }
}

#[test]
fn a_device_node_loads_into_a_host_array() {
    let array = Array::from(vec![1u8]).with_placement(treepack::Placement::Device);
    assert_eq!(array.to_ndarray::<u8, Ix1>().unwrap(), array![1]);
    assert_eq!(treepack::from_value::<Owned<u8>>(array.into()).unwrap().0, array![1].into_dyn());
}
