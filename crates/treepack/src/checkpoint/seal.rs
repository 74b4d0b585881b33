//! A small document that ends in the checksum of all that comes before.

use treepack_codec::internal::{Document, ReadSettings, check_crc, lease};

use crate::{Dict, Error, Result, Value};

/// Every later version must end in the same way.
const BEFORE_CRC: &[u8] = b"\n  \"crc32\": \"";
const AFTER_CRC: &[u8] = b"\"\n}\n";

pub(super) fn seal<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Vec<u8>> {
    let entries: Dict = entries.into_iter().chain([("crc32", "".into())]).collect();
    let mut text = crate::to_vec(&Value::Dict(entries))?;
    text.truncate(text.len() - AFTER_CRC.len());
    let crc = spell_crc(crc32fast::hash(&text));
    text.extend(crc.as_bytes().iter().chain(AFTER_CRC));
    Ok(text)
}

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

pub(super) fn spell_crc(crc: u32) -> String {
    format!("{crc:08x}")
}

/// Only the one spelling, so that a change of a digit's case is noticed too.
pub(super) fn parse_crc(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok().filter(|&crc| spell_crc(crc) == text)
}
