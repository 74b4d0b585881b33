//! Keys that are not strings: their names in paths, in files and on the way into Rust maps.

use std::collections::BTreeMap;

use proptest::prelude::*;
use treepack::{Dict, ErrorKind, LoadOptions, Tuple, Value};
use treepack_tests::{native, parse};

fn by_pairs(pairs: &[([i32; 2], &str)]) -> Value {
    Dict::from_entries(pairs.iter().map(|&(pair, value)| (Tuple::new(pair), value))).unwrap().into()
}

#[test]
fn a_path_names_the_same_entry_after_others_are_gone() {
    let tree = by_pairs(&[([0, 0], "first"), ([0, 1], "second"), ([0, 2], "third")]);
    let options = LoadOptions::new().select(["/key#2", "/key#3"]);
    let selected: Value = options.from_slice(native(&tree).as_bytes()).unwrap();
    assert_eq!((selected["/key#2"].as_str(), selected.get("/key")), (Some("second"), None));

    let mut removed = tree.clone();
    removed.as_dict_mut().unwrap().remove("key");
    assert_eq!(removed["/key#3"].as_str(), Some("third"));

    // What is written depends on the keys alone.
    assert_eq!(native(&selected), native(&by_pairs(&[([0, 1], "second"), ([0, 2], "third")])));
}

#[test]
fn an_entry_has_the_name_that_its_file_gave_it() {
    let tree = parse(
        r#"{"type": "__namedtuple__", "__class__": "builtins.dict", "__keys__": {"key": [1], "key#2": [2]},
            "__data__": {"key#2": "two", "key": "one"}}"#,
    );
    assert_eq!(tree["/key#2"].as_str(), Some("two"));
    assert_eq!(tree.as_dict().unwrap().key("key#2"), Some(Value::list([2])));
}

#[test]
fn a_string_takes_its_name_from_a_number() {
    let mut dict = Dict::from_entries((0..20).map(|key| (key, key))).unwrap();
    assert_eq!(dict.insert("1", "text"), None);
    assert_eq!((dict.get("1"), dict.get("1#2")), (Some(&"text".into()), Some(&1.into())));
    assert_eq!(parse(&native(&dict.clone().into())), dict.into());
}

#[test]
fn a_number_and_its_text_never_become_one_key() {
    let both = Value::from(Dict::from_entries([(Value::from(1), b'a'), ("1".into(), b'b')]).unwrap());
    assert_eq!(treepack::from_value::<BTreeMap<i32, u8>>(both).unwrap_err().kind(), ErrorKind::Mismatch);
}

proptest! {
    /// Across the size at which a dict starts to keep an index.
    #[test]
    fn a_dict_agrees_with_a_list_of_its_entries(steps in prop::collection::vec((0..8u8, 0..24u32), 0..200)) {
        let (mut dict, mut list) = (Dict::new(), Vec::new());
        for (action, key) in steps {
            let name = key.to_string();
            let was_there = list.contains(&key);
            match action {
                0 => {
                    prop_assert_eq!(dict.remove(&name), was_there.then(|| key.into()));
                    list.retain(|&other| other != key);
                }
                1 => {
                    dict.retain(|other, _| other != name);
                    list.retain(|&other| other != key);
                }
                _ => {
                    prop_assert_eq!(dict.insert(&name, key).is_some(), was_there);
                    list.extend((!was_there).then_some(key));
                }
            }
            prop_assert!(dict.iter().map(|(_, value)| value.as_u64()).eq(list.iter().map(|&key| Some(key.into()))));
            prop_assert!((0..24).all(|key| dict.get(&key.to_string()).is_some() == list.contains(&key)));
        }
    }
}
