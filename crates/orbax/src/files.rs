//! A checkpoint's files, and the errors for those that are lost or damaged.

use std::fmt::Display;
use std::io;

use serde::de::DeserializeOwned;
use treepack_codec::Value;
use treepack_codec::format::{Document, ReadSettings};
use treepack_core::{Error, ErrorKind, Limits, Result};
use treepack_store::Location;

const CURE: &str = "copy the checkpoint again, or use another step";

/// A node, or the [`Value::Unreadable`] that takes its place.
pub type Readable<T> = std::result::Result<T, Value>;

pub fn damaged(cause: impl Display) -> Error {
    Error::malformed(cause).with_advice(CURE)
}

pub fn cut_off(size: u64, needed: u64) -> Error {
    Error::new(ErrorKind::Truncated, format_args!("the file has {size} bytes, and needs {needed}"))
        .with_advice(CURE)
}

pub fn unsupported(what: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("{what}, which only Orbax can read"))
}

/// `stored` is the checksum of `bytes`, in little-endian order.
pub fn check_crc32c(what: &str, bytes: &[u8], stored: [u8; 4]) -> Result<()> {
    if crc32c::crc32c(bytes) == u32::from_le_bytes(stored) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Checksum, format_args!("{what} does not match its checksum")).with_advice(CURE))
}

/// For a file that the checkpoint needs. Its absence is damage, and no failure of the storage.
pub fn required<T>(file: &Location, opened: Result<T>) -> Result<T> {
    opened.map_err(|error| match error.io_error().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            damaged("the file is missing").in_file(Some(file.path()))
        }
        _ => error,
    })
}

/// With treepack's parser, since Python writes `NaN` and integers of any size.
pub fn read_json<T: DeserializeOwned>(file: &Location, limits: Limits) -> Result<T> {
    let (input, settings) = (required(file, file.open(None))?, ReadSettings { limits, ..Default::default() });
    let parsed = Document::parse(input, None, Some(file.path()), &settings, true)?.deserialize();
    parsed.map_err(|error| match error.kind() {
        ErrorKind::Mismatch => damaged(error.message()).in_file(Some(file.path())),
        _ => error,
    })
}

/// Confines a failure to one node of the tree in `folder`, unless it concerns the whole load.
pub fn confine<T>(folder: &Location, outcome: Result<T>) -> Result<Readable<T>> {
    match outcome {
        Ok(node) => Ok(Ok(node)),
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Limit) => Err(error),
        Err(error) => {
            // The node keeps only the message.
            let file = error.file().and_then(|file| file.strip_prefix(folder.path()).ok());
            let name = file.map(|file| treepack_core::text::Printable(&file.to_string_lossy()).to_string());
            Value::unreadable(name.into_iter().fold(error, Error::about)).map(Err)
        }
    }
}
