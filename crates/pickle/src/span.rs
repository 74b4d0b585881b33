//! Bytes and long strings, which stay in the file until they are wanted.
//!
//! Before protocol 3, bytes are spelled as text. Those are decoded a chunk at a time, from an index.

use std::ops::Range;

use treepack_codec::format::byte_array;
use treepack_codec::{Array, Error, Result};
use treepack_core::io::changed;
use treepack_core::source::{Integrity, Source};
use treepack_store::Region;

const CHUNK: usize = 32 << 10;
/// The length of `\U0010ffff`.
const LONGEST_ESCAPE: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coding {
    Bytes,
    Utf8,
    /// Protocol 0's text: Latin-1 with `\u` escapes.
    EscapedText,
    /// Python 2's `str`, which is text or bytes.
    OldString,
    /// The same in protocol 0, as `repr` spells it.
    EscapedOldString,
}

pub(crate) struct Span {
    pub range: Range<usize>,
    pub coding: Coding,
}

impl Span {
    /// `None` if it is bytes.
    pub fn text(&self, region: &Region) -> Result<Option<String>> {
        if self.coding == Coding::Bytes {
            return Ok(None);
        }
        let spelled = byte_array(region.slice(self.range.clone()))?.into_bytes()?;
        self.coding.text(spelled)
    }

    /// The bytes, unread. Text gives its Latin-1.
    pub fn bytes(&self, region: &Region) -> Result<Array> {
        let spelled = region.slice(self.range.clone());
        match self.coding {
            Coding::Bytes | Coding::OldString => byte_array(spelled),
            coding => byte_array(Decoded::index(spelled, coding)?),
        }
    }
}

impl Coding {
    /// `None` for a string of Python 2 that is not ASCII.
    pub fn text(self, spelled: Vec<u8>) -> Result<Option<String>> {
        let not_text = || Error::malformed("a string is not valid Unicode, as when it has a lone surrogate");
        let if_ascii = |bytes| String::from_utf8(bytes).ok().filter(|text| text.is_ascii());
        match self {
            Self::Bytes => Ok(None),
            Self::Utf8 => String::from_utf8(spelled).map(Some).map_err(|_| not_text()),
            Self::OldString => Ok(if_ascii(spelled)),
            Self::EscapedOldString => self.decode(&spelled, true).map(|(bytes, _)| if_ascii(bytes)),
            Self::EscapedText => {
                let (mut rest, mut text) = (&spelled[..], String::new());
                while !rest.is_empty() {
                    let (code, len) = self.next_code(rest)?;
                    text.push(char::from_u32(code).ok_or_else(not_text)?);
                    rest = &rest[len..];
                }
                Ok(Some(text))
            }
        }
    }

    /// The bytes that `spelled` stands for, and how much of it was used: all, if it `is_last`.
    fn decode(self, spelled: &[u8], is_last: bool) -> Result<(Vec<u8>, usize)> {
        if self == Self::Utf8 {
            let used = spelled.len() - usize::from(!is_last && spelled.last() >= Some(&0xc0));
            return Ok((latin1_of_utf8(&spelled[..used])?, used));
        }
        let (mut bytes, mut used) = (Vec::with_capacity(spelled.len()), 0);
        while spelled.len() - used >= if is_last { 1 } else { LONGEST_ESCAPE } {
            let (code, len) = self.next_code(&spelled[used..])?;
            bytes.push(code.try_into().map_err(|_| not_latin1())?);
            used += len;
        }
        Ok((bytes, used))
    }

    /// The character that `rest`, which is not empty, starts with, and the length of its spelling.
    #[inline]
    fn next_code(self, rest: &[u8]) -> Result<(u32, usize)> {
        let number = |start: usize, len: usize, radix: u32| {
            let add = |number: u32, &digit: &u8| Some(number * radix + char::from(digit).to_digit(radix)?);
            let code = rest.get(start..start + len).and_then(|digits| digits.iter().try_fold(0, add));
            code.map(|code| (code, start + len)).ok_or_else(|| Error::malformed("a string has a bad escape"))
        };
        match (self == Self::EscapedText, rest) {
            (true, [b'\\', b'u', ..]) => number(2, 4, 16),
            (true, [b'\\', b'U', ..]) => number(2, 8, 16),
            (false, [b'\\', b'x', ..]) => number(2, 2, 16),
            (false, [b'\\', b'0'..=b'7', more @ ..]) => {
                number(1, 1 + more.iter().take(2).take_while(|digit| matches!(digit, b'0'..=b'7')).count(), 8)
            }
            (false, [b'\\', letter, ..]) => Ok(match memchr::memchr(*letter, b"\\'\"abfnrtv") {
                Some(at) => (b"\\'\"\x07\x08\x0c\n\r\t\x0b"[at].into(), 2),
                None => (b'\\'.into(), 1),
            }),
            _ => Ok((rest[0].into(), 1)),
        }
    }
}

pub(crate) fn not_latin1() -> Error {
    Error::malformed("text that stands for bytes has a character that is not a byte")
}

/// With no branch on the data, half of whose bytes take two.
fn latin1_of_utf8(spelled: &[u8]) -> Result<Vec<u8>> {
    let misfits = |is_bad, (&before, &byte): (&u8, &u8)| is_bad | ((before >= 0xc0) != (byte >> 6 == 2));
    let is_bad = spelled.iter().zip(spelled.get(1..).unwrap_or_default()).fold(false, misfits)
        | spelled.iter().fold(false, |is_bad, &byte| is_bad | ((byte >= 0xc0) & (byte >> 1 != 0xc2 >> 1)));
    if is_bad || spelled.first().is_some_and(|first| first >> 6 == 2) || spelled.last() >= Some(&0xc0) {
        return Err(not_latin1());
    }
    let (mut bytes, mut len, mut high_bit) = (vec![0; spelled.len()], 0, 0);
    for &byte in spelled {
        bytes[len] = byte | high_bit;
        let is_lead = byte >= 0xc0;
        (len, high_bit) = (len + usize::from(!is_lead), (byte & u8::from(is_lead)) << 6);
    }
    bytes.truncate(len);
    Ok(bytes)
}

struct Decoded {
    spelled: Region,
    coding: Coding,
    /// Where each chunk starts in the spelling and in the bytes, and then where they end.
    starts: Vec<(usize, usize)>,
}

impl Decoded {
    fn index(spelled: Region, coding: Coding) -> Result<Self> {
        let (mut decoded, mut from, mut len) = (Self { spelled, coding, starts: vec![(0, 0)] }, 0, 0);
        while from < decoded.spelled.len {
            let (bytes, used) = decoded.chunk(from)?;
            (from, len) = (from + used, len + bytes.len());
            decoded.starts.push((from, len));
        }
        Ok(decoded)
    }

    fn chunk(&self, from: usize) -> Result<(Vec<u8>, usize)> {
        let mut chunk = vec![0; CHUNK.min(self.spelled.len - from)];
        self.spelled.read_at(from, &mut chunk)?;
        self.coding.decode(&chunk, from + chunk.len() == self.spelled.len)
    }
}

impl Source for Decoded {
    fn integrity(&self) -> Integrity<'_> {
        Integrity::Unchecked
    }

    fn len(&self) -> usize {
        self.starts.last().map_or(0, |&(_, len)| len)
    }

    fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let next = self.starts.partition_point(|&(_, start)| start <= offset);
            let ((from, start), (_, end)) = (self.starts[next - 1], self.starts[next]);
            let (bytes, _) = self.chunk(from)?;
            if bytes.len() != end - start {
                return Err(changed());
            }
            let part = out.split_off_mut(..out.len().min(end - offset)).unwrap_or_default();
            part.copy_from_slice(&bytes[offset - start..][..part.len()]);
            offset += part.len();
        }
        Ok(())
    }
}
