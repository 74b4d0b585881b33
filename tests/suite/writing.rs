//! The exact text of both dialects.

use treepack::{
    Array, Callable, Complex, Dialect, Dict, ErrorKind, Objects, Placement, Record, SaveOptions, Tuple, Value,
};
use treepack_tests::{array_of, assert_fails, assert_mentions, every_node, native, parse};

fn jaxns(tree: &Value) -> treepack::Result<String> {
    SaveOptions::new().dialect(Dialect::Jaxns).to_vec(tree).map(|text| String::from_utf8(text).unwrap())
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn every_node_comes_back_and_is_written_the_same_again() {
    let text = native(&every_node());
    assert_eq!(parse(&text), every_node());
    assert_eq!(native(&parse(&text)), text);
    serde_json::from_str::<serde_json::Value>(&text).expect("strict JSON");
}

#[test]
fn a_native_array_is_one_line() {
    let tree = Value::dict([("w", Array::from(vec![1.0f32, 2.0]))]);
    let expected = r#"{
  "w": {"type": "__ndarray__", "__dtype__": "float32", "__shape__": [2], "__data__": "AACAPwAAAEA=", "__crc32__": "2e3fa576"}
}
"#;
    assert_eq!(native(&tree), expected);
}

#[test]
fn a_jaxns_array_is_indented_with_its_shape_last() {
    let array = Array::from(vec![1.0f32, 2.0]).with_placement(Placement::Device).with_hint("weak").unwrap();
    let expected = r#"{
  "type": "__jax_ndarray__",
  "__dtype__": "float32",
  "__data__": "AACAPwAAAEA=",
  "__shape__": [
    2
  ]
}"#;
    assert_eq!(jaxns(&array.into()).unwrap(), expected);
}

#[test]
fn tagged_containers_have_their_keys_in_order() {
    let tree = every_node();
    for (path, expected) in [
        (
            "record",
            r#"{"type":"__namedtuple__","__class__":"pkg.Config","__as__":"object","__data__":{"type":"__ndarray__"}}"#,
        ),
        (
            "collides",
            r#"{"type":"__namedtuple__","__class__":"builtins.dict","__data__":{"type":"__later__"}}"#,
        ),
        ("set", r#"{"type":"__tuple__","__as__":"frozenset","__data__":[1,2]}"#),
        ("classed", r#"{"type":"__tuple__","__class__":"pkg.Typed","__data__":["x"]}"#),
        ("objects", r#"{"type":"__objects__","__shape__":[1,2],"__data__":[null,[1]]}"#),
        ("callable", r#"{"type":"__callable__","__name__":"pkg.schedule","__data__":{"peak":0.1}}"#),
    ] {
        assert_eq!(squeezed(&native(&tree[path])), expected);
    }
}

#[test]
fn only_a_type_of_five_or_more_characters_makes_a_record() {
    for (name, is_record) in
        [("____", false), ("_____", true), ("__é__", true), ("__ab_", false), ("adam", false)]
    {
        let dict = Value::dict([("type", name)]);
        assert_eq!(native(&dict).contains("builtins.dict"), is_record, "{name}");
        assert_eq!(parse(&native(&dict)), dict);
    }
}

#[test]
fn keys_that_are_not_strings_give_way_to_strings() {
    let tree = every_node();
    let names: Vec<_> = tree["keys"].as_dict().unwrap().iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["1#2", "1", "null", "1.5", "key", "key#2"]);
    assert!(
        squeezed(&native(&tree["keys"]))
            .contains(r#""__keys__":{"1#2":1,"null":null,"1.5":1.5,"key":{"type":"__tuple__""#)
    );
}

#[test]
fn floats_are_spelled_as_python_spells_them() {
    for (float, text) in [
        (1.0, "1.0"),
        (-0.0, "-0.0"),
        (0.0001, "0.0001"),
        (0.00001234, "1.234e-05"),
        (-1e-7, "-1e-07"),
        (9999999999999998.0, "9999999999999998.0"),
        (1e16, "1e+16"),
        (1.5e300, "1.5e+300"),
        (5e-324, "5e-324"),
    ] {
        assert_eq!(native(&float.into()), format!("{text}\n"));
    }
}

#[test]
fn a_nan_keeps_its_bits_in_the_native_dialect() {
    let odd = f64::from_bits(0xfff0_0000_0000_0123);
    assert_eq!(parse(&native(&odd.into())).as_f64().unwrap().to_bits(), odd.to_bits());
    assert_eq!(
        squeezed(&jaxns(&Value::list([odd, f64::INFINITY, f64::NEG_INFINITY])).unwrap()),
        "[NaN,Infinity,-Infinity]"
    );
}

#[test]
fn each_dialect_escapes_its_own_characters() {
    let text = Value::from("\"\\/\u{8}\u{c}\n\r\t\u{1}\u{7f}é😀");
    assert_eq!(native(&text), "\"\\\"\\\\/\\b\\f\\n\\r\\t\\u0001\u{7f}é😀\"\n");
    assert_eq!(jaxns(&text).unwrap(), r#""\"\\/\b\f\n\r\t\u0001\u007f\u00e9\ud83d\ude00""#);
}

#[test]
fn jaxns_simplifies_what_jaxns_does() {
    let tree = Value::list([
        Value::from(Tuple::new([1])),
        Dict::from_entries([(Value::from(2), 1), (true.into(), 2), (f64::NAN.into(), 3)]).unwrap().into(),
        Record::new("collections.OrderedDict", Dict::from_iter([("type", "__other__")])).into(),
        Record::new("a.B", Dict::new()).with_hint("object").into(),
        Array::from_scalar(1.5f64).with_hint("scalar").unwrap().into(),
    ]);
    let expected = r#"[[1],{"2":1,"true":2,"NaN":3},{"type":"__other__"},{"type":"__namedtuple__","__class__":"a.B","__data__":{}},1.5]"#;
    assert_eq!(squeezed(&jaxns(&tree).unwrap()), expected);
}

#[test]
fn jaxns_refuses_what_it_cannot_hold_and_names_the_path() {
    let refused: [(Value, &str); 12] = [
        (Complex::new(1.0, 2.0).into(), "complex"),
        (Value::bytes([1]), "bytes"),
        (Array::from(vec![1u8]).with_hint("pickle").unwrap().into(), "pickle"),
        (Tuple::new([1]).with_hint("set").into(), "set"),
        (Tuple::new([1]).with_class("a.B").into(), "a.B"),
        (Callable::new("a.f", Value::Null).into(), "callable"),
        (Objects::new(&[], vec![Value::Null]).unwrap().into(), "objects"),
        (array_of("u1,u1", &[], vec![1, 2]).into(), "structured"),
        (Dict::from_entries([(Tuple::new([1]), 1)]).unwrap().into(), "key"),
        (Dict::from_entries([(Value::from(1), 1), ("1".into(), 2)]).unwrap().into(), "collide"),
        (Value::dict([("type", "__tuple__")]), "__tuple__"),
        (Value::dict([("type", Value::from("__later__")), ("__needs__", Value::list(["x"]))]), "__later__"),
    ];
    for (node, word) in refused {
        let tree = Value::dict([("a", Value::list([node]))]);
        let error = jaxns(&tree).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Unsupported, Some("/a/0")), "{error}");
        assert_mentions(&error, word);
        assert_eq!(parse(&native(&tree)), tree);
    }
}

#[test]
fn what_the_reader_would_refuse_cannot_be_built() {
    assert_fails(Array::from_vec(&[3], vec![1u8, 2]), ErrorKind::Invalid, "needs 3 bytes");
    assert_fails(
        Array::from_vec::<u8>(&[0, usize::MAX, 2], Vec::new()),
        ErrorKind::Invalid,
        "too large for any array",
    );
    assert_fails(
        Array::from_bytes("(2,)u1".parse().unwrap(), &[1], vec![1, 2]),
        ErrorKind::Invalid,
        "only a field can have the dtype",
    );
    assert_fails(Objects::new(&[2], vec![Value::Null]), ErrorKind::Invalid, "needs 2 items, but there are 1");
    assert_fails(Dict::from_entries([(1, 1), (1, 2)]), ErrorKind::Invalid, "the key 1 is repeated");
    for hint in ["float", "complex", "bytes", "pickle", "scalar", "prng:rbg"] {
        assert_fails(
            Array::from(vec![1i16]).with_hint(hint),
            ErrorKind::Invalid,
            &format!("the hint {hint:?}"),
        );
    }
    assert_fails("9".repeat(4301).parse::<treepack::Int>(), ErrorKind::Limit, "over the limit of 4300");
}

#[test]
fn more_arrays_than_one_batch_holds_keep_their_order() {
    let tree = Value::list((0..20_000u32).map(|index| Array::from(vec![index; 20])));
    assert!(parse(&native(&tree)) == tree);
}
