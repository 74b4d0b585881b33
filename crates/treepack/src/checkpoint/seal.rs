//! A small document that ends in the checksum of all that comes before.

use serde::de::DeserializeOwned;
use treepack_codec::format::{Document, ReadSettings};
use treepack_core::io::lease;
use treepack_core::source::check_crc;

use crate::{Error, ErrorKind, Result, Value};

/// Every later version must end in the same way.
const BEFORE_CRC: &[u8] = b"\n  \"crc32\": \"";
const AFTER_CRC: &[u8] = b"\"\n}\n";

/// `document` is a dict.
pub(super) fn seal(mut document: Value) -> Result<Vec<u8>> {
    document.as_dict_mut().ok_or_else(|| Error::invalid("only a dict can be sealed"))?.insert("crc32", "");
    let mut text = crate::to_vec(&document)?;
    text.truncate(text.len() - AFTER_CRC.len());
    let crc = format_crc(crc32fast::hash(&text));
    text.extend(crc.as_bytes().iter().chain(AFTER_CRC));
    Ok(text)
}

/// Checks the checksum, and parses the text. `what` names the document in errors.
pub(super) fn unseal(text: &[u8], what: &str) -> Result<Value> {
    let parts = text.strip_suffix(AFTER_CRC).and_then(|text| text.split_last_chunk::<8>());
    let parts = parts.filter(|(covered, _)| covered.ends_with(BEFORE_CRC));
    let parts = parts.and_then(|(covered, crc)| Some((covered, parse_crc(str::from_utf8(crc).ok()?)?)));
    let (covered, crc) = parts.ok_or_else(|| {
        Error::malformed(match text.ends_with(b"}\r\n") {
            true => {
                format!("the {what} has CRLF line ends, so the step was copied as text; change them to LF")
            }
            false => format!("the {what} is cut off or damaged: it does not end in its checksum"),
        })
    })?;
    check_crc(crc32fast::hash(covered), crc)?;
    lease(text, |input| {
        Document::parse(input, Some(text), None, &ReadSettings::default(), true)?.deserialize()
    })
}

/// Like `from_value`, but a field that does not fit is damage to the file, and not the caller's mistake.
pub(super) fn deserialize<T: DeserializeOwned>(document: Value, what: &str) -> Result<T> {
    crate::from_value(document).map_err(|error| match error.kind() {
        ErrorKind::Limit => error,
        _ => Error::malformed(format_args!("this is not a valid {what}: {error}")),
    })
}

pub(super) fn format_crc(crc: u32) -> String {
    format!("{crc:08x}")
}

/// Takes only lower case, so that a change of a digit's case is noticed too.
pub(super) fn parse_crc(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok().filter(|&crc| format_crc(crc) == text)
}

/// A checksum as eight hex digits, for `#[serde(with)]`.
pub(super) mod hex {
    use serde::de::{Deserialize, Deserializer, Error};

    pub fn serialize<S: serde::Serializer>(crc: &u32, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&super::format_crc(*crc))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
        super::parse_crc(&String::deserialize(deserializer)?)
            .ok_or_else(|| Error::custom("expected 8 hex digits"))
    }
}

/// A hash as 32 hex digits, for `#[serde(with)]`.
pub(super) mod long_hex {
    use serde::de::{Deserialize, Deserializer, Error};

    pub fn serialize<S: serde::Serializer>(hash: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format!("{hash:032x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
        u128::from_str_radix(&String::deserialize(deserializer)?, 16)
            .map_err(|_| Error::custom("expected 32 hex digits"))
    }
}
