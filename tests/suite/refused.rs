//! Bad documents: each gets its cause, its path and its position.

use treepack::ErrorKind::{Checksum, Limit, Malformed, Truncated, Unsupported};
use treepack::{Array, Dialect, LoadOptions, SaveOptions, Value};
use treepack_tests::{assert_mentions, every_node, native, noise, refusal};

#[test]
fn a_bad_node_names_its_cause_path_and_line() {
    let array = |members: &str| format!(r#"{{"type": "__ndarray__", {members}}}"#);
    let bytes = |shape: &str, data: &str| {
        array(&format!(r#""__dtype__": "u1", "__shape__": {shape}, "__data__": {data}"#))
    };
    let listed = |dtype: &str, data: &str| array(&format!(r#""__dtype__": "{dtype}", "__data__": {data}"#));
    let record = |members: &str| format!(r#"{{"type": "__namedtuple__", "__class__": "a.B", {members}}}"#);
    let cases = [
        (bytes("[3]", r#""AQ*D""#), Malformed, "not base64: it has `*`"),
        (bytes("[3]", r#""AQ ID""#), Malformed, "not base64: it has ` `"),
        (bytes("[3]", r#""AQ\u00e9D""#), Malformed, "not base64"),
        (bytes("[3]", r#""A=ID""#), Malformed, "not base64: it has `=`"),
        (bytes("[3]", r#""AQID=""#), Malformed, "not base64"),
        (bytes("[3]", r#""AQIDB""#), Malformed, "not base64"),
        (bytes("[1]", r#""AR==""#), Malformed, "stray bits"),
        (bytes("[1]", "[1]"), Malformed, "not a base64 string"),
        (bytes("[4]", r#""AQID""#), Malformed, "needs 4 bytes"),
        (bytes("[-1, 2]", r#""AQID""#), Malformed, "length is 3"),
        (bytes("[-1, -1]", r#""AQID""#), Malformed, "-1"),
        (bytes("[-1, 0]", r#""""#), Malformed, "-1"),
        (bytes("[1.5]", r#""AQID""#), Malformed, "1.5"),
        (bytes("[[3]]", r#""AQID""#), Malformed, "shape"),
        (bytes("[4294967296, 4294967296]", r#""""#), Malformed, "too large"),
        (bytes("[3]", r#""AQID", "__crc32__": "00000000""#), Checksum, "55bc801d"),
        (bytes("[3]", r#""AQID", "__crc32__": "55bc""#), Malformed, "8 hex digits"),
        (bytes("[3]", r#""AQID", "__data__": "AQID""#), Malformed, "repeated"),
        (bytes("[3]", r#""AQID", "x": 1, "x": 1"#), Malformed, "repeated"),
        (bytes("[3]", r#""AQID", "type": "__ndarray__""#), Malformed, "repeated"),
        (bytes("[3]", r#""AQID", "__as__": "float""#), Malformed, "0-d float64"),
        (bytes("[3]", r#""AQID", "__as__": "scalar""#), Malformed, "0-d"),
        (bytes("[3]", r#""AQID", "__needs__": ["shards"]"#), Unsupported, "shards"),
        (bytes("{}", r#"7, "__needs__": ["shards"]"#), Unsupported, "shards"),
        (r#"{"__needs__": ["shards"], "type": "__later__"}"#.to_owned(), Unsupported, "shards"),
        (array(r#""__shape__": [], "__data__": "AQ==""#), Malformed, "no \"__dtype__\""),
        (array(r#""__dtype__": "u1", "__data__": "AQ==""#), Malformed, "no \"__shape__\""),
        (array(r#""__dtype__": "u1", "__shape__": []"#), Malformed, "no \"__data__\""),
        (
            array(r#""__dtype__": "object", "__shape__": [], "__data__": "AAAAAAAAAAA=""#),
            Unsupported,
            "addresses",
        ),
        (array(r#""__dtype__": "[('a', 'O')]", "__shape__": [0], "__data__": """#), Unsupported, "addresses"),
        (array(r#""__dtype__": "<f5", "__shape__": [0], "__data__": """#), Malformed, "not a dtype"),
        (array(r#""__dtype__": "later", "__shape__": [2], "__data__": "AQID""#), Malformed, "multiple of 2"),
        (array(r#""__dtype__": "later", "__shape__": [-1], "__data__": "AQID""#), Malformed, "-1"),
        (listed("u1", "[[1], [2, 3]]"), Malformed, "ragged"),
        (listed("u1", "[[1], 2]"), Malformed, "ragged"),
        (listed("u1", "[[], [[]]]"), Malformed, "ragged"),
        (listed("u1", "[256]"), Malformed, "range"),
        (listed("i8", "[1.5]"), Malformed, "range"),
        (listed("i8", "[NaN]"), Malformed, "range"),
        (listed("f4", "[1e39]"), Malformed, "range"),
        (listed("f2", "[65520]"), Malformed, "range"),
        (listed("f8", "[\"1\"]"), Malformed, "range"),
        (listed("U1", "[\"ab\"]"), Malformed, "range"),
        (record(r#""__data__": []"#), Malformed, "an object of fields"),
        (record(r#""__keys__": {"0": 0}, "__data__": {}"#), Malformed, "not in \"__data__\""),
        (record(r#""__keys__": {"a": 0, "b": 0}, "__data__": {"a": 1, "b": 2}"#), Malformed, "repeated"),
        (r#"{"type": "__namedtuple__", "__data__": {}}"#.to_owned(), Malformed, "no \"__class__\""),
        (r#"{"type": "__callable__", "__data__": null}"#.to_owned(), Malformed, "no \"__name__\""),
        (r#"{"type": "__tuple__"}"#.to_owned(), Malformed, "no \"__data__\""),
        (r#"{"type": "__objects__", "__shape__": [2], "__data__": [1]}"#.to_owned(), Malformed, "2 items"),
        (r#"{"a": 1, "\u0061": 2}"#.to_owned(), Malformed, "\"a\" is repeated"),
        (r#""\ud800""#.to_owned(), Malformed, "surrogate"),
        (r#""\udc00\ud800""#.to_owned(), Malformed, "surrogate"),
        (r#""\x41""#.to_owned(), Malformed, "escape"),
        ("01".to_owned(), Malformed, "expected a value"),
        ("None".to_owned(), Malformed, "expected a value"),
        ("1e999".to_owned(), Malformed, "too large"),
        ("1".repeat(4301), Limit, "4300"),
    ];
    for (node, kind, words) in cases {
        let error = refusal(format!("{{\"a/b\": [0,\n{node}\n]}}"));
        assert_eq!(
            (error.kind(), error.path(), error.line()),
            (kind, Some("/a~1b/1"), Some(2)),
            "{node}: {error}"
        );
        assert_mentions(&error, words);
    }
}

#[test]
fn a_column_counts_characters_and_not_the_byte_order_mark() {
    let error = refusal("\u{feff}{\"é😀\": ?}");
    assert_eq!(error.to_string(), "at /é😀 (line 1, column 8): expected a value, found `?`");
}

#[test]
fn a_file_that_is_something_else_says_what() {
    let lone_in_utf16: Vec<u8> =
        [0xfeff, 0x22, 0xd800, 0x22].into_iter().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], _, _); 12] = [
        (b"", Truncated, "empty"),
        (b"\xef\xbb\xbf \n", Truncated, "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", Malformed, "Git LFS"),
        (b"\n<!doctype html><html>", Malformed, "HTML"),
        (&[0; 100], Malformed, "zero bytes"),
        (b"{} {}", Malformed, "after the end"),
        (b"\"caf\xe9\"", Malformed, "not UTF-8"),
        (&lone_in_utf16, Malformed, "surrogate"),
        (b"\xff\xfe[\0]", Truncated, "UTF-16"),
        (b"\x1f\x8b\x08\0\0\0", Truncated, "gzip"),
        (
            b"\x28\xb5\x2f\xfd\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff",
            Malformed,
            "zstd",
        ),
        (b"[\0\0\0]\0\0\0", Unsupported, "UTF-32"),
    ];
    for (bytes, kind, words) in cases {
        let error = refusal(bytes);
        assert_eq!(error.kind(), kind, "{error}");
        assert_mentions(&error, words);
    }
}

#[test]
fn every_prefix_is_refused_as_cut_off() {
    let for_jaxns = Value::dict([
        ("é😀", Value::list([f64::NEG_INFINITY, -1.5e-7])),
        ("a", Array::from(vec![1u8]).into()),
    ]);
    let sorted = serde_json::from_str::<serde_json::Value>(&native(&every_node())).unwrap().to_string();
    let listed = r#"{"type": "__ndarray__", "__dtype__": "?", "__data__": [[true], [false]]}"#;
    let jaxns = SaveOptions::new().dialect(Dialect::Jaxns).to_vec(&for_jaxns).unwrap();
    for text in [native(&every_node()).trim_end().as_bytes(), sorted.as_bytes(), listed.as_bytes(), &jaxns] {
        for prefix in (0..text.len()).map(|len| &text[..len]) {
            for error in [refusal(prefix), LoadOptions::new().open_reader(prefix).unwrap_err()] {
                assert_eq!(error.kind(), Truncated, "{}: {error}", String::from_utf8_lossy(prefix));
            }
        }
    }
}

#[test]
fn no_change_to_one_character_of_the_data_goes_unnoticed() {
    let text = native(&Array::from(noise(100, 3)).into()).into_bytes();
    let data = text.windows(13).position(|window| window == b"\"__data__\": \"").unwrap() + 13;
    for (at, byte) in (data..data + 136).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut changed = text.clone();
        changed[at] = byte;
        let same_symbol = byte == text[at] || [(b'+', b'-'), (b'/', b'_')].contains(&(text[at], byte));
        let drops_padding = text[at] == b'=' && matches!(byte, b'\n' | b'\r');
        match treepack::from_slice::<Array>(&changed) {
            Ok(array) => assert!(
                (same_symbol || drops_padding) && *array.bytes().unwrap() == noise(100, 3),
                "{byte} at {at}"
            ),
            Err(error) => assert!(!same_symbol, "{error}"),
        }
    }
}

#[test]
fn damage_deep_in_a_large_array_is_found_by_every_reader() {
    let tree = Value::dict([("w", Array::from(noise(5 << 20, 1)))]);
    let mut text = treepack::to_vec(&tree).unwrap();
    text[4_000_000] = if text[4_000_000] == b'A' { b'B' } else { b'A' };
    let opened = LoadOptions::new().open_reader(&text[..]).unwrap();
    let array = opened["w"].as_array().unwrap();
    let errors = [
        refusal(&text),
        opened.verify().unwrap_err(),
        opened.clone().load().unwrap_err(),
        opened.compare(&tree).unwrap_err(),
        tree.compare(&opened).unwrap_err(),
        opened.restore_into(treepack::Targets::new().with("w", &mut vec![0u8; 5 << 20])).unwrap_err(),
        array.to_vec::<u8>().unwrap_err(),
        array.stats().unwrap_err(),
        treepack::to_vec(&opened).unwrap_err(),
        SaveOptions::new().dialect(Dialect::Jaxns).to_vec(&opened).unwrap_err(),
    ];
    for error in errors {
        assert_eq!((error.kind(), error.path(), error.line()), (Checksum, Some("/w"), Some(2)), "{error}");
    }
    let salvaged: Value = LoadOptions::new().checksums(false).from_slice(&text).unwrap();
    assert_eq!(salvaged.compare(&tree).unwrap().differences().len(), 1);

    text[4_000_000] = b'!';
    assert_eq!(refusal(&text).column(), Some(4_000_000 - 1));
}

#[test]
fn control_characters_in_a_message_are_escaped() {
    let error = refusal(r#"{"\u001b[2J": ?}"#);
    assert_eq!(error.path(), Some("/\u{1b}[2J"));
    assert_mentions(&error, "/\\u{1b}[2J");
}

#[test]
fn an_unknown_need_is_named_even_if_what_follows_looks_broken() {
    let error = refusal(r#"{"type": "__later__", "__needs__": ["shards"], "part": {"type": "__ndarray__"}}"#);
    assert_mentions(&error, "shards");
}

#[test]
fn what_an_edit_by_hand_leaves_is_named() {
    let cases = [
        ("// note\n{}", "a comment"),
        ("```json\n{}", "Markdown"),
        ("[1,]", "comma"),
        (r#"{"a": 1,}"#, "comma"),
    ];
    for (text, words) in cases {
        assert_mentions(&refusal(text), words);
    }
}

#[test]
fn a_member_that_is_skipped_must_still_be_json() {
    for (text, words) in [(&b"\xff"[..], "not UTF-8"), (b"\t", "the byte 0x09")] {
        let node = [br#"{"type": "__tuple__", "__data__": [], "later": [""#, text, br#""]}"#].concat();
        assert_mentions(&refusal(node), words);
    }
}
