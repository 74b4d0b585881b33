//! The paths that go through unsafe code, small enough for Miri.

use std::sync::Arc;

use treepack_codec::format::{Document, ReadSettings, WriteSettings, write_document};
use treepack_codec::{Array, Result, Value, from_value, to_value};
use treepack_core::io::lease;

fn state() -> (Value, Vec<Array>) {
    (Value::dict([("ascii", "é")]), vec![Array::from(vec![1.5f32; 3]), Array::from(vec![7u8; 600])])
}

#[test]
fn lent_values_come_back_from_borrowed_text() -> Result<()> {
    let mut text = Vec::new();
    write_document(&state(), &WriteSettings::default(), &mut text)?;
    for in_memory in [Some(&text[..]), None] {
        let parse = |input| Document::parse(input, in_memory, None, &ReadSettings::default(), true);
        assert!(lease(&text, |input| parse(input)?.deserialize::<(Value, Vec<Array>)>())? == state());
    }
    assert!(from_value::<(Value, Vec<Array>)>(to_value(&state())?)? == state());
    Ok(())
}

#[test]
fn a_loan_that_another_serializer_has_ignored_is_not_taken_later() -> Result<()> {
    assert!(serde_json::to_string(&state()).is_ok_and(|text| text.contains("__ndarray__")));
    assert_eq!(to_value(&Array::from(vec![1u8]))?, Array::from(vec![1u8]).into());
    Ok(())
}

#[test]
fn a_thread_may_be_reading_when_a_lease_ends() {
    let bytes = vec![5; 4];
    let reader = lease(&bytes, |input| {
        let (input, mut out) = (Arc::clone(&input), [0; 4]);
        std::thread::spawn(move || {
            while input.read_at(0, &mut out).is_ok() {
                assert_eq!(out, [5; 4]);
            }
        })
    });
    drop(bytes);
    assert!(reader.join().is_ok());
}
