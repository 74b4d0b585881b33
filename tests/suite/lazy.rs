//! `open` and `select`: reading only what is asked for.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use tempfile::TempDir;
use treepack::{Array, ErrorKind, LoadOptions, Tuple, Value};
use treepack_tests::{assert_fails, assert_mentions, noise, parse};

fn state() -> Value {
    Value::dict([
        ("step", 7.into()),
        ("good", Array::from(noise(3 << 20, 1)).into()),
        ("bad", Value::from(Array::from(noise(1 << 20, 2)))),
    ])
}

/// The state, with the data of `/bad` damaged.
fn damaged_file() -> (TempDir, PathBuf) {
    let (folder, mut text) = (tempfile::tempdir().unwrap(), treepack::to_vec(&state()).unwrap());
    let (file, at) = (folder.path().join("state.json"), text.len() - 1000);
    text[at] = b'?';
    fs::write(&file, text).unwrap();
    (folder, file)
}

#[test]
fn an_array_is_read_only_when_it_is_asked_for() {
    let (_folder, file) = damaged_file();
    let mut tree = treepack::open(&file).unwrap();
    assert_eq!(tree["bad"].as_array().unwrap().shape(), [1 << 20]);
    assert!(tree.arrays().all(|(_, array)| !array.is_loaded() && array.has_checksum()));
    assert_eq!(tree["good"], state()["good"]);

    let error = tree["bad"].as_array().unwrap().bytes().unwrap_err();
    assert_eq!((error.file(), error.path(), error.line()), (Some(&*file), Some("/bad"), Some(4)));
    assert_fails(tree.load(), ErrorKind::Malformed, "at /bad");
    tree["good"].load().unwrap();
    assert!(tree["good"].as_array().unwrap().is_loaded());
}

#[test]
fn a_load_does_not_depend_on_arrays_that_it_leaves_out() {
    #[derive(Deserialize)]
    struct Part {
        good: Array,
    }
    let (_folder, file) = damaged_file();
    let part: Part = treepack::load(&file).unwrap();
    assert!(part.good.is_loaded());
    assert_eq!(Value::from(part.good), state()["good"]);
    let selected: Value = LoadOptions::new().select(["good"]).select(["step"]).load(&file).unwrap();
    assert_eq!(selected, state().select(["/step", "/g*"]).unwrap());
    assert_eq!(treepack::load::<Value>(&file).unwrap_err().path(), Some("/bad"));
}

#[test]
#[cfg(target_os = "linux")]
fn opening_a_native_file_reads_under_a_hundredth_of_it() {
    let bytes_read = || -> usize {
        let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
        counters.lines().next().unwrap().strip_prefix("rchar: ").unwrap().parse().unwrap()
    };
    let (_folder, file) = damaged_file();
    let before = bytes_read();
    treepack::open(&file).unwrap();
    assert!((1..(4 << 20) / 100).contains(&(bytes_read() - before)));
}

#[test]
fn a_file_that_shrinks_under_a_reader_is_an_error() {
    let (_folder, file) = damaged_file();
    let tree = treepack::open(&file).unwrap();
    fs::File::options().write(true).open(&file).unwrap().set_len(2 << 20).unwrap();
    let error = tree["good"].verify().unwrap_err();
    assert_eq!(
        (error.kind(), error.path(), error.file()),
        (ErrorKind::Truncated, Some("/good"), Some(&*file))
    );
}

#[test]
fn patterns_keep_what_they_name_and_its_place() {
    let text = r#"{"a": {"w": 1, "b": 2, "deep": {"w": 3}}, "l": [{"w": 4}, {"b": 5}, 6], "x*y": 7, "xzy": 8, "s/t": 9}"#;
    let cases: [(&[&str], &str); 9] = [
        (&["/a/deep"], r#"{"a": {"deep": {"w": 3}}}"#),
        (&["a/w", "/a/deep/w", "a/deep"], r#"{"a": {"w": 1, "deep": {"w": 3}}}"#),
        (&["/*/w"], r#"{"a": {"w": 1}}"#),
        (&["**/w"], r#"{"a": {"w": 1, "deep": {"w": 3}}, "l": [{"w": 4}, null, null]}"#),
        (&["/l/1"], r#"{"l": [null, {"b": 5}, null]}"#),
        (&["x*y"], r#"{"x*y": 7, "xzy": 8}"#),
        (&["x~2y", "s~1t"], r#"{"x*y": 7, "s/t": 9}"#),
        (&["**/**"], text),
        (&[""], text),
    ];
    for (patterns, expected) in cases {
        assert_eq!(parse(text).select(patterns).unwrap(), parse(expected), "{patterns:?}");
    }
    let tuple = Value::from(Tuple::new([1, 2]).with_class("a.B"));
    assert_eq!(tuple.select(["1"]).unwrap(), Tuple::new([None, Some(2)]).with_class("a.B").into());
}

#[test]
fn a_pattern_that_matches_nothing_is_an_error() {
    let error = parse(r#"{"params": {"w": 1}}"#).select(["/params", "/parms", "/params/x*"]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    assert_mentions(&error, r#"matches "/parms" or "/params/x*""#);
}
