//! Other spellings of a document, each of which gives the same tree.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use treepack::{Array, Objects, Value};
use treepack_tests::{array_of, every_node, native, noise, parse};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Through memory, a reader and a file, which find their bytes in different ways.
#[track_caller]
fn assert_loads_as(bytes: &[u8], expected: &Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    assert_eq!(treepack::from_slice::<Value>(bytes).unwrap(), *expected);
    assert_eq!(treepack::from_reader::<Value>(bytes).unwrap(), *expected);
    assert_eq!(treepack::load::<Value>(&file).unwrap(), *expected);
    assert_eq!(treepack::open(&file).unwrap(), *expected);
}

#[test]
fn encodings_and_compression_are_told_by_content() {
    // Long enough for a surrogate pair to straddle the transcoder's blocks, at either parity.
    let tree = Value::list([every_node(), "😀".repeat(20_000).into(), "😀".repeat(20_000).into()]);
    let text = native(&tree);
    let utf16 =
        |text: &str, to_bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
    let (marked, (front, back)) = (format!("\u{feff}{text}"), text.as_bytes().split_at(100));
    for bytes in [
        marked.replace('\n', "\r\n").into_bytes(),
        format!(" \t{}", text.replace("  ", "\t")).into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(&text, u16::to_le_bytes),
        utf16(&text, u16::to_be_bytes),
        gzip(text.as_bytes()),
        [gzip(front), gzip(back)].concat(),
        gzip(&utf16(&marked, u16::to_le_bytes)),
        zstd::encode_all(text.as_bytes(), 1).unwrap(),
    ] {
        assert_loads_as(&bytes, &tree);
    }
}

#[test]
fn keys_may_come_in_any_order() {
    let mut tree = every_node();
    tree["scalars/2"] = u64::MAX.into();
    let sorted: serde_json::Value = serde_json::from_str(&native(&tree)).unwrap();
    let text = sorted.to_string();
    assert!(text.contains(r#""type":"__ndarray__"}"#), "the tags come last");
    assert_loads_as(text.as_bytes(), &tree);
}

#[test]
fn base64_may_be_escaped_wrapped_unpadded_or_url_safe() {
    type Respell = fn(&str) -> String;
    fn wrapped(data: &str, line_break: &str) -> String {
        data.as_bytes().chunks(76).flat_map(|line| [str::from_utf8(line).unwrap(), line_break]).collect()
    }
    let respellings: [Respell; 8] = [
        |data| data.replace('/', "\\/"),
        |data| data.replace('+', "\\u002B").replace('=', "\\u003d"),
        |data| wrapped(data, "\\n"),
        |data| wrapped(data, "\\r\\n"),
        |data| wrapped(data, "\r\n"),
        |data| data.trim_end_matches('=').to_owned(),
        |data| data.replace('+', "-").replace('/', "_"),
        |data| wrapped(&data.trim_end_matches('=').replace('+', "-"), "\\n"),
    ];
    for len in [0, 1, 2, 3, 58, 400, 1_200_001] {
        let bytes = noise(len, 1);
        let (data, crc) = (STANDARD.encode(&bytes), crc32fast::hash(&bytes));
        for respell in respellings {
            let text = format!(
                r#"{{"type": "__ndarray__", "__dtype__": "uint8", "__shape__": [{len}], "__data__": "{}", "__crc32__": "{crc:08X}"}}"#,
                respell(&data)
            );
            assert_loads_as(text.as_bytes(), &Array::from(bytes.clone()).into());
        }
    }
}

#[test]
fn a_quote_where_the_data_should_end_proves_nothing() {
    // Each has `"` right where nine bytes of base64 would end.
    let plain = r#"{"__dtype__":"uint8","__shape__":[9],"__data__":"a","k":"bcde","type":"note"}"#;
    assert_eq!(parse(plain)["k"].as_str(), Some("bcde"));
    let fields = r#"{"type": "__ndarray__", "__dtype__": "uint8", "__shape__": [9], "__data__": "a", "k": "bcd", "__crc32__": "00000000"}"#;
    for record in [
        format!(r#"{{"type": "__namedtuple__", "__class__": "a.B", "__data__": {fields}}}"#),
        format!(r#"{{"__class__": "a.B", "__data__": {fields}, "type": "__namedtuple__"}}"#),
    ] {
        assert_eq!(parse(&record)["k"].as_str(), Some("bcd"));
    }
    let escaped = r#"{"type": "__ndarray__", "__dtype__": "uint8", "__shape__": [1], "__data__": "A\nQ", "__crc32__": "a505df1b"}"#;
    assert_eq!(parse(escaped), Array::from(vec![1u8]).into());
}

#[test]
fn a_plain_dict_may_use_the_reserved_keys() {
    let array = Value::from(Array::from(vec![1u8]));
    let tree = Value::dict([
        ("__data__", array.clone()),
        ("__shape__", "round".into()),
        ("__keys__", array),
        ("type", 3.into()),
    ]);
    assert_eq!(parse(&native(&tree)), tree);
    assert!(parse(r#"{"type": "__later__", "__needs__": []}"#).as_dict().is_some());
    assert!(parse(r#"{"type": "adam", "__needs__": ["x"]}"#).as_dict().is_some());
}

#[test]
fn unknown_keys_on_a_tagged_node_are_ignored() {
    let text = r#"{"note": 1, "type": "__tuple__", "later": {"type": "__ndarray__"}, "__needs__": [], "__dtype__": 5, "__data__": [1]}"#;
    assert_eq!(parse(text), treepack::Tuple::new([1]).into());
}

#[test]
fn a_shape_may_be_bare_open_or_spelled_as_floats() {
    for (shape, expected) in [("6", &[6][..]), ("-1", &[6]), ("[-1, 2]", &[3, 2]), ("[2.0, 3e0]", &[2, 3])] {
        let text = format!(
            r#"{{"type": "__ndarray__", "__dtype__": "B", "__shape__": {shape}, "__data__": "AQIDBAUG"}}"#
        );
        assert_eq!(parse(&text).as_array().unwrap().shape(), expected);
    }
}

#[test]
fn numbers_are_exact_at_any_size() {
    let digits = format!("-{}", "7".repeat(4300));
    assert_eq!(native(&parse(&digits)), digits + "\n");
    let floats = Value::list([f64::from_bits(0x7ff8 << 48), f64::INFINITY, f64::NEG_INFINITY, 100.0, 0.0]);
    assert_eq!(parse("[NaN, Infinity, -Infinity, 1E2, 1e-999]"), floats);
    assert_eq!(parse("-0"), 0.into());
}

fn listed(dtype: &str, data: &str) -> String {
    format!(r#"{{"type": "__ndarray__", "__dtype__": "{dtype}", "__data__": {data}}}"#)
}

#[test]
fn jaxns_2_4_arrays_are_lists_of_values() {
    let cases: [(&str, &str, Value); 10] = [
        (
            "float32",
            "[[0.1, 2], [-Infinity, 3.5]]",
            Array::from_vec(&[2, 2], vec![0.1f32, 2.0, f32::NEG_INFINITY, 3.5]).unwrap().into(),
        ),
        ("uint64", "18446744073709551615", Array::from_scalar(u64::MAX).into()),
        ("bool", "[true, false]", Array::from(vec![true, false]).into()),
        (">i2", "[-2, 1.0]", array_of(">i2", &[2], vec![255, 254, 0, 1]).into()),
        ("int4", "[-8, 7]", array_of("int4", &[2], vec![8, 7]).into()),
        ("<U2", r#""\u00e9""#, array_of("<U2", &[], vec![0xe9, 0, 0, 0, 0, 0, 0, 0]).into()),
        ("S2", r#"["a", "],"]"#, array_of("S2", &[2], b"a\0],".to_vec()).into()),
        ("m8[ns]", "[null]", array_of("m8[ns]", &[1], i64::MIN.to_le_bytes().to_vec()).into()),
        ("float64", "[[], []]", Array::from_vec::<f64>(&[2, 0], Vec::new()).unwrap().into()),
        ("object", r#"[[1], ["a"]]"#, Objects::new(&[2, 1], vec![1.into(), "a".into()]).unwrap().into()),
    ];
    for (dtype, data, expected) in cases {
        assert_loads_as(listed(dtype, data).as_bytes(), &expected);
    }
}

#[test]
fn a_large_jaxns_2_4_array_is_read_in_ranges() {
    let rows: Vec<Vec<i64>> =
        (0..1500).map(|row| (0..101).map(|column| row * 1000 - column).collect()).collect();
    let expected = Array::from_vec(&[1500, 101], rows.concat()).unwrap().into();
    let tree =
        treepack::LoadOptions::new().open_reader(listed("int64", &format!("{rows:?}")).as_bytes()).unwrap();
    assert!(!tree.as_array().unwrap().is_loaded());
    assert_eq!(tree, expected);
    assert_eq!(native(&tree), native(&expected));
}

#[test]
fn an_unknown_key_is_ignored_whatever_it_holds_and_wherever_it_is() {
    for later in [r#"{"type": "__ndarray__"}"#, r#"[{"type": "__later__", "__needs__": ["x"]}]"#] {
        let node = format!(r#"{{"later": {later}, "type": "__tuple__", "__data__": [1]}}"#);
        assert_eq!(parse(&format!("[{node}, {node}]")), Value::list(vec![treepack::Tuple::new([1]); 2]));
    }
}
