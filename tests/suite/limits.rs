//! Each limit: at it, past it, and changed by the caller.

use treepack::{
    Array, Callable, DType, Dict, ErrorKind, Limits, LoadOptions, Record, SaveOptions, Tuple, Value,
};
use treepack_tests::{native, parse, refusal};

type Wrap = fn(Value) -> Value;

const CONTAINERS: [Wrap; 6] = [
    |inner| Value::list([inner]),
    |inner| Value::dict([("a", inner)]),
    |inner| Value::dict([("__data__", inner)]),
    |inner| Tuple::new([inner]).into(),
    |inner| Record::new("a.B", Dict::from_iter([("a", inner)])).into(),
    |inner| Callable::new("a.f", inner).into(),
];

fn nested(depth: usize, wrap: Wrap, leaf: Array) -> Value {
    (0..depth).fold(leaf.into(), |inner, _| wrap(inner))
}

fn nested_dtype(depth: usize) -> String {
    format!("{}'u1'{}", "[('a', ".repeat(depth), ")]".repeat(depth))
}

fn on_a_2_mib_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn the_deepest_tree_with_the_deepest_dtype_fits_a_small_stack() {
    on_a_2_mib_stack(|| {
        for wrap in CONTAINERS {
            let tree = nested(
                256,
                wrap,
                Array::from_bytes(nested_dtype(256).parse().unwrap(), &[], vec![1]).unwrap(),
            );
            assert!(parse(&native(&tree)) == tree);
            assert!(tree.clone().select(["**"]).unwrap() == tree);
        }
    });
}

#[test]
fn one_level_more_is_refused_both_ways_until_the_limit_is_raised() {
    let limits = Limits::new().max_depth(257);
    for wrap in CONTAINERS {
        let tree = nested(257, wrap, Array::from_scalar(1u8));
        assert_eq!(treepack::to_vec(&tree).unwrap_err().kind(), ErrorKind::Limit);
        let text = SaveOptions::new().limits(limits).to_vec(&tree).unwrap();
        assert_eq!(refusal(&text).kind(), ErrorKind::Limit);
        assert!(LoadOptions::new().limits(limits).from_slice::<Value>(&text).unwrap() == tree);
    }
    assert_eq!(refusal("[".repeat(257) + &"]".repeat(257)).kind(), ErrorKind::Limit);
    assert_eq!(nested_dtype(257).parse::<DType>().unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn endless_nesting_is_refused_wherever_it_is() {
    on_a_2_mib_stack(|| {
        let array = r#"{"type": "__ndarray__", "#;
        for (start, level) in [
            ("", "["),
            ("", r#"{"a": "#),
            ("", r#"{"__data__": "#),
            ("", r#"{"type": "__namedtuple__", "__keys__": {"k": "#),
            (&format!(r#"{array}"ignored": "#), "["),
            (&format!(r#"{array}"__data__": "#), "["),
            (&format!(r#"{array}"__dtype__": "#), r#"{"base": "#),
        ] {
            assert_eq!(
                refusal(format!("{start}{}", level.repeat(100_000))).kind(),
                ErrorKind::Limit,
                "{start}{level}"
            );
        }
        for level in ["[", "('a',"] {
            assert_eq!(
                format!("{}u1", level.repeat(10_000)).parse::<DType>().unwrap_err().kind(),
                ErrorKind::Limit
            );
        }
    });
}

#[test]
fn a_cycle_is_an_error_and_not_an_overflow() {
    struct Cycle;
    impl serde::Serialize for Cycle {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq([self])
        }
    }
    assert_eq!(treepack::to_vec(&Cycle).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn dimensions_are_limited_both_ways() {
    let array = |rank| Value::from(Array::from_vec(&vec![1; rank], vec![1u8]).unwrap());
    let limits = Limits::new().max_dimensions(65);
    assert_eq!(parse(&native(&array(64))), array(64));
    assert_eq!(treepack::to_vec(&array(65)).unwrap_err().kind(), ErrorKind::Limit);
    let text = SaveOptions::new().limits(limits).to_vec(&array(65)).unwrap();
    assert_eq!(refusal(&text).kind(), ErrorKind::Limit);
    assert_eq!(LoadOptions::new().limits(limits).from_slice::<Value>(&text).unwrap(), array(65));
}

#[test]
fn bytes_are_limited_for_arrays_text_and_nodes() {
    let within = |bytes| LoadOptions::new().limits(Limits::new().max_bytes(bytes));
    let arrays = |count: usize| Value::list((0..count).map(|_| Array::from(vec![0u8; 100_000 / count])));
    for tree in [arrays(1), arrays(4), arrays(250), "x".repeat(100_000).into(), Value::list([0; 2000])] {
        let text = treepack::to_vec(&tree).unwrap();
        assert_eq!(within(90_000).from_slice::<Value>(&text).unwrap_err().kind(), ErrorKind::Limit);
        assert_eq!(within(150_000).from_slice::<Value>(&text).unwrap(), tree);
    }
    let text = treepack::to_vec(&arrays(4)).unwrap();
    assert_eq!(within(90_000).from_slice::<Vec<Array>>(&text).unwrap_err().path(), Some("/3"));
    assert!(within(30_000).select(["/1"]).from_slice::<Value>(&text).is_ok());
}

#[test]
fn a_small_file_cannot_claim_more_than_the_machine_has() {
    let empty_strings = vec!["\"\""; 100_000].join(",");
    let text =
        format!(r#"{{"type": "__ndarray__", "__dtype__": "U500000000", "__data__": [{empty_strings}]}}"#);
    assert_eq!(refusal(text).kind(), ErrorKind::Limit);
}

#[test]
fn padding_that_only_the_dtype_asks_for_needs_the_callers_consent() {
    let text = br#"{"type": "__ndarray__", "__dtype__": "S40000000", "__data__": ["a", ""]}"#;
    assert_eq!(refusal(text).kind(), ErrorKind::Limit);
    let loaded: Array = LoadOptions::new().limits(Limits::new().max_bytes(1 << 30)).from_slice(text).unwrap();
    assert_eq!(loaded.byte_len(), 80_000_000);
}

#[test]
fn keys_digits_and_small_dicts_count_as_bytes() {
    let key = Dict::from_entries([(Value::bytes(vec![0; 100_000]), 1)]).unwrap();
    let digits = Value::list(vec!["9".repeat(4000).parse::<treepack::Int>().unwrap(); 25]);
    for tree in [key.into(), digits, Value::list(vec![Value::dict([("a", 1)]); 200])] {
        let options = LoadOptions::new().limits(Limits::new().max_bytes(90_000));
        assert_eq!(options.open_reader(native(&tree).as_bytes()).unwrap_err().kind(), ErrorKind::Limit);
    }
}
