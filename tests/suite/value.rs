//! Building, indexing, walking and showing a `Value`.

use treepack::{Array, Dict, ErrorKind, Int, Value};
use treepack_tests::{assert_fails, every_node, native, parse};

#[test]
fn a_value_can_cross_threads() {
    let options = std::sync::Arc::new(treepack::LoadOptions::new());
    let loaded = std::thread::spawn(move || std::sync::Arc::new(options.from_slice::<Value>(b"[1]")));
    assert_eq!(*loaded.join().unwrap().as_ref().as_ref().unwrap(), Value::list([1]));
}

#[test]
fn paths_name_places_in_the_tree() {
    let mut tree = every_node();
    assert_eq!(tree["/record/type"].as_str(), Some("__ndarray__"));
    assert_eq!(tree["objects/1/0"].as_i64(), Some(1));
    assert_eq!(tree["/callable/state/peak"].as_f64(), Some(0.1));
    assert_eq!(tree["/keys/1#2"].as_u64(), Some(0));
    assert_eq!(tree[""], tree);
    for nowhere in ["/", "/nope", "/set/2", "/set/01", "/set/+1", "/host/0", "/record/__data__"] {
        assert_eq!(tree.get(nowhere), None, "{nowhere}");
        assert!(tree.get_mut(nowhere).is_none(), "{nowhere}");
    }
    tree["/callable/state/peak"] = 3.into();
    assert_eq!(tree["/callable/state"], Value::dict([("peak", 3)]));
}

#[test]
fn walking_gives_each_node_once_with_a_path_that_finds_it() {
    let awkward = Value::dict([("a/b", Value::list([1])), ("~1*", Value::dict([("", 2)]))]);
    let paths: Vec<_> = awkward.walk().map(|(path, _)| path).collect();
    assert_eq!(paths, ["", "/a~1b", "/a~1b/0", "/~01~2", "/~01~2/"]);
    for tree in [awkward, every_node()] {
        assert!(tree.walk().all(|(path, node)| std::ptr::eq(&tree[&path], node)));
    }
    let arrays: Vec<_> = every_node().arrays().map(|(path, _)| path).collect();
    assert_eq!(arrays, ["/complex", "/bytes", "/host", "/device", "/structured", "/unknown"]);
}

#[test]
fn debug_is_readable_and_has_no_bulk_data() {
    let tree = every_node().select(["/device", "/record", "/set", "/callable"]).unwrap();
    let expected = r#"{"device": uint32[2] on device as prng:rbg, "record": pkg.Config as object {"type": "__ndarray__"}, "set": frozenset [1, 2], "callable": pkg.schedule({"peak": 0.1})}"#;
    assert_eq!(format!("{tree:?}"), expected);
    let bulky = Value::list([
        Array::from(vec![1u8; 1 << 20]).into(),
        "x".repeat(1 << 20).into(),
        Value::list([0; 9999]),
    ]);
    assert!(format!("{bulky:#?}").len() < 1200);
}

#[test]
fn a_clone_shares_its_arrays_and_the_last_owner_takes_them() {
    let elements = vec![1.0f32; 1000];
    let address = elements.as_ptr();
    let array = Array::from(elements);
    assert_eq!(
        Value::from(array.clone()).clone().as_array().unwrap().elements::<f32>().unwrap().as_ptr(),
        address
    );
    assert_eq!(array.clone().into_vec::<f32>().unwrap(), [1.0; 1000]);
    let taken = array.into_vec::<f32>().unwrap();
    assert_eq!(taken.as_ptr(), address);
}

#[test]
fn a_dict_keeps_its_order_through_changes_at_any_size() {
    for len in [3, 16, 17, 18, 200] {
        let mut dict: Dict = (0..len).rev().map(|key| (key.to_string(), key)).collect();
        assert_eq!(dict.insert("1", -1), Some(1.into()));
        assert_eq!(dict.remove("2"), Some(2.into()));
        assert_eq!((dict.remove("2"), dict.insert("2", 2)), (None, None));
        let expected: Vec<_> = (3..len).rev().chain([1, 0, 2]).map(|key| key.to_string()).collect();
        assert!(dict.iter().map(|(name, _)| name).eq(&expected));
        assert!(dict.iter().all(|(name, value)| dict.get(name) == Some(value)));
    }
}

#[test]
fn a_string_key_never_replaces_a_key_of_another_kind() {
    let mut dict = Dict::from_entries([(1, "int")]).unwrap();
    assert_eq!(dict.insert("1", "string"), None);
    assert_eq!((dict.key("1#2"), dict.key("1")), (Some(1.into()), Some("1".into())));
    assert_eq!(parse(&native(&dict.clone().into())), dict.clone().into());
    dict.remove("1");
    assert_eq!(dict.get("1#2"), Some(&"int".into()));
    assert_eq!(dict.into_entries().collect::<Vec<_>>(), [(1.into(), "int".into())]);
}

#[test]
fn an_int_converts_only_to_what_holds_it() {
    assert_eq!(Int::from(u128::MAX).get::<u128>(), Some(u128::MAX));
    assert_eq!(Int::from(i128::MIN).get::<i128>(), Some(i128::MIN));
    assert_eq!(
        (Int::from(u128::MAX).get::<i128>(), Int::from(-1).get::<u64>(), Int::from(256).get::<u8>()),
        (None, None, None)
    );
    assert_eq!("+00018446744073709551615".parse::<Int>().unwrap(), u64::MAX.into());
    assert_fails("1e3".parse::<Int>(), ErrorKind::Invalid, "is not an integer");
}

#[test]
fn no_patterns_select_nothing() {
    let nothing = |tree: Value| tree.select([""; 0]).unwrap();
    assert_eq!(nothing(Value::dict([("a", 1)])), Value::Dict(Dict::new()));
    assert_eq!(nothing(Value::list([1])), Value::list([Value::Null]));
    assert_eq!(nothing(Value::bytes([1])), Value::Null);
}
