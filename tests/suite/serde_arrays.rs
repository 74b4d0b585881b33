//! Arrays through serde: buffered by its enums and `flatten`, lent twice, and swallowed.

use std::cell::Cell;
use std::collections::BTreeMap;

use ndarray::{Array1, Array2, array};
use serde::{Deserialize, Serialize, Serializer};
use treepack::{Array, ErrorKind, Value};
use treepack_tests::{assert_fails, assert_mentions, noise};

use crate::serde_types::round_trip;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Bytes(#[serde(with = "treepack::ndarray")] Array1<u8>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Layer {
    w: Bytes,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Text(String),
    Raw(serde_bytes::ByteBuf),
    Floats(#[serde(with = "treepack::ndarray")] Array1<f32>),
    Bytes(Bytes),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Internal {
    Fields { w: Bytes },
    Wrapped(Layer),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum External {
    Fields { w: Bytes, tree: Value },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    step: u8,
    #[serde(flatten)]
    rest: T,
}

fn bytes(len: usize, seed: u64) -> Bytes {
    Bytes(noise(len, seed).into())
}

#[test]
fn arrays_survive_flatten_untagged_and_internal_tags() {
    for len in [3, 2_000_000] {
        let w = bytes(len, 1);
        round_trip(&vec![
            Untagged::Bytes(w.clone()),
            Untagged::Floats(array![1.0]),
            Untagged::Text("x".into()),
        ]);
        round_trip(&[Internal::Fields { w: w.clone() }, Internal::Wrapped(Layer { w: w.clone() })]);
        round_trip(&Flat { step: 1, rest: Flat2 { layer: Layer { w: w.clone() } } });
        round_trip(&Flat { step: 1, rest: Value::dict([("w", Array::from(noise(len, 2)))]) });

        let buffered =
            Flat { step: 1, rest: External::Fields { w, tree: Value::list([Array::from(vec![1i8])]) } };
        assert_eq!(treepack::to_value(&buffered).unwrap().arrays().count(), 2);
        round_trip(&buffered);
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat2 {
    #[serde(flatten)]
    layer: Layer,
}

#[test]
fn damage_does_not_pass_for_another_variant() {
    #[derive(Debug, Deserialize)]
    #[serde(untagged)]
    enum Lenient {
        Array(#[expect(dead_code)] Array),
        Anything(serde::de::IgnoredAny),
    }
    let text = r#"[{"type": "__ndarray__", "__dtype__": "u1", "__shape__": [], "__data__": "AQ==", "__crc32__": "00000000"}]"#;
    let error = treepack::from_slice::<Vec<Lenient>>(text.as_bytes()).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Checksum, Some("/0")));
}

#[test]
fn an_array_in_a_foreign_catch_all_never_vanishes() {
    let text = treepack::to_vec(&Flat { step: 1, rest: Layer { w: bytes(3, 1) } }).unwrap();
    assert_mentions(&treepack::from_slice::<serde_json::Value>(&text).unwrap_err(), "treepack::Value");
    assert_mentions(&treepack::from_slice::<Flat<serde_json::Value>>(&text).unwrap_err(), "treepack::Value");

    // This one does take the handle, so the next save has to refuse it.
    #[derive(Debug, Serialize, Deserialize)]
    struct Swallower(serde_bytes::ByteBuf);
    let swallowed: Flat<BTreeMap<String, Swallower>> = treepack::from_slice(&text).unwrap();
    assert_mentions(&treepack::to_vec(&swallowed).unwrap_err(), "catch-all");
}

#[test]
fn an_ndarray_without_the_attribute_is_told_of_it() {
    #[derive(Debug, Deserialize)]
    struct Forgot {
        #[expect(dead_code)]
        w: Array1<u8>,
    }
    let text = treepack::to_vec(&Flat { step: 1, rest: Layer { w: bytes(3, 1) } }).unwrap();
    for error in [
        treepack::from_slice::<Forgot>(&text).unwrap_err(),
        treepack::from_slice::<Flat<Forgot>>(&text).unwrap_err(),
    ] {
        assert_mentions(&error, r#"#[serde(with = "treepack::ndarray")]"#);
    }
    round_trip::<Array2<f32>>(&array![[1.0, 2.0]]);
}

#[test]
fn a_load_may_run_inside_a_load() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(try_from = "String")]
    struct Embedded(Bytes);
    impl TryFrom<String> for Embedded {
        type Error = treepack::Error;
        fn try_from(text: String) -> treepack::Result<Self> {
            treepack::from_slice(text.as_bytes()).map(Self)
        }
    }
    let inner = String::from_utf8(treepack::to_vec(&bytes(20_000, 1)).unwrap()).unwrap();
    let text = treepack::to_vec(&Flat { step: 1, rest: BTreeMap::from([("a", (inner, bytes(20_000, 2)))]) })
        .unwrap();
    let loaded: Flat<BTreeMap<String, (Embedded, Bytes)>> = treepack::from_slice(&text).unwrap();
    assert_eq!(loaded.rest["a"], (Embedded(bytes(20_000, 1)), bytes(20_000, 2)));
}

/// Gives its first value to the first pass, and its second to the second.
struct Fickle<T>([T; 2], Cell<usize>);

impl<T: Serialize> Serialize for Fickle<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0[self.1.replace(1)].serialize(serializer)
    }
}

#[test]
fn a_difference_between_the_passes_is_an_error() {
    struct Pairs(Vec<(&'static str, Bytes)>);
    impl Serialize for Pairs {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
        }
    }
    let state = |step: u8, arrays: &[(&'static str, usize)]| {
        (step, Pairs(arrays.iter().map(|&(name, len)| (name, bytes(len, 1))).collect()))
    };
    let (a, b) = (("a", 100_000), ("b", 100_000));
    for second in [
        state(2, &[a, b]),
        state(1, &[a, ("c", 100_000)]),
        state(1, &[a]),
        state(1, &[a, b, ("c", 100_000)]),
        state(1, &[a, ("b", 100_001)]),
    ] {
        let mut written = Vec::new();
        let error = treepack::to_writer(&mut written, &Fickle([state(1, &[a, b]), second], Cell::new(0)))
            .unwrap_err();
        assert_mentions(&error, "changed while it was being saved");
        assert_fails(treepack::from_slice::<Value>(&written), ErrorKind::Truncated, "the file");
    }
}
