//! Saying what a file is when it is not a document.

use std::path::Path;

use super::cursor::Cursor;
use super::input::BYTE_ORDER_MARK;
use super::lookahead::skim_value;
use super::{Document, ReadSettings};
use crate::borrow::lease;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::Limits;

/// The binary formats that a file's first bytes tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Binary {
    Npy,
    Zip,
    Safetensors,
    Pickle,
    /// Protocols 0 and 1 have no mark. This starts as they can, and as no document can.
    PerhapsPickle,
}

impl Binary {
    /// How many bytes [`detect`](Self::detect) needs.
    pub const HEAD_LEN: usize = 9;

    /// The format of the file that starts with `head`.
    #[inline]
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            // First, since it starts with a length, which may look like any other format's mark.
            [_, _, _, 0..=7, 0, 0, 0, 0, b'{' | b' ' | b'\n', ..] => Some(Self::Safetensors),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [0x93, rest @ ..] if b"NUMPY".starts_with(rest) => Some(Self::Npy),
            // The second is an archive with no members.
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            [0x80, 2..=9, ..] | [0x80] => Some(Self::Pickle),
            [b'(' | b')' | b']' | b'}' | b'c' | b'F' | b'G' | b'J'..=b'M' | b'S'..=b'V' | b'X', ..]
            | [b'I', b'-' | b'0'..=b'9', ..]
            | [b'N', b'.', ..] => Some(Self::PerhapsPickle),
            _ => None,
        }
    }
}

impl Document {
    /// Fails if no document can start with `head`, whatever follows it.
    pub fn check_start(head: &[u8], file: Option<&Path>, limits: &Limits) -> Result<()> {
        let syntax = lease(head, |input| {
            let mut cursor = Cursor::new(&*input, Some(head), limits.budget());
            start_of_document(&mut cursor).and_then(|()| skim_value(&mut cursor, limits))?;
            cursor.peek_or_end()
        });
        if syntax.map_or_else(|error| error.kind() == ErrorKind::Truncated, |next| next.is_none()) {
            return Ok(());
        }
        // The parser has the better message, and may find that the flaw is in data that can be jumped over.
        let settings = ReadSettings { limits: *limits, ..ReadSettings::default() };
        match lease(head, |input| Self::parse(input, Some(head), file, &settings, false).map(drop)) {
            Err(error) if error.kind() != ErrorKind::Truncated => Err(error),
            _ => Ok(()),
        }
    }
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
