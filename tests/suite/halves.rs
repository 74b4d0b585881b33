//! `f16` and `bf16` scalars, which serde knows only by their bits.

use std::collections::BTreeMap;

use ndarray::{Array0, Array1, arr0, array};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treepack::checkpoint::{CheckpointOptions, Pick};
use treepack::{Array, Dialect, ErrorKind, Format, SaveOptions, Value, bf16, f16, from_value, to_value};
use treepack_tests::{array_of, assert_fails, native};

use crate::serde_types::round_trip;

const ONE_AND_A_HALF: f16 = f16::from_f32_const(1.5);
const BRAIN: bf16 = bf16::from_f32_const(1.5);

fn load<T: DeserializeOwned>(text: &str) -> treepack::Result<T> {
    treepack::from_slice(text.as_bytes())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Scale(f16);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Key(bf16);

impl Eq for Key {}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct State {
    half: f16,
    brain: Option<bf16>,
    wrapped: Scale,
    halves: Vec<f16>,
    brains: [bf16; 2],
    mixed: (f16, bf16, u16),
    gaps: Vec<Option<f16>>,
    nested: Vec<Vec<Scale>>,
}

fn state() -> State {
    State {
        half: ONE_AND_A_HALF,
        brain: Some(BRAIN),
        wrapped: Scale(f16::MAX),
        halves: vec![f16::ONE, f16::NEG_INFINITY, f16::MIN_POSITIVE_SUBNORMAL],
        brains: [BRAIN, bf16::MIN],
        mixed: (f16::ONE, bf16::ONE, 7),
        gaps: vec![Some(f16::ONE), Some(f16::MAX), None, Some(f16::MIN)],
        nested: vec![vec![Scale(f16::ONE)], vec![]],
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    step: u8,
    #[serde(flatten)]
    rest: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal<T> {
    Field { field: T },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Count(u16),
    Wide(f32),
    Half(f16),
    Many(Vec<bf16>),
}

#[test]
fn a_scalar_is_a_0d_array_and_loads_by_value() {
    assert_eq!(to_value(&ONE_AND_A_HALF).unwrap(), Array::from_scalar(ONE_AND_A_HALF).into());
    assert_eq!(to_value(&BRAIN).unwrap(), Array::from_scalar(BRAIN).into());
    let text = treepack::to_vec(&(ONE_AND_A_HALF, BRAIN)).unwrap();
    assert_eq!(treepack::from_slice::<(f32, f64)>(&text).unwrap(), (1.5, 1.5));
    assert_eq!(treepack::from_slice::<(bf16, f16)>(&text).unwrap(), (BRAIN, ONE_AND_A_HALF));
}

#[test]
fn floats_and_0d_arrays_load_if_no_digit_is_lost() {
    assert_eq!(load::<(f16, bf16)>("[1.5, 1.5]").unwrap(), (ONE_AND_A_HALF, BRAIN));
    assert_eq!(load::<[f16; 2]>("[0.1, 0.099975586]").unwrap(), [f16::from_f32(0.1); 2]);
    assert_eq!(load::<bf16>("0.001").unwrap(), bf16::from_f32(0.001));
    assert!(from_value::<f16>(f64::NAN.into()).unwrap().is_nan());
    for array in [Array::from_scalar(3f64), Array::from_scalar(3i32), array_of(">f2", &[], vec![0x42, 0])] {
        assert_eq!(load::<f16>(&native(&array.into())).unwrap(), f16::from_f32(3.0));
    }
    for node in [0.12345.into(), 1e5.into(), 1e-9.into(), 2049.0.into(), Array::from_scalar(0.1f64).into()] {
        assert_fails(
            from_value::<f16>(node),
            ErrorKind::Mismatch,
            "does not fit `f16` without losing digits",
        );
    }
    for array in [Array::from_scalar(true), Array::from(vec![f16::ONE])] {
        assert_fails(from_value::<f16>(array.into()), ErrorKind::Mismatch, "expected f16, found");
    }
}

#[test]
fn a_bare_integer_is_the_bits_as_in_released_files() {
    assert_eq!(load::<(f16, Vec<bf16>)>("[15872, [16320]]").unwrap(), (ONE_AND_A_HALF, vec![BRAIN]));
    let flat: Flat<BTreeMap<String, bf16>> = load(r#"{"step": 1, "scale": 16320}"#).unwrap();
    assert_eq!(flat.rest["scale"], BRAIN);
}

#[test]
fn every_bit_pattern_comes_back_and_a_vec_is_compact() {
    let all: Vec<_> = (0..=u16::MAX).map(f16::from_bits).collect();
    let bits = |halves: Vec<f16>| halves.into_iter().map(f16::to_bits);
    let text = treepack::to_vec(&Internal::Field { field: &all }).unwrap();
    assert!(text.len() < 3 * all.len(), "{} bytes", text.len());
    let Internal::Field { field } = treepack::from_slice(&text).unwrap();
    assert!(bits(field).eq(0..=u16::MAX));
    assert!(bits(from_value(to_value(&all).unwrap()).unwrap()).eq(0..=u16::MAX));
    assert_eq!(from_value::<f16>(to_value(&all[0xfc01]).unwrap()).unwrap().to_bits(), 0xfc01);
}

#[test]
fn a_sequence_is_one_array_whose_items_load_by_value() {
    let tree = to_value(&state()).unwrap();
    assert_eq!(tree["/brains"], Array::from(vec![BRAIN, bf16::MIN]).with_hint("sequence").unwrap().into());
    assert_eq!(from_value::<Vec<f32>>(tree["/brains"].clone()).unwrap(), [1.5, bf16::MIN.to_f32()]);
    assert_eq!(tree["/gaps/1"], Array::from_scalar(f16::MAX).into());

    // Arrays of the user's own stay a list, whatever comes before them.
    let own = Array::from_scalar(f16::ONE);
    assert_eq!(to_value(&(BRAIN, [&own, &own])).unwrap()["/1"], Value::list([own.clone(), own]));
}

#[test]
fn they_survive_serdes_buffer_in_every_format() {
    let formats = [Format::Json, Format::Npz, Format::Safetensors, Format::Pickle];
    let options = formats.map(|format| SaveOptions::new().format(format));
    for options in options.into_iter().chain([SaveOptions::new().dialect(Dialect::Jaxns)]) {
        let untagged = [Untagged::Count(1), Untagged::Half(f16::ONE), Untagged::Many(vec![BRAIN; 2])];
        let value = (state(), Flat { step: 1, rest: state() }, Internal::Field { field: state() }, untagged);
        assert_eq!(value, treepack::from_slice(&options.to_vec(&value).unwrap()).unwrap(), "{options:?}");
    }
}

#[test]
fn they_survive_a_checkpoint_step() {
    let (folder, value) = (tempfile::tempdir().unwrap(), Flat { step: 1, rest: state() });
    let mut manager = CheckpointOptions::new().manager(folder.path()).unwrap();
    manager.save(1, &value).unwrap();
    manager.wait().unwrap();
    assert_eq!(value, manager.restore(Pick::Latest).unwrap().unwrap().tree);
}

#[test]
fn arrays_and_values_still_get_them_from_serdes_buffer() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Arrays {
        #[serde(with = "treepack::ndarray")]
        typed: (Array0<f16>, Array0<bf16>, Array1<f16>),
        untyped: Array,
    }
    let typed = (arr0(f16::ONE), arr0(BRAIN), array![f16::MAX]);
    round_trip(&Flat { step: 1, rest: Arrays { typed, untyped: Array::from_scalar(BRAIN) } });

    let mut tree = to_value(&state()).unwrap();
    let own = Array::from_scalar(ONE_AND_A_HALF);
    let others = [own.clone().into(), own.with_hint("scalar").unwrap().into(), Value::from(15872)];
    tree.as_dict_mut().unwrap().insert("others", treepack::Tuple::new(others));
    round_trip(&Flat { step: 1, rest: tree.clone() });
    round_trip(&Internal::Field { field: tree });
}

#[test]
fn a_buffered_scalar_is_not_taken_for_its_bits() {
    let text = treepack::to_vec(&Internal::Field { field: BRAIN }).unwrap();
    assert_fails(
        treepack::from_slice::<Internal<f32>>(&text),
        ErrorKind::Mismatch,
        "expected f32, found an array",
    );
    assert_fails(
        treepack::from_slice::<Internal<u16>>(&text),
        ErrorKind::Mismatch,
        "expected u16, found an array",
    );
}

#[test]
fn a_key_keeps_its_bits() {
    let map = BTreeMap::from([(Key(BRAIN), f16::ONE), (Key(bf16::ONE), f16::MAX)]);
    assert_eq!(to_value(&map).unwrap().as_dict().unwrap().key("16320"), Some(16320.into()));
    round_trip(&map);
    round_trip(&Internal::Field { field: map.clone() });
    round_trip(&BTreeMap::from([((Key(BRAIN), Key(BRAIN)), 1)]));
    for text in [r#"{"16320": 1}"#, r#"{"1.5": 1}"#] {
        assert_eq!(load::<BTreeMap<Key, u8>>(text).unwrap(), BTreeMap::from([(Key(BRAIN), 1)]));
    }
}
