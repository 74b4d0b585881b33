//! Ordinary derived types, in both directions.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treepack::{Array, Complex, ErrorKind, Tuple, Value};
use treepack_tests::{assert_fails, assert_mentions, native, parse};

#[track_caller]
pub fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    assert_eq!(treepack::from_slice::<T>(&treepack::to_vec(value).unwrap()).unwrap(), *value);
    assert_eq!(treepack::from_value::<T>(treepack::to_value(value).unwrap()).unwrap(), *value);
}

fn load<T: DeserializeOwned>(text: &str) -> treepack::Result<T> {
    treepack::from_slice(text.as_bytes())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Schedule {
    Constant,
    Warmup(u32),
    Steps(u32, u32),
    Cosine { period: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Marker;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Plain {
    schedules: Vec<Schedule>,
    pair: (char, Option<String>),
    marker: Marker,
    nothing: Option<u8>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "optax.State")]
struct Named {
    count: i32,
    decay: f32,
}

#[test]
fn plain_types_look_as_they_do_in_serde_json() {
    let schedules =
        vec![Schedule::Constant, Schedule::Warmup(1), Schedule::Steps(2, 3), Schedule::Cosine { period: 4 }];
    let value = Plain { schedules, pair: ('é', Some("x".into())), marker: Marker, nothing: None };
    assert_eq!(
        treepack::to_vec(&value).unwrap(),
        (serde_json::to_string_pretty(&value).unwrap() + "\n").as_bytes()
    );
    round_trip(&value);
}

#[test]
fn a_name_with_a_dot_makes_a_record_and_either_form_loads() {
    let value = Named { count: 3, decay: 0.5 };
    let Value::Record(record) = treepack::to_value(&value).unwrap() else { panic!("not a record") };
    assert_eq!(record.class(), "optax.State");
    round_trip(&value);
    assert_eq!(load::<Named>(r#"{"decay": 0.5, "count": 3}"#).unwrap(), value);
    assert_eq!(
        treepack::from_value::<Named>(Tuple::new([Value::from(3), 0.5.into()]).into()).unwrap(),
        value
    );

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "optax.EmptyState")]
    struct Empty;
    assert!(matches!(treepack::to_value(&Empty).unwrap(), Value::Record(_)));
    round_trip(&Empty);
}

#[test]
fn every_number_comes_back_exact() {
    round_trip(&(u128::MAX, i128::MIN, u64::MAX, i64::MIN, 1u128 << 64, i8::MIN));
    round_trip(&(
        f64::MAX,
        f64::MIN_POSITIVE,
        0.1f32,
        f32::MAX,
        1e-45f32,
        f32::NEG_INFINITY,
        Complex::new(0.1, -2.0),
    ));
    assert_eq!(treepack::to_vec(&0.1f32).unwrap(), b"0.10000000149011612\n");
    for bits in [0x8000_0000, 0x7fc0_0000, 0xff80_0001, 0x7fbf_ffff] {
        let back: f32 = treepack::from_slice(&treepack::to_vec(&f32::from_bits(bits)).unwrap()).unwrap();
        assert_eq!(back.to_bits(), bits);
    }
}

#[test]
fn no_number_is_cast_in_silence() {
    assert_eq!(
        load::<(f32, f32, f64)>("[0.001, 16777216, -9007199254740992]").unwrap(),
        (0.001, 16777216.0, -9007199254740992.0)
    );
    let errors = [
        load::<f32>("0.123456789012").unwrap_err(),
        load::<f32>("1e39").unwrap_err(),
        load::<f32>("1e-60").unwrap_err(),
        load::<f32>("16777217").unwrap_err(),
        load::<f64>("9007199254740993").unwrap_err(),
        load::<u8>("256").unwrap_err(),
        load::<u64>("-1").unwrap_err(),
        load::<i64>("1.0").unwrap_err(),
        load::<u128>(&"9".repeat(40)).unwrap_err(),
        load::<bool>("1").unwrap_err(),
        load::<(u8, u8)>("[1, 2, 3]").unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Mismatch), "{errors:?}");
}

#[test]
fn a_0d_array_loads_into_a_scalar_that_holds_its_value() {
    let tree = Value::dict([("count", Array::from_scalar(3i32)), ("decay", Array::from_scalar(0.1f32))]);
    assert_eq!(load::<Named>(&native(&tree)).unwrap(), Named { count: 3, decay: 0.1 });
    assert_eq!(
        treepack::from_value::<Complex<f64>>(Complex::new(1.0, 2.0).into()).unwrap(),
        Complex::new(1.0, 2.0)
    );
    assert_fails(
        treepack::from_value::<i32>(Array::from_scalar(3f32).into()),
        ErrorKind::Mismatch,
        "expected i32, found floating point",
    );
    assert_fails(
        treepack::from_value::<i32>(Array::from(vec![3i32]).into()),
        ErrorKind::Mismatch,
        "expected i32, found array int32[1]",
    );
}

#[test]
fn map_keys_keep_their_types() {
    round_trip(&BTreeMap::from([(-1i64, 'a'), (2, 'b')]));
    round_trip(&HashMap::from([((1u8, "x".to_owned()), 1), ((2, "y".to_owned()), 2)]));
    round_trip(&BTreeMap::from([(None, 0), (Some(true), 1)]));
    round_trip(&BTreeMap::from([(Schedule::Constant, 0), (Schedule::Steps(1, 2), 1)]));
    round_trip(&BTreeMap::from([("type".to_owned(), "__ndarray__".to_owned())]));
    let tree = treepack::to_value(&BTreeMap::from([((1, 2), 3)])).unwrap();
    assert_eq!(tree.as_dict().unwrap().key("key"), Some(Tuple::new([1, 2]).into()));
}

#[test]
fn the_string_keys_that_jaxns_makes_of_numbers_load_as_numbers() {
    assert_eq!(load::<BTreeMap<u8, u8>>(r#"{"1": 2}"#).unwrap(), BTreeMap::from([(1, 2)]));
    assert_fails(
        load::<BTreeMap<u8, u8>>(r#"{"1": 2, "01": 3}"#),
        ErrorKind::Mismatch,
        "at /01: expected u8, found string",
    );
    assert_fails(
        treepack::from_value::<BTreeMap<String, u8>>(treepack::to_value(&BTreeMap::from([(1, 2)])).unwrap()),
        ErrorKind::Mismatch,
        "at /1: expected a string, found integer",
    );
}

#[test]
fn bytes_are_an_array_with_a_hint() {
    let text = treepack::to_vec(serde_bytes::Bytes::new(&[0, 255])).unwrap();
    assert_eq!(treepack::from_slice::<Value>(&text).unwrap(), Value::bytes([0, 255]));
    assert_eq!(treepack::from_slice::<serde_bytes::ByteBuf>(&text).unwrap(), [0, 255]);
    assert_eq!(treepack::from_slice::<Vec<u8>>(&text).unwrap(), [0, 255]);
}

#[test]
fn a_mismatch_names_its_path() {
    let error = load::<Plain>(r#"{"schedules": ["Constant", {"Cosine": {"period": "long"}}]}"#).unwrap_err();
    assert_eq!(error.to_string(), "at /schedules/1/Cosine/period: expected u64, found string \"long\"");
    assert_mentions(&load::<Vec<Named>>(r#"[{"count": 1}]"#).unwrap_err(), "at /0: missing field `decay`");
}

#[test]
fn what_would_load_as_something_else_is_refused_when_saving() {
    let error = treepack::to_vec(&[Some(Some(1)), Some(None)]).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Invalid, Some("/1")));

    #[derive(Serialize)]
    struct Clash {
        count: u8,
        #[serde(flatten)]
        rest: Named,
    }
    let error = treepack::to_vec(&Clash { count: 1, rest: Named { count: 2, decay: 0.0 } }).unwrap_err();
    assert_mentions(&error, "\"count\" is repeated");
}

#[test]
fn a_value_inside_a_struct_keeps_every_node() {
    round_trip(&(1, vec![treepack_tests::every_node()], Some(parse("[1]"))));
}

#[test]
fn a_float64_array_is_not_rounded_to_an_f32() {
    let load = |double: f64| treepack::from_value::<f32>(treepack::Array::from_scalar(double).into());
    assert_eq!(load(0.5).unwrap(), 0.5);
    assert_mentions(&load(0.1).unwrap_err(), "without losing digits");
}
