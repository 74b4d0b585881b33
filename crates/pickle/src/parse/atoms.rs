//! The opcodes that carry a value of their own: numbers, strings, bytes and names.

use std::ops::Range;
use std::str::FromStr;

use num_bigint::BigInt;
use treepack_codec::{Error, ErrorKind, Int, Result, Value};
use treepack_core::text::Excerpt;

use super::cursor::Cursor;
use crate::graph::{Node, SHORT_TEXT};
use crate::opcodes::*;
use crate::span::{Coding, Span};

/// More than the digits, or the bytes, of the largest integer that a tree can hold.
const LONGEST_WORD: usize = 4400;

impl Cursor<'_> {
    /// `None` if `opcode` is of another kind.
    pub fn atom(&mut self, opcode: u8) -> Result<Option<Node>> {
        let (range, coding) = match opcode {
            SHORT_BINUNICODE => (self.counted(1)?, Coding::Utf8),
            BINUNICODE => (self.counted(4)?, Coding::Utf8),
            BINUNICODE8 => (self.counted(8)?, Coding::Utf8),
            UNICODE => (self.line()?, Coding::EscapedText),
            SHORT_BINBYTES => (self.counted(1)?, Coding::Bytes),
            BINBYTES => (self.counted(4)?, Coding::Bytes),
            BINBYTES8 | BYTEARRAY8 => (self.counted(8)?, Coding::Bytes),
            SHORT_BINSTRING => (self.counted(1)?, Coding::OldString),
            BINSTRING => (self.counted(4)?, Coding::OldString),
            STRING => (self.quoted_line()?, Coding::EscapedOldString),
            _ => return Ok(self.scalar(opcode)?.map(Node::Scalar)),
        };
        // A string that is not valid is an error only if the tree turns out to have it.
        if coding != Coding::Bytes
            && range.len() <= SHORT_TEXT
            && let Ok(Some(text)) = coding.text(self.bytes(range.clone())?.to_vec())
        {
            return Ok(Some(Node::Text(text.into())));
        }
        Ok(Some(Node::Span(Span { range, coding })))
    }

    fn scalar(&mut self, opcode: u8) -> Result<Option<Value>> {
        Ok(Some(match opcode {
            NONE => Value::Null,
            NEWTRUE | NEWFALSE => (opcode == NEWTRUE).into(),
            BININT1 => self.number(1)?.into(),
            BININT2 => self.number(2)?.into(),
            BININT => (self.number(4)? as i32).into(),
            LONG1 | LONG4 => {
                let range = self.counted(if opcode == LONG1 { 1 } else { 4 })?;
                BigInt::from_signed_bytes_le(self.short(range)?).to_string().parse::<Int>()?.into()
            }
            INT | LONG => match self.word()? {
                flag @ ("00" | "01") if opcode == INT => (flag == "01").into(),
                digits => digits.trim_end_matches('L').parse::<Int>()?.into(),
            },
            BINFLOAT => f64::from_bits(self.number(8)?.swap_bytes()).into(),
            FLOAT => self.parsed::<f64>()?.into(),
            _ => return Ok(None),
        }))
    }

    fn short(&mut self, range: Range<usize>) -> Result<&[u8]> {
        if range.len() > LONGEST_WORD {
            let message =
                format!("a number or a name takes {} bytes, over the limit of {LONGEST_WORD}", range.len());
            return Err(Error::new(ErrorKind::Limit, message));
        }
        self.bytes(range)
    }

    /// A line that is a number or a name.
    pub fn word(&mut self) -> Result<&str> {
        let line = self.line()?;
        let word = self.short(line)?;
        check_line_end(word)?;
        str::from_utf8(word).map_err(|_| Error::malformed("a number or a name is not UTF-8"))
    }

    pub fn parsed<T: FromStr>(&mut self) -> Result<T> {
        let word = self.word()?;
        word.parse().map_err(|_| Error::malformed(format_args!("{} is not a number", Excerpt(word))))
    }

    /// Without its quotes.
    fn quoted_line(&mut self) -> Result<Range<usize>> {
        let Range { start, end } = self.line()?;
        if end - start >= 2 {
            let (first, last) = (self.bytes(start..start + 1)?[0], self.bytes(end - 1..end)?[0]);
            check_line_end(&[last])?;
            if first == last && matches!(first, b'\'' | b'"') {
                return Ok(start + 1..end - 1);
            }
        }
        Err(Error::malformed("a string has no quotes around it"))
    }
}

fn check_line_end(line: &[u8]) -> Result<()> {
    if line.ends_with(b"\r") {
        return Err(Error::malformed(
            "a line ends in CRLF, so the file was written or copied as text; change those to LF",
        ));
    }
    Ok(())
}
