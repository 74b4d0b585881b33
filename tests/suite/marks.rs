//! Ties and attributes, which Rust has no use for, and must hand on.

use treepack::ErrorKind::Malformed;
use treepack::{Format, LoadOptions, SaveOptions, Value};
use treepack_tests::files::containers;
use treepack_tests::{assert_fails, native, parse};

fn array(marks: &str) -> String {
    format!(
        r#"{{"type": "__ndarray__", "__dtype__": "uint8", "__shape__": [2], {marks}"__data__": "YWI=", "__crc32__": "9e83486d"}}"#
    )
}

fn list(items: &[String]) -> String {
    format!("[\n  {}\n]\n", items.join(",\n  "))
}

#[test]
fn marks_survive_every_format_that_holds_a_tree() {
    let learned = r#""__tie__": 0, "__attrs__": {"requires_grad": true, "rates": [0.5, 1]}, "#;
    let text = list(&[array(learned), array(""), array(r#""__tie__": 0, "#)]);
    assert_eq!(native(&parse(&text)), text);
    for options in containers() {
        let file = options.to_vec(&parse(&text)).unwrap();
        assert_eq!(native(&treepack::from_slice(&file).unwrap()), text);
    }
    let tied = list(&[array(r#""__tie__": 0, "#), array(""), array(r#""__tie__": 0, "#)]);
    let pickle = SaveOptions::new().format(Format::Pickle).to_vec(&parse(&tied)).unwrap();
    assert_eq!(native(&treepack::from_slice(&pickle).unwrap()), tied);
}

#[test]
fn marks_change_no_value_and_no_typed_load() {
    let marked = array(r#""__tie__": 7, "__attrs__": {"requires_grad": true}, "#);
    assert_eq!(parse(&marked), parse(&array("")));
    let loaded: treepack::Array = treepack::from_slice(marked.as_bytes()).unwrap();
    assert_eq!(loaded.to_vec::<u8>().unwrap(), b"ab");
}

#[test]
fn the_ties_of_two_files_stay_apart_in_one_tree() {
    let file = array(r#""__tie__": 0, "#);
    let joined = native(&Value::list([parse(&file), parse(&file)]));
    assert_eq!(joined, list(&[file.clone(), array(r#""__tie__": 1, "#)]));
}

#[test]
fn a_bad_mark_is_refused() {
    for (marks, words) in [
        (r#""__tie__": -1, "#.to_owned(), "must be a whole number"),
        (r#""__tie__": "a", "#.to_owned(), "must be a whole number"),
        (r#""__tid__": 0, "#.to_owned(), r#"it should be "__tie__""#),
        (format!(r#""__attrs__": {{"a": {}}}, "#, array("")), "cannot hold an array"),
    ] {
        assert_fails(LoadOptions::new().from_slice::<Value>(array(&marks).as_bytes()), Malformed, words);
    }
}
