//! An array's base64 string: finding its end without decoding it, and decoding any range of it.

use std::cell::Cell;
use std::ops::Range;

use treepack_core::io::Input;
use treepack_core::memory::with_scratch;
use treepack_core::{Error, ErrorKind, Result};

use super::cursor::{Cursor, describe_byte, find_string_break};
use crate::base64;
use crate::base64::{encoded_len, is_symbol};
use crate::syntax::BEFORE_CRC;

/// Bytes decoded in one go, so that their text stays in the cache.
const BLOCK: usize = 192 << 10;
/// About how many symbols lie between the marks of an escaped string.
const MARK_EVERY: usize = 64 << 10;

pub(super) struct Payload {
    /// Just after the opening quote.
    start: u64,
    /// Not counting padding, line breaks, or the extra length of escapes.
    symbols: usize,
    padding: usize,
    /// For a string with escapes or line breaks: symbol numbers, and the offsets where they start.
    marks: Vec<(usize, u64)>,
}

impl Payload {
    /// Base64 with no escapes, and with whatever padding it needs.
    #[inline]
    pub fn plain(start: u64, symbols: usize) -> Self {
        Self { start, symbols, padding: 0, marks: Vec::new() }
    }

    /// Passes the string whose quote is next. With `expected_len` bytes, it may jump over it.
    #[inline]
    pub fn locate(cursor: &mut Cursor<'_>, expected_len: Option<usize>) -> Result<Self> {
        cursor.advance(1);
        let start = cursor.offset();
        if let Some(len) = expected_len {
            if let Some(payload) = Self::jump(cursor, start, len)? {
                return Ok(payload);
            }
            cursor.seek(start);
        }
        if cursor.seek_string_break()? != b'"' {
            cursor.seek(start);
            return Self::index_escaped(cursor, start);
        }
        let text_len = usize::try_from(cursor.offset() - start).map_err(|_| too_long())?;
        let tail = text_len.min(2);
        cursor.seek(cursor.offset() - tail as u64);
        let padding = count_padding(&cursor.require(tail + 1)?[..tail]);
        cursor.advance(tail + 1);
        Ok(Self { start, symbols: text_len - padding, padding, marks: Vec::new() })
    }

    /// A quote where the data should end is no proof: only the right padding and the checksum's key are.
    #[inline]
    fn jump(cursor: &mut Cursor<'_>, start: u64, len: usize) -> Result<Option<Self>> {
        let (text_len, padding) = (encoded_len(len), (3 - len % 3) % 3);
        let (end, tail) = (start + text_len as u64, text_len.min(3));
        if end >= cursor.size {
            return Ok(None);
        }
        cursor.seek(end - tail as u64);
        let ending = cursor.ensure(tail + BEFORE_CRC.len())?.split_at(tail);
        if count_padding(ending.0) != padding || !ending.1.starts_with(BEFORE_CRC) {
            return Ok(None);
        }
        cursor.advance(tail + 1);
        Ok(Some(Self::plain(start, text_len - padding)))
    }

    fn index_escaped(cursor: &mut Cursor<'_>, start: u64) -> Result<Self> {
        let (mut marks, mut count, mut padding) = (vec![(0, start)], 0usize, 0);
        loop {
            if marks.last().is_some_and(|&(marked, _)| count - marked >= MARK_EVERY) {
                marks.push((count, cursor.offset()));
            }
            let Some(run) = next_run(cursor)? else { break };
            let trailing = count_padding(run);
            padding = if trailing == run.len() { padding + trailing } else { trailing };
            count = count.checked_add(run.len()).ok_or_else(too_long)?;
        }
        Ok(Self { start, symbols: count - padding, padding, marks })
    }

    /// The length of the data.
    #[inline]
    pub fn len(&self) -> usize {
        self.symbols / 4 * 3 + self.symbols % 4 * 3 / 4
    }

    #[inline]
    pub fn checked_len(&self) -> Result<usize> {
        if self.symbols % 4 == 1 || self.padding > (4 - self.symbols % 4) % 4 {
            let message = format!(
                "the data is not base64: it has {} symbols and {} of padding",
                self.symbols, self.padding
            );
            return Err(Error::malformed(message).at_offset(self.start));
        }
        Ok(self.len())
    }

    /// Decodes all of it from the cursor's window, if it is there and is plain base64.
    #[inline]
    pub fn decode_held(&self, cursor: &Cursor<'_>, out: &mut [u8]) -> bool {
        self.marks.is_empty()
            && cursor.held(self.start, self.symbols).is_some_and(|symbols| base64::decode(symbols, out))
    }

    /// Where the text of a range of the data is, unless it has escapes.
    pub fn text_of(&self, range: Range<usize>) -> Option<Range<u64>> {
        let (first, end) = (range.start / 3 * 4, encoded_len(range.end).min(self.symbols));
        self.marks.is_empty().then(|| self.start + first as u64..self.start + end as u64)
    }

    pub fn read_at(&self, input: &dyn Input, offset: usize, out: &mut [u8]) -> Result<()> {
        thread_local!(static SYMBOLS: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        out.chunks_mut(BLOCK).zip((offset..).step_by(BLOCK)).try_for_each(|(out, offset)| {
            let (first, end) = (offset / 3 * 4, encoded_len(offset + out.len()).min(self.symbols));
            with_scratch(&SYMBOLS, end - first, |symbols| {
                self.read_symbols(input, first, symbols)?;
                if base64::decode_part(symbols, offset % 3, out) {
                    return Ok(());
                }
                for symbol in symbols.iter_mut() {
                    *symbol = if *symbol == b'-' {
                        b'+'
                    } else if *symbol == b'_' {
                        b'/'
                    } else {
                        *symbol
                    };
                }
                if base64::decode_part(symbols, offset % 3, out) {
                    return Ok(());
                }
                let stray_bits = Error::malformed("the data is not base64: its last symbol has stray bits");
                Err(self.explain(stray_bits.at_offset(self.start), input))
            })
        })
    }

    fn read_symbols(&self, input: &dyn Input, first: usize, mut out: &mut [u8]) -> Result<()> {
        let Some(&(marked, offset)) = self.marks[..self.marks.partition_point(|mark| mark.0 <= first)].last()
        else {
            return input.read_at(self.start + first as u64, out);
        };
        let (mut cursor, mut to_skip) = (Cursor::resuming(input, offset), first - marked);
        while !out.is_empty() {
            let run = next_run(&mut cursor)?.ok_or_else(treepack_core::io::changed)?;
            let (skipped, wanted) = run.split_at(to_skip.min(run.len()));
            to_skip -= skipped.len();
            let filled = out.split_off_mut(..wanted.len().min(out.len())).unwrap_or_default();
            filled.copy_from_slice(&wanted[..filled.len()]);
        }
        Ok(())
    }

    /// A character that is not base64 also makes the length wrong, and is the better thing to report.
    #[cold]
    pub fn explain(&self, error: Error, input: &dyn Input) -> Error {
        let (mut cursor, mut left) = (Cursor::resuming(input, self.start), self.symbols);
        while left > 0 {
            let offset = cursor.offset();
            let run = match next_run(&mut cursor) {
                Ok(Some(run)) => &run[..run.len().min(left)],
                Ok(None) => {
                    return Error::malformed(
                        "the base64 data's length is less than its dtype and shape need",
                    );
                }
                Err(_) => break,
            };
            if let Some(at) = run.iter().position(|&byte| !is_symbol(byte)) {
                let message = format!("the data is not base64: it has {}", describe_byte(run[at]));
                return Error::malformed(message).at_offset(offset + at as u64);
            }
            left -= run.len();
        }
        error
    }
}

#[inline]
fn count_padding(text: &[u8]) -> usize {
    text.iter().rev().take_while(|&&byte| byte == b'=').count()
}

fn too_long() -> Error {
    Error::new(ErrorKind::Limit, "the array is too large for this platform")
}

/// The string's next characters, unescaped and without line breaks. `None` after its closing quote.
fn next_run<'c>(cursor: &'c mut Cursor<'_>) -> Result<Option<&'c [u8]>> {
    static ASCII: [u8; 128] = {
        let (mut table, mut byte) = ([0; 128], 0);
        while byte < 128 {
            table[byte] = byte as u8;
            byte += 1;
        }
        table
    };
    let rest = cursor.require(1)?;
    Ok(Some(match rest[0] {
        b'"' => {
            cursor.advance(1);
            return Ok(None);
        }
        b'\r' | b'\n' => &cursor.take(1)[..0],
        b'\\' => match cursor.escape()? {
            '\r' | '\n' => &[],
            other => ASCII.get(other as usize..=other as usize).unwrap_or(&[0xff]),
        },
        _ => {
            let rest = &rest[..rest.len().min(MARK_EVERY)];
            let run = &rest[..find_string_break(rest).unwrap_or(rest.len())];
            let len = run.strip_suffix(b"\r").unwrap_or(run).len();
            cursor.take(len)
        }
    }))
}
