//! Sequences of numbers: `treepack::vec`, 1-d arrays into plain sequences, and adding an attribute later.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;

use ndarray::{Array0, Array2, ArrayD, arr0, array};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treepack::vec::{LoadField, SaveField};
use treepack::{
    Array, Complex, Element, ErrorKind, Value, bf16, f16, from_slice, from_value, to_value, to_vec,
};
use treepack_tests::{array_of, assert_fails, noise};

use crate::serde_types::round_trip;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "T: SaveField", deserialize = "T: LoadField"))]
struct Packed<T>(#[serde(with = "treepack::vec")] T);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(
    serialize = "T: treepack::ndarray::SaveField",
    deserialize = "T: treepack::ndarray::LoadField"
))]
struct Nd<T>(#[serde(with = "treepack::ndarray")] T);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Buffered<T> {
    Field { field: T },
}

#[track_caller]
fn assert_loads_as<T: DeserializeOwned + PartialEq + Debug>(saved: &impl Serialize, expected: T) {
    assert_eq!(from_slice::<T>(&to_vec(saved).unwrap()).unwrap(), expected);
}

#[test]
fn every_element_type_loads_with_or_without_the_attribute_however_it_was_saved() {
    fn check<T: Element + Serialize + DeserializeOwned + PartialEq + Debug>(elements: [T; 2]) {
        for elements in [elements.to_vec(), Vec::new()] {
            let (tree, array) = (to_value(&elements).unwrap(), Value::from(Array::from(elements.clone())));
            assert_eq!(to_value(&Packed(&elements)).unwrap(), array);
            assert_eq!(from_value::<Vec<T>>(array.clone()).unwrap(), elements);
            for saved in [array, tree] {
                assert_eq!(from_value::<Packed<Vec<T>>>(saved).unwrap().0, elements);
            }
        }
    }
    check([true, false]);
    check([i8::MIN, 1]);
    check([i16::MIN, 1]);
    check([i32::MIN, 1]);
    check([i64::MIN, 1]);
    check([u8::MAX, 1]);
    check([u16::MAX, 1]);
    check([u32::MAX, 1]);
    check([u64::MAX, 1]);
    check([f16::MAX, f16::ONE]);
    check([bf16::MAX, bf16::ONE]);
    check([f32::INFINITY, 0.1]);
    check([f64::MAX, 0.1]);
    check([Complex::new(1f32, 0.1); 2]);
    check([Complex::new(1f64, 0.1); 2]);
}

#[test]
fn an_attribute_may_be_added_under_serdes_buffer_too() {
    let plain = (vec![0.1f32], vec![f16::MAX], array![[Complex::new(1f32, 0.1)]], array![bf16::MAX]);
    let (floats, halves, complex, brains) = plain.clone();
    let added = Buffered::Field { field: (Packed(floats), Packed(halves), Nd(complex), Nd(brains)) };
    round_trip(&added);
    assert_loads_as(&Buffered::Field { field: plain }, added);
}

#[test]
fn the_attributes_load_what_released_programs_wrote_without_them() {
    assert_eq!(from_slice::<Packed<Vec<bf16>>>(b"[16320]").unwrap().0, [bf16::from_f32(1.5)]);
    let text = br#"{"v": 1, "dim": [1, 1], "data": [15872]}"#;
    assert_eq!(from_slice::<Nd<Array2<f16>>>(text).unwrap().0, array![[f16::from_f32(1.5)]]);
    assert_loads_as(&serde_bytes::Bytes::new(b"ab"), Packed(b"ab".to_vec()));

    let transposed = array![[1f32, 2.0, 3.0], [4.0, 5.0, 6.0]].reversed_axes();
    let arrays = (vec![Some(transposed.clone()), None], arr0(1u8), transposed.into_dyn());
    assert_loads_as::<Nd<(Vec<Option<Array2<f32>>>, Array0<u8>, ArrayD<f32>)>>(&arrays, Nd(arrays.clone()));
    let lists = BTreeMap::from([(1, (vec![vec![1u8], vec![]], [0.5f32; 3]))]);
    assert_loads_as(&lists, Packed(lists.clone()));
}

#[test]
fn what_does_not_fit_an_attribute_is_not_cast() {
    let packed = |node: Value| from_value::<Packed<Vec<f32>>>(node);
    let kind = ErrorKind::Mismatch;
    assert_fails(packed(Array::from(vec![1f64]).into()), kind, "expected dtype float32, found float64");
    assert_fails(packed(array![[1f32]].into()), kind, "expected a 1-d array, found a 2-d one");
    assert_fails(
        packed(Value::list([1.0, 0.123456789012])),
        kind,
        "at /1: 0.123456789012 does not fit an f32",
    );
    assert_fails(packed("text".into()), kind, "expected a sequence");
    assert_fails(from_slice::<Packed<Vec<u8>>>(b"[256]"), kind, "expected u8");
    assert_fails(from_slice::<Packed<[u8; 2]>>(b"[1]"), kind, "expected 2 items, found 1");

    let matrix = |text: &str| from_slice::<Nd<Array2<u8>>>(text.as_bytes());
    assert_fails(matrix(r#"{"v": 1, "dim": [2], "data": [1, 2]}"#), kind, "expected a 2-d array");
    assert_fails(matrix(r#"{"v": 1, "dim": [2, 2], "data": [1, 2]}"#), kind, "[2, 2]");
    assert_fails(matrix(r#"{"v": 1, "dim": [1, 1], "data": [0.5]}"#), kind, "at /data/0");
    assert_fails(matrix(r#"{"v": 2, "dim": [1, 1], "data": [1]}"#), kind, "expected an array");
}

#[test]
fn the_attributes_take_tuples_pointers_and_deques() {
    let floats = || vec![1f32, 2.0];
    let boxed = (floats().into_boxed_slice(), Arc::<[_]>::from(floats()), Rc::<[_]>::from(floats()));
    let nested = (Arc::new(floats()), Box::new([1f32, 2.0]), VecDeque::from([Some(floats())]), boxed);
    let tree = to_value(&Packed(&nested)).unwrap();
    assert_eq!(tree.arrays().filter(|(_, array)| **array == Array::from(floats())).count(), 6);
    round_trip(&Packed(nested));

    let (w, b) = (Array2::<f32>::eye(2), array![1u8]);
    let layers: Box<[_]> = [(w.clone(), b.clone())].into();
    let nested = Nd((Arc::new(w), VecDeque::from([Rc::new(b)]), layers));
    assert_eq!(to_value(&nested).unwrap().arrays().count(), 4);
    round_trip(&nested);

    let both = (Packed((floats(), VecDeque::from([vec![1u8]]))), nested);
    assert_eq!(both, bincode::deserialize(&bincode::serialize(&both).unwrap()).unwrap());
    assert_eq!(both, serde_json::from_str(&serde_json::to_string(&both).unwrap()).unwrap());
}

#[test]
fn a_deque_that_wraps_around_is_written_in_order() {
    for len in [5, 100_000, 3_000_001] {
        let mut deque = VecDeque::from(noise(len, 1));
        deque.rotate_left(len / 3);
        assert!(!deque.as_slices().1.is_empty());
        let expected = Array::from(Vec::from(deque.clone()));
        assert!(to_vec(&Packed(&deque)).unwrap() == to_vec(&expected).unwrap());
        assert_eq!(to_value(&Packed(&deque)).unwrap(), expected.into());
    }
}

#[test]
fn a_1d_array_loads_into_any_sequence_of_its_element_type() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Id(i32);
    let array = Array::from(vec![3i32, 1]);
    assert_loads_as(&array, VecDeque::from([3, 1]));
    assert_loads_as(&array, BTreeSet::from([1, 3]));
    assert_loads_as::<Box<[i32]>>(&array, [3, 1].into());
    assert_loads_as(&array, [Some(3), Some(1)]);
    assert_loads_as(&array, (Id(3), 1));
    assert_loads_as(&array, vec![serde_json::json!(3), serde_json::json!(1)]);
    assert_loads_as(&Array::from(vec![7u8]), serde_bytes::ByteBuf::from([7]));
    assert_loads_as(&array_of(">i2", &[2], vec![1, 2, 0, 3]), vec![0x102i16, 3]);
    assert_loads_as(&array_of(">c8", &[1], vec![63, 128, 0, 0, 64, 0, 0, 0]), vec![Complex::new(1f32, 2.0)]);
    assert_loads_as(&array_of("bool", &[2], vec![0, 7]), vec![false, true]);

    let (node, kind) = (|| Value::from(array.clone()), ErrorKind::Mismatch);
    assert_fails(from_value::<Vec<i64>>(node()), kind, "expected dtype int64, found int32");
    assert_fails(from_value::<Vec<f16>>(node()), kind, "expected dtype float16, found int32");
    assert_fails(from_value::<[i32; 1]>(node()), kind, "expected 1 items, found 2");
    assert_fails(from_value::<[i32; 3]>(node()), kind, "invalid length 2");
    assert_fails(from_value::<Vec<i32>>(array![[1i32]].into()), kind, "found array int32[1, 1]");
    let text = to_vec(&Buffered::Field { field: &array }).unwrap();
    assert_fails(from_slice::<Buffered<Vec<i32>>>(&text), kind, r#"#[serde(with = "treepack::vec")]"#);
}

#[test]
fn damage_is_found_on_the_way_into_a_sequence() {
    let text = br#"{"type": "__ndarray__", "__dtype__": "u1", "__shape__": [1], "__data__": "AQ==", "__crc32__": "00000000"}"#;
    assert_fails(from_slice::<Vec<u8>>(text), ErrorKind::Checksum, "damaged");
    assert_fails(from_slice::<Packed<Vec<u8>>>(text), ErrorKind::Checksum, "damaged");
}
