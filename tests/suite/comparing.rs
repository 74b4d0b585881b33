//! `compare` and `==`.

use treepack::{Array, Dict, DifferenceKind, ErrorKind, Placement, Record, Tuple, Value};
use treepack_tests::{array_of, assert_fails, every_node};

#[test]
fn every_difference_is_listed_at_once() {
    let ordered = |keys: [&str; 2]| {
        Value::from(Record::new("collections.OrderedDict", keys.map(|key| (key, 0)).into_iter().collect()))
    };
    let zeros = |shape: &[usize]| Array::from_vec(shape, vec![0f32; 2]).unwrap();
    let pairs: [(&str, Value, Value); 8] = [
        ("dtype", zeros(&[2]).into(), Array::from(vec![0u32; 2]).into()),
        ("shape", zeros(&[2]).into(), zeros(&[1, 2]).into()),
        ("place", zeros(&[2]).into(), zeros(&[2]).with_placement(Placement::Device).into()),
        ("kind", Value::list([1, 2]), Tuple::new([1]).into()),
        ("number", 1.into(), 1.0.into()),
        ("zero", 0.0.into(), (-0.0).into()),
        ("order", ordered(["a", "b"]), ordered(["b", "a"])),
        ("key", Dict::from_entries([(1, 0)]).unwrap().into(), Value::dict([("1", 0)])),
    ];
    let a = Value::dict(pairs.iter().map(|pair| (pair.0, pair.1.clone())));
    let comparison = a.compare(&Value::dict(pairs.map(|pair| (pair.0, pair.2)))).unwrap();
    let found: Vec<_> = comparison.differences().iter().map(|found| (found.path(), found.kind())).collect();
    use DifferenceKind::*;
    let expected = [
        ("/dtype", DType),
        ("/shape", Shape),
        ("/place", Node),
        ("/kind", Node),
        ("/kind/1", Missing),
        ("/number", Node),
        ("/zero", Data),
        ("/order", Order),
        ("/key/1", Missing),
        ("/key/1", Unexpected),
    ];
    assert_eq!(found, expected);
}

#[test]
fn no_two_kinds_of_node_are_equal() {
    let tree = every_node();
    for ((a_path, a), (b_path, b)) in
        tree.as_dict().unwrap().iter().flat_map(|a| tree.as_dict().unwrap().iter().map(move |b| (a, b)))
    {
        assert_eq!(a == b, a_path == b_path);
    }
}

#[test]
fn the_order_of_a_plain_dict_does_not_count() {
    let entries = [(Tuple::new([1]), 1), (Tuple::new([2]), 2)];
    assert_eq!(
        Dict::from_entries(entries.clone()).unwrap(),
        Dict::from_entries(entries.into_iter().rev()).unwrap()
    );
}

#[test]
fn an_arrays_largest_error_is_found_and_judged() {
    let mut elements = vec![100f32; 1 << 20];
    let b = Value::from(Array::from_vec(&[1024, 1024], elements.clone()).unwrap());
    (elements[5], elements[900 * 1024 + 7]) = (100.25, 99.5);
    let a = Value::from(Array::from_vec(&[1024, 1024], elements).unwrap());

    let exact = a.compare(&b).unwrap();
    assert_eq!(
        exact.differences()[0].to_string(),
        "(root): 2 of 1048576 elements differ, largest error 0.5 at [900, 7]"
    );
    assert!(
        a.compare_within(&b, 0.0, 0.3).unwrap().differences()[0]
            .to_string()
            .contains("1 beyond the tolerance")
    );
    let close = a.compare_within(&b, 0.004, 0.1).unwrap();
    assert!(close.is_same());
    assert_eq!(close.tolerated()[0].largest_error(), Some(0.5));
    assert_fails(a.compare_within(&b, -1.0, 0.0), ErrorKind::Invalid, "tolerances must be 0 or more");
}

#[test]
fn no_tolerance_hides_a_nan_an_infinity_or_a_large_integers_last_digit() {
    let within =
        |a: Array, b: Array, rtol| Value::from(a).compare_within(&b.into(), rtol, 0.0).unwrap().is_same();
    assert!(!within(vec![f32::NAN].into(), vec![1f32].into(), f64::INFINITY));
    assert!(!within(vec![1f32].into(), vec![f32::INFINITY].into(), 1.0));
    assert!(!within(vec![u64::MAX].into(), vec![u64::MAX - 1].into(), 0.0));
    assert!(within(vec![f32::NAN, 0.0].into(), vec![-f32::NAN, -0.0].into(), 0.0));
}

#[test]
fn strings_differ_by_the_element() {
    let strings = |bytes: &[u8]| Value::from(array_of("S3", &[3], bytes.to_vec()));
    let comparison = strings(b"abcdefghi").compare(&strings(b"abcXXXghX")).unwrap();
    assert_eq!(comparison.differences()[0].to_string(), "(root): 2 of 3 elements differ, the first at [1]");
}
