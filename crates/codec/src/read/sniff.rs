//! Saying what a file is when it is not a document.

use treepack_core::io::lease;
use treepack_core::{Error, ErrorKind, Limits, Result};

use super::cursor::Cursor;
use super::lookahead::skim_value;
use super::position::BYTE_ORDER_MARK;

/// Whether `head` has the syntax of a document, or of the start of one.
pub(crate) fn may_be_document(head: &[u8], limits: &Limits) -> bool {
    let after_value = lease(head, |input| {
        let mut cursor = Cursor::new(&*input, Some(head), limits.budget());
        start_of_document(&mut cursor).and_then(|()| skim_value(&mut cursor, limits))?;
        cursor.peek_or_end()
    });
    after_value.map_or_else(|error| error.kind() == ErrorKind::Truncated, |next| next.is_none())
}

/// Moves to the document's first token.
#[inline]
pub(super) fn start_of_document(cursor: &mut Cursor<'_>) -> Result<()> {
    if cursor.ensure(BYTE_ORDER_MARK.len())?.starts_with(BYTE_ORDER_MARK) {
        cursor.advance(BYTE_ORDER_MARK.len());
    }
    let first = cursor.peek_or_end()?.ok_or_else(|| Error::new(ErrorKind::Truncated, "the file is empty"))?;
    let (offset, head) = (cursor.offset(), cursor.ensure(64)?);
    // No document has a zero byte, and UTF-32 has several.
    if matches!(first, b'{' | b'[') && head.get(1) != Some(&0) {
        return Ok(());
    }
    recognise(head).map_or(Ok(()), |error| Err(error.at_offset(offset)))
}

#[cold]
fn recognise(head: &[u8]) -> Option<Error> {
    let starts_with =
        |start: &str| head.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()));
    let damaged = |what| Some(Error::malformed(what));
    match head {
        _ if starts_with("version https://git-lfs") => {
            damaged("this is a Git LFS pointer, not the file itself; `git lfs pull` fetches that")
        }
        _ if starts_with("<?xml") => damaged("this is an XML or HTML page, probably from a failed download"),
        [b'<', b'!' | b'a'..=b'z' | b'A'..=b'Z', ..] => {
            damaged("this is an HTML page, probably from a failed download")
        }
        [0, 0, 0, 0, ..] => {
            damaged("the file starts with zero bytes, as after a crash before it reached the disk")
        }
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] | [_, 0, 0, 0, _, 0, 0, 0, ..] => {
            Some(Error::new(ErrorKind::Unsupported, "this is UTF-32 text, which this version cannot read"))
        }
        _ => None,
    }
}
