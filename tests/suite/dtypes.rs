//! The dtype model. The tests against NumPy check every spelling and every value; these need no Python.

use treepack::{Array, Complex, DType, DTypeKind, ErrorKind, Value, bf16, f16};
use treepack_tests::{array_of, assert_mentions, native, parse};

#[test]
fn spellings_come_to_one_name() {
    for (spelling, name, size) in [
        ("<f4", "float32", 4),
        ("single", "float32", 4),
        (">f", ">f4", 4),
        (">u1", "uint8", 1),
        ("G", "complex256", 32),
        ("M8[1ns]", "datetime64[ns]", 8),
        (">m8[s/10]", ">m8[100ms]", 8),
        ("M8[ +5s]", "datetime64[5s]", 8),
        ("U3", "<U3", 12),
        ("3S", "|S3", 3),
        ("float4_e2m1fn", "float4_e2m1fn", 1),
        ("(2, 3)>i2", "(2,3)>i2", 12),
        (
            "u1,2f4",
            r#"{"names": ["f0", "f1"], "formats": ["uint8", "(2,)float32"], "offsets": [0, 1], "itemsize": 9}"#,
            9,
        ),
    ] {
        let dtype: DType = spelling.parse().unwrap();
        assert_eq!((dtype.to_string().as_str(), dtype.item_size()), (name, Some(size)));
        assert_eq!(name.parse::<DType>().unwrap(), dtype);
    }
}

#[test]
fn a_structured_dtype_shows_its_fields_and_parses_from_its_own_text() {
    let dtype: DType = r#"[(('Title', 'a\'\x08é'), bfloat16), ('b', [('c', '>f8')], (2,))]"#.parse().unwrap();
    let [a, b] = dtype.fields().unwrap() else { panic!("two fields") };
    assert_eq!((a.name(), a.title(), a.dtype()), ("a'\u{8}é", Some("Title"), &DType::BFLOAT16));
    let (element, shape) = b.dtype().subarray().unwrap();
    assert_eq!((b.offset(), shape, element.kind()), (2, &[2][..], DTypeKind::Structured));
    assert!(element.fields().unwrap()[0].dtype().is_big_endian());
    assert_eq!(dtype.to_string().parse::<DType>().unwrap(), dtype);
}

#[test]
fn bad_dtypes_are_refused() {
    for text in [
        "",
        "<float32",
        "f4 ",
        "M8[parsec]",
        "U600000000",
        "(2,3i4",
        "(1,)(1,)u1",
        "[('a', 'u1'), ('a', 'u1')]",
        "[('a', 'later')]",
        "[('a', 'u1', (65536, 65536))]",
        "[('a', print('x'))]",
        "{'names': ['a'], 'formats': ['f4'], 'offsets': [2], 'itemsize': 4}",
        "{'names': ['a'], 'formats': []}",
    ] {
        assert_eq!(text.parse::<DType>().unwrap_err().kind(), ErrorKind::Invalid, "{text}");
    }
}

#[test]
fn an_unknown_dtype_is_kept_but_has_no_typed_access() {
    let tree = parse(&native(&array_of("float16_later", &[2], vec![1, 2, 3, 4]).into()));
    let array = tree.as_array().unwrap();
    assert_eq!(
        (array.dtype().kind(), array.dtype().item_size(), array.byte_len()),
        (DTypeKind::Unknown, None, 4)
    );
    assert_mentions(&array.to_vec::<f16>().unwrap_err(), "expected dtype float16, found float16_later");
    assert!(array.stats().unwrap().is_none());
}

#[test]
fn typed_access_converts_byte_order_and_bool_bytes_and_nothing_else() {
    let big = array_of(">c8", &[1], [1.5f32.to_be_bytes(), (-2.0f32).to_be_bytes()].concat());
    assert_eq!(big.to_vec::<Complex<f32>>().unwrap(), [Complex::new(1.5, -2.0)]);
    assert_eq!(*big.elements::<Complex<f32>>().unwrap(), [Complex::new(1.5, -2.0)]);

    let odd = array_of("bool", &[3], vec![0, 1, 200]);
    assert_eq!(*odd.elements::<bool>().unwrap(), [false, true, true]);
    assert_eq!(*parse(&native(&odd.clone().into())).as_array().unwrap().bytes().unwrap(), [0, 1, 200]);
    assert_eq!(odd.into_vec::<bool>().unwrap().into_iter().map(u8::from).collect::<Vec<_>>(), [0, 1, 1]);

    let halves = Array::from(vec![bf16::ONE]);
    for error in [
        halves.to_vec::<f16>().unwrap_err(),
        halves.to_vec::<u16>().unwrap_err(),
        halves.to_scalar::<bf16>().unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Mismatch);
    }
}

#[test]
fn stats_are_of_the_finite_elements() {
    let summary = |array: Array| {
        let stats = array.stats().unwrap().unwrap();
        (stats.min(), stats.max(), stats.mean(), stats.nan_count(), stats.infinity_count())
    };
    let float = |value: f64| Some(Value::from(value));
    let mut many = vec![1.0f32; 1 << 20];
    [many[3], many[200_000], many[700_000], many[900_000]] = [f32::NAN, -3.0, f32::NEG_INFINITY, 5.0];
    assert_eq!(summary(many.into()), (float(-3.0), float(5.0), Some(1.0), 1, 1));
    assert_eq!(summary(vec![f64::MAX; 4].into()), (float(f64::MAX), float(f64::MAX), Some(f64::MAX), 0, 0));
    assert_eq!(summary(vec![Complex::new(3.0, -4.0)].into()), (float(5.0), float(5.0), Some(5.0), 0, 0));
    assert_eq!(summary(vec![f16::NAN].into()), (None, None, None, 1, 0));
    let (min, max, ..) = summary(vec![u64::MAX, u64::MAX - 1].into());
    assert_eq!((min, max), (Some((u64::MAX - 1).into()), Some(u64::MAX.into())));
}
