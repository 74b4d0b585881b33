//! Our types inside other formats.

use ndarray::{Array2, array};
use serde::{Deserialize, Serialize};
use serde_json::json;
use treepack::{Array, Dict, ErrorKind, Record, Value};
use treepack_tests::{every_node, native};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Message {
    #[serde(with = "treepack::ndarray")]
    weights: Array2<f32>,
    arrays: Vec<Array>,
    tree: Value,
}

/// serde_json's own types stop at 64 bits.
fn tree() -> Value {
    let mut tree = every_node();
    tree["/scalars/2"] = u64::MAX.into();
    tree
}

fn message() -> Message {
    let arrays = every_node().arrays().map(|(_, array)| array.clone()).collect();
    Message { weights: array![[1.0, 2.0], [3.0, 4.0]].reversed_axes(), arrays, tree: tree() }
}

#[test]
fn a_tree_can_sit_inside_someone_elses_json() {
    let outer = json!({"id": 7, "state": treepack::to_json(&message()).unwrap()});
    assert_eq!(treepack::from_json::<Message>(&outer["state"]).unwrap(), message());
    assert_eq!(
        treepack::to_json(&tree()).unwrap(),
        serde_json::from_str::<serde_json::Value>(&native(&tree())).unwrap()
    );
}

#[test]
fn the_bridge_refuses_what_serde_json_would_change() {
    let ordered = Record::new("collections.OrderedDict", Dict::from_iter([("b", 1), ("a", 2)]));
    for node in [Value::from(u128::MAX), ordered.into()] {
        let error = treepack::to_json(&Value::list([node])).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Unsupported, Some("/0")));
    }
    let error = treepack::from_json::<Value>(&json!({"a": {"type": "__tuple__"}})).unwrap_err();
    assert_eq!((error.path(), error.line()), (Some("/a"), None));
}

#[test]
fn serde_json_gets_tagged_nodes_that_either_side_can_read() {
    let text = serde_json::to_string(&message()).unwrap();
    assert_eq!(treepack::from_slice::<Message>(text.as_bytes()).unwrap(), message());
    let through_serde_json =
        serde_json::from_slice::<Message>(&treepack::to_vec(&message()).unwrap()).unwrap();
    assert_eq!(native(&through_serde_json.tree), native(&tree()));
    assert_eq!(through_serde_json, message());
    assert!(
        serde_json::from_str::<Message>(&text.replacen("AACAP", "AACAQ", 1))
            .unwrap_err()
            .to_string()
            .contains("checksum")
    );
}

#[test]
fn bincode_gets_raw_bytes() {
    assert_eq!(bincode::deserialize::<Message>(&bincode::serialize(&message()).unwrap()).unwrap(), message());
    assert!(bincode::serialize(&Array::from(vec![0u8; 3000])).unwrap().len() < 3100);
}
