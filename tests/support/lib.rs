//! What several tests share.

pub mod counting;
pub mod files;
pub mod frozen;
pub mod json;
pub mod kills;

use treepack::{Array, Callable, Complex, Dict, Error, ErrorKind, Objects, Placement, Record, Tuple, Value};

/// `short`, or `full` under `tests/run --full`.
pub fn short_or_full<T>(short: T, full: T) -> T {
    if std::env::var_os("TREEPACK_TEST_FULL").is_some() { full } else { short }
}

/// Bytes with no pattern, the same for the same seed.
pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    // Repeating a block of prime length is quick even unoptimised, and lines up with no chunk.
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 56) as u8
    };
    let block: Vec<u8> = (0..len.min(10_007)).map(|_| next()).collect();
    let mut bytes = block.repeat(len.div_ceil(10_007));
    bytes.truncate(len);
    bytes
}

pub fn array_of(dtype: &str, shape: &[usize], bytes: Vec<u8>) -> Array {
    Array::from_bytes(dtype.parse().unwrap(), shape, bytes).unwrap()
}

pub fn native(tree: &Value) -> String {
    String::from_utf8(treepack::to_vec(tree).unwrap()).unwrap()
}

#[track_caller]
pub fn parse(text: &str) -> Value {
    treepack::from_slice(text.as_bytes()).unwrap()
}

#[track_caller]
pub fn refusal(text: impl AsRef<[u8]>) -> Error {
    treepack::from_slice::<Value>(text.as_ref()).unwrap_err()
}

#[track_caller]
pub fn assert_mentions(error: &Error, words: &str) {
    assert!(format!("{error:#}").contains(words), "{words:?} is not in: {error:#}");
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: treepack::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_mentions(&error, words);
}

/// The state of a run at a step, every part of which tells the step.
pub fn state_at(step: u64, len: usize) -> Value {
    Value::dict([("step", Value::from(step)), ("weights", Array::from(noise(len, step)).into())])
}

/// The same with an array that never changes, which steps can share.
pub fn partly_frozen_at(step: u64, len: usize) -> Value {
    let mut state = state_at(step, len);
    state.as_dict_mut().unwrap().insert("frozen", Array::from(noise(len, u64::MAX)));
    state
}

/// One of each node that version 1 of the format has. The frozen files hold it, so it must not change.
pub fn every_node() -> Value {
    let keys =
        [Value::from(1), "1".into(), Value::Null, 1.5.into(), Tuple::new([1, 2]).into(), Value::bytes(*b"k")];
    Value::dict([
        ("scalars", Value::list([Value::Null, true.into(), u128::MAX.into(), (-0.0).into(), "é\n😀".into()])),
        ("non-finite", Value::list([f64::NAN, f64::NEG_INFINITY])),
        ("complex", Complex::new(1.0, -2.0).into()),
        ("bytes", Value::bytes([0, 255])),
        ("host", Array::from_vec(&[2, 1], vec![1.0f32, 2.0]).unwrap().into()),
        (
            "device",
            Array::from(vec![7u32, 8])
                .with_placement(Placement::Device)
                .with_hint("prng:rbg")
                .unwrap()
                .into(),
        ),
        ("structured", array_of("[('a', '>i2'), ('b', 'u1', (2,))]", &[1], vec![1, 2, 3, 4]).into()),
        ("unknown", array_of("float7_later", &[2], vec![1, 2, 3, 4]).with_hint("later").unwrap().into()),
        (
            "record",
            Record::new("pkg.Config", Dict::from_iter([("type", "__ndarray__")])).with_hint("object").into(),
        ),
        ("ordered", Record::new("collections.OrderedDict", Dict::from_iter([("a", 1), ("b", 2)])).into()),
        ("collides", Value::dict([("type", "__later__")])),
        ("keys", Dict::from_entries(keys.into_iter().zip(0..)).unwrap().into()),
        ("set", Tuple::new([1, 2]).with_hint("frozenset").into()),
        ("classed", Tuple::new(["x"]).with_class("pkg.Typed").into()),
        ("objects", Objects::new(&[1, 2], vec![Value::Null, Value::list([1])]).unwrap().into()),
        ("callable", Callable::new("pkg.schedule", Value::dict([("peak", 0.1)])).into()),
        ("empty", Value::list([Value::List(Vec::new()), Dict::new().into()])),
    ])
}
