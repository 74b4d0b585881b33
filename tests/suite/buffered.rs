//! A `Value` under `flatten`, `untagged` and internal tags, where serde keeps only maps and lists.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use treepack::{Array, Dict, ErrorKind, Limits, LoadOptions, Record, Tuple, Value};
use treepack_tests::{assert_mentions, every_node};

use crate::serde_types::round_trip;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    step: u8,
    #[serde(flatten)]
    rest: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal {
    Field { tree: Value },
    Whole(Value),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Count(u8),
    Tree(Value),
}

fn record<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Record::new("optax.State", Dict::from_iter(fields)).into()
}

fn nodes() -> Value {
    let mut tree = every_node();
    tree.as_dict_mut().unwrap().insert("looks tagged", Value::dict([("type", "__tuple__")]));
    tree
}

#[test]
fn every_node_comes_back_as_what_it_was() {
    round_trip(&Flat { step: 1, rest: nodes() });
    round_trip(&Flat { step: 1, rest: BTreeMap::from([("tree".to_owned(), nodes())]) });
    round_trip(&Flat { step: 1, rest: Internal::Field { tree: nodes() } });
    round_trip(&[Internal::Field { tree: nodes() }, Internal::Whole(nodes())]);
    round_trip(&[Untagged::Count(1), Untagged::Tree(nodes())]);
}

#[test]
fn a_flattened_value_may_be_a_record_or_have_number_keys() {
    round_trip(&Flat { step: 1, rest: record([("pair", Tuple::new([1, 2]).into())]) });
    round_trip(&Flat { step: 1, rest: Value::from(Dict::from_entries([(0, "a"), (1, "b")]).unwrap()) });
    round_trip(&Flat { step: 1, rest: BTreeMap::from([(0, 'a'), (1, 'b')]) });
}

#[test]
fn nodes_that_look_alike_are_told_apart_by_what_is_around_them() {
    let chain = Tuple::new([record([]), Dict::new().into(), Value::list([1]), Tuple::new([1]).into()]);
    round_trip(&Flat { step: 1, rest: Value::dict([("chain", chain)]) });
}

#[test]
fn what_is_left_over_is_not_taken_for_a_record_with_the_same_entries() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Known {
        state: Value,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Both {
        #[serde(flatten)]
        known: Known,
        #[serde(flatten)]
        rest: Value,
    }
    round_trip(&Both { known: Known { state: record([]) }, rest: Dict::new().into() });
}

#[test]
fn nodes_that_cannot_be_told_apart_are_an_error() {
    let entries = || [("a", Value::from(1)), ("b", "x".into())];
    let text = treepack::to_vec(&[
        Internal::Field { tree: record(entries()) },
        Internal::Whole(Value::dict(entries())),
    ]);
    let error = treepack::from_slice::<Vec<Internal>>(&text.unwrap()).unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Mismatch, Some("/1")));

    let text = treepack::to_vec(&[Value::list([1]), Tuple::new([1]).into()]).unwrap();
    assert_mentions(&treepack::from_slice::<Vec<Untagged>>(&text).unwrap_err(), "a field outside them");
}

#[test]
fn an_array_that_several_variants_try_counts_once_against_the_limit() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(untagged)]
    enum Any {
        Floats(#[serde(with = "treepack::ndarray")] ndarray::Array1<f32>),
        Bytes(#[serde(with = "treepack::ndarray")] ndarray::Array1<u8>),
    }
    let text = treepack::to_vec(&Array::from(vec![7u8; 100_000])).unwrap();
    let loaded: Any = LoadOptions::new().limits(Limits::new().max_bytes(150_000)).from_slice(&text).unwrap();
    assert_eq!(loaded, Any::Bytes(vec![7; 100_000].into()));
}
