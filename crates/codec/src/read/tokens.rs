//! JSON's tokens, with the words that Python adds: `NaN` and `Infinity`.

use std::borrow::Cow;

use compact_str::CompactString;
use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Result};

use super::cursor::Cursor;
use crate::tree::Value;

/// Far more than the longest integer or the longest exact float.
const LONGEST_WORD: usize = 1 << 16;

/// Where a loop over an object's members or a list's items stands.
pub(super) struct Position {
    is_first: bool,
    /// The last key, and where it began. Kept here because returning it would cost more than reading it.
    pub key: CompactString,
    pub key_offset: u64,
}

// With no optimiser, inlining the larger of these would swell each level of the parser's recursion.
impl Cursor<'_> {
    /// Passes white space, and returns the byte after it. `None` at the end of the input.
    #[inline]
    pub fn peek_or_end(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = self.ensure(1)?;
            let spaces = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\n' | b'\r' | b'\t')).count();
            let next = rest.get(spaces).copied();
            self.advance(spaces);
            if next.is_some() || spaces == 0 {
                return Ok(next);
            }
        }
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8> {
        match *self.rest() {
            [next @ b'!'..=u8::MAX, ..] => Ok(next),
            [b' ', next @ b'!'..=u8::MAX, ..] => {
                self.advance(1);
                Ok(next)
            }
            _ => self.peek_past_spaces(),
        }
    }

    #[inline(never)]
    fn peek_past_spaces(&mut self) -> Result<u8> {
        self.peek_or_end()?.ok_or_else(|| self.cut_off())
    }

    /// Checks the next token's first byte, and stays before it.
    #[inline]
    pub fn expect(&mut self, byte: u8, what: &str) -> Result<()> {
        if self.peek()? == byte { Ok(()) } else { Err(self.unexpected(what)) }
    }

    /// Passes the opening bracket that [`peek`](Self::peek) returned.
    #[inline]
    pub(super) fn enter(&mut self) -> Position {
        self.advance(1);
        Position { is_first: true, key: CompactString::default(), key_offset: 0 }
    }

    #[inline]
    fn has_next(&mut self, position: &mut Position, close: u8, expected: &str) -> Result<bool> {
        match (self.peek()?, std::mem::take(&mut position.is_first)) {
            (byte, _) if byte == close => {
                self.advance(1);
                return Ok(false);
            }
            (_, true) => {}
            (b',', false) => self.advance(1),
            (_, false) => return Err(self.unexpected(expected)),
        }
        Ok(true)
    }

    /// Moves to the list's next item, or past its end.
    #[inline]
    pub(super) fn next_item(&mut self, position: &mut Position) -> Result<bool> {
        self.has_next(position, b']', "`,` or `]`")
    }

    /// Moves to the value of the object's next member, or past its end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn next_key(&mut self, position: &mut Position) -> Result<bool> {
        if let Some((at, key)) = usual_key(self.rest(), position.is_first) {
            let len = key.len();
            *position = Position { is_first: false, key: key.into(), key_offset: self.offset() + at as u64 };
            self.advance(at + len + 3);
            self.budget.spend(len)?;
            return Ok(true);
        }
        self.any_key(position)
    }

    fn any_key(&mut self, position: &mut Position) -> Result<bool> {
        if !self.has_next(position, b'}', "`,` or `}`")? {
            return Ok(false);
        }
        self.expect(b'"', "a key in double quotes")?;
        position.key_offset = self.offset();
        position.key = self.string()?.into();
        self.expect(b':', "`:`")?;
        self.advance(1);
        Ok(true)
    }

    /// Reads the string whose quote [`peek`](Self::peek) returned.
    #[inline]
    pub fn string(&mut self) -> Result<Cow<'_, str>> {
        let start = self.offset();
        self.advance(1);
        let len = plain_len(self.rest());
        if self.rest().get(len) != Some(&b'"') {
            return self.long_string(start).map(Cow::Owned);
        }
        self.budget.spend(len)?;
        let bytes = &self.take(len + 1)[..len];
        as_text(bytes).map(Cow::Borrowed).map_err(|error| not_utf8(bytes, error).at_offset(start))
    }

    /// A string with escapes, or one that goes past the window.
    fn long_string(&mut self, start: u64) -> Result<String> {
        let mut bytes = Vec::new();
        loop {
            let len = plain_len(self.require(1)?);
            self.budget.spend(len.max(1))?;
            self.budget.reserve(&mut bytes, len + 4)?;
            bytes.extend_from_slice(self.take(len));
            match self.rest().first() {
                None => {}
                Some(b'"') => break,
                Some(b'\\') => bytes.extend_from_slice(self.escape()?.encode_utf8(&mut [0; 4]).as_bytes()),
                Some(_) => return Err(self.unexpected("text, an escape or the string's closing quote")),
            }
        }
        self.advance(1);
        String::from_utf8(bytes)
            .map_err(|error| not_utf8(error.as_bytes(), error.utf8_error()).at_offset(start))
    }

    /// Reads the escape whose backslash is next.
    pub fn escape(&mut self) -> Result<char> {
        let character = match self.require(2)?[1] {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => return self.unicode_escape(),
            literal @ (b'"' | b'\\' | b'/') => literal.into(),
            _ => return Err(self.malformed("a backslash starts no valid escape")),
        };
        self.advance(2);
        Ok(character)
    }

    fn unicode_escape(&mut self) -> Result<char> {
        let start = self.offset();
        let first = self.code_unit()?;
        let is_high = (0xd800..0xdc00).contains(&first);
        let has_partner = is_high && self.require(1)?[0] == b'\\' && self.require(2)?[1] == b'u';
        let second = if has_partner { Some(self.code_unit()?) } else { None };
        char::decode_utf16([first].into_iter().chain(second)).next().and_then(Result::ok).ok_or_else(|| {
            Error::malformed(format_args!("\\u{first:04x} is a lone surrogate, which is not text"))
                .at_offset(start)
        })
    }

    fn code_unit(&mut self) -> Result<u16> {
        let unit =
            parse_hex(&self.require(6)?[2..6]).ok_or_else(|| self.malformed("\\u needs four hex digits"))?;
        self.advance(6);
        Ok(unit as u16)
    }

    /// Reads any value but a list or an object.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn scalar(&mut self) -> Result<Value> {
        if self.peek()? == b'"' {
            return Ok(Value::String(self.string()?.into_owned()));
        }
        let (start, len) = (self.offset(), self.word_len()?);
        let word = &self.rest()[..len];
        let value = match word {
            b"" => return Err(self.unexpected("a value")),
            b"null" => Value::Null,
            b"true" => Value::Bool(true),
            b"false" => Value::Bool(false),
            b"NaN" => Value::Float(f64::from_bits(0x7ff8 << 48)),
            b"Infinity" => Value::Float(f64::INFINITY),
            b"-Infinity" => Value::Float(f64::NEG_INFINITY),
            _ => match number(word) {
                Some(number) => number.map_err(|error| error.at_offset(start))?,
                None if start + len as u64 == self.size && could_go_on(word) => return Err(self.cut_off()),
                None => {
                    let word = String::from_utf8_lossy(word);
                    return Err(self.malformed(format_args!("expected a value, found {}", Excerpt(&word))));
                }
            },
        };
        // Only a large integer keeps its text.
        self.budget.spend(if len > 18 && matches!(value, Value::Int(_)) { len } else { 0 })?;
        self.advance(len);
        Ok(value)
    }

    /// Brings the number or bare word that starts here into the window.
    #[inline(always)]
    fn word_len(&mut self) -> Result<usize> {
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
        let mut len = self.rest().iter().take_while(in_word).count();
        if len == self.rest().len() {
            len = self.ensure(LONGEST_WORD)?.iter().take_while(in_word).count();
        }
        if len >= LONGEST_WORD {
            let message = format!("a number or word is longer than the limit of {LONGEST_WORD} characters");
            return Err(Error::new(ErrorKind::Limit, message).at_offset(self.offset()));
        }
        Ok(len)
    }
}

/// A key with no escapes, its comma right at the start and its colon right after it; and where it opens.
#[inline(always)]
fn usual_key(text: &[u8], is_first: bool) -> Option<(usize, &str)> {
    let spaced = if is_first { text } else { text.strip_prefix(b",")? };
    let quoted = &spaced[spaced.iter().position(|&byte| byte != b' ' && byte != b'\n')?..];
    let inside = quoted.strip_prefix(b"\"")?;
    let (key, rest) = inside.split_at(plain_len(inside));
    rest.starts_with(b"\":").then_some((text.len() - quoted.len(), as_text(key).ok()?))
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
fn plain_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let has_byte_below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & ONES << 7;
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let [quotes, backslashes] =
            [b'"', b'\\'].map(|byte| has_byte_below(word ^ (ONES * u64::from(byte)), 1));
        // Borrows can mark bytes after a true hit, but never before one.
        let hits = quotes | backslashes | has_byte_below(word, 0x20);
        if hits != 0 {
            return index * 8 + hits.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

/// `str::from_utf8` is slow to start, and most keys and numbers are a few ASCII bytes.
#[inline(always)]
#[allow(unsafe_code)]
fn as_text(bytes: &[u8]) -> Result<&str, std::str::Utf8Error> {
    // SAFETY: ASCII is UTF-8.
    if bytes.is_ascii() { Ok(unsafe { str::from_utf8_unchecked(bytes) }) } else { str::from_utf8(bytes) }
}

#[cold]
fn not_utf8(bytes: &[u8], error: std::str::Utf8Error) -> Error {
    match bytes[error.valid_up_to()..] {
        [0xed, 0xa0..=0xbf, ..] => Error::malformed("a string has a lone surrogate, which is not text"),
        ref rest => Error::malformed(format_args!(
            "a string has the byte {:#04x}, which is not UTF-8; was the file saved in another encoding?",
            rest[0]
        )),
    }
}

#[inline]
pub(super) fn parse_hex(digits: &[u8]) -> Option<u32> {
    // With no branch on the digits, which in a checksum are random.
    static VALUES: [u8; 256] = {
        let (mut table, mut byte) = ([u8::MAX; 256], 0);
        while byte < 256 {
            if let Some(value) = (byte as u8 as char).to_digit(16) {
                table[byte] = value as u8;
            }
            byte += 1;
        }
        table
    };
    let add = |(value, seen): (u32, u8), digit: u8| (value << 4 | u32::from(digit), seen | digit);
    let (value, seen) = digits.iter().map(|&digit| VALUES[usize::from(digit)]).fold((0, 0), add);
    (seen < 16).then_some(value)
}

/// `None` if `word` is not a JSON number.
#[inline(always)]
fn number(word: &[u8]) -> Option<Result<Value>> {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (digits > 0).then(|| &bytes[digits..])
    }
    let unsigned = word.strip_prefix(b"-").unwrap_or(word);
    let mut rest = unsigned.strip_prefix(b"0").or_else(|| after_digits(unsigned))?;
    let is_integer = rest.is_empty();
    if is_integer && unsigned.len() <= 18 {
        let magnitude = unsigned.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
        return Some(Ok(if word[0] == b'-' { -magnitude } else { magnitude }.into()));
    }
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    if let [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] = rest {
        rest = after_digits(exponent)?;
    }
    let text = as_text(word).ok().filter(|_| rest.is_empty())?;
    if is_integer {
        return Some(text.parse().map(Value::Int));
    }
    let float = text.parse().ok().filter(|float: &f64| float.is_finite());
    Some(
        float
            .map(Value::Float)
            .ok_or_else(|| Error::malformed(format_args!("{} is too large for a float", Excerpt(text)))),
    )
}

/// Whether more bytes could make `word` a value.
#[cold]
fn could_go_on(word: &[u8]) -> bool {
    let words = ["null", "true", "false", "NaN", "Infinity", "-Infinity"];
    words.iter().any(|whole| whole.as_bytes().starts_with(word)) || number(&[word, b"0"].concat()).is_some()
}
