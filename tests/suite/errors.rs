//! `Error` among Rust's other errors.

use std::error::Error as _;
use std::io;

use treepack::{Error, ErrorKind, Value};
use treepack_tests::assert_fails;

#[test]
fn the_cause_is_the_source_and_only_the_alternate_form_prints_it() {
    let folder = tempfile::tempdir().unwrap();
    let error = treepack::load::<Value>(folder.path().join("absent.json")).unwrap_err();
    let cause = error.source().unwrap().to_string();
    assert!(error.to_string().contains("absent.json") && !error.to_string().contains(&cause), "{error}");
    assert_eq!(format!("{error:#}"), format!("{error}: {cause}"));
    assert_eq!(format!("{error:?}"), format!("Io({error}: {cause})"));
}

#[test]
fn an_io_error_converts_and_keeps_its_kind() {
    let read = || -> treepack::Result<()> { Ok(Err(io::Error::new(io::ErrorKind::TimedOut, "too slow"))?) };
    assert_eq!(read().unwrap_err().io_error().map(io::Error::kind), Some(io::ErrorKind::TimedOut));
    assert_fails(read(), ErrorKind::Io, "too slow");

    let ours = treepack::from_slice::<Vec<u8>>(b"[true]").unwrap_err();
    let back = Error::from(io::Error::from(ours));
    assert_eq!((back.kind(), back.path()), (ErrorKind::Mismatch, Some("/0")));
}

#[test]
fn the_cause_survives_an_error_that_keeps_only_text() {
    #[derive(Debug, serde::Deserialize)]
    #[serde(try_from = "String")]
    struct Linked;
    impl TryFrom<String> for Linked {
        type Error = Error;
        fn try_from(_: String) -> treepack::Result<Self> {
            Err(io::Error::other("the disk is gone").into())
        }
    }
    let error = treepack::from_slice::<Linked>(br#""name""#).unwrap_err();
    assert_eq!(error.to_string(), "an I/O operation failed: the disk is gone");
}
