//! UTF-16 text as UTF-8. Windows PowerShell makes it of any redirected output.

use std::io::{self, Read};

const BLOCK: u64 = 64 << 10;

/// Reads UTF-16 and gives UTF-8. A lone surrogate is passed on, for the parser to refuse with its place.
#[derive(Debug)]
pub struct Utf16Reader<R> {
    inner: R,
    big_endian: bool,
    /// The first half of a pair that the last block ended with.
    held_back: Option<u16>,
    converted: io::Cursor<Vec<u8>>,
}

impl Utf16Reader<()> {
    /// If `head`, a file's first four bytes, starts UTF-16 JSON, says whether it is big-endian.
    pub fn detect(head: &[u8]) -> Option<bool> {
        match head {
            [0xff, 0xfe, 0, 0, ..] => None,
            [0xff, 0xfe, ..] | [1..=0x7f, 0] | [1..=0x7f, 0, 1..=0xff, _, ..] => Some(false),
            [0xfe, 0xff, ..] | [0, 1..=0x7f] | [0, 1..=0x7f, _, 1..=0xff, ..] => Some(true),
            _ => None,
        }
    }
}

impl<R: Read> Utf16Reader<R> {
    /// A byte-order mark is converted like any other character.
    pub fn new(inner: R, big_endian: bool) -> Self {
        Self { inner, big_endian, held_back: None, converted: io::Cursor::default() }
    }

    fn convert_block(&mut self) -> io::Result<Vec<u8>> {
        let mut block = Vec::new();
        let is_last = self.inner.by_ref().take(BLOCK).read_to_end(&mut block)? < BLOCK as usize;
        let (pairs, []) = block.as_chunks() else {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ends inside a UTF-16 character"));
        };
        let unit = if self.big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let mut units: Vec<u16> = self.held_back.into_iter().chain(pairs.iter().copied().map(unit)).collect();
        self.held_back = units.pop_if(|last| !is_last && (0xd800..0xdc00).contains(last));

        let mut utf8 = Vec::with_capacity(units.len());
        for character in char::decode_utf16(units) {
            match character.map_err(|error| error.unpaired_surrogate()) {
                Ok(character) => utf8.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(lone) => utf8.extend([0xed, 0x80 | (lone >> 6) as u8 & 0x3f, 0x80 | lone as u8 & 0x3f]),
            }
        }
        Ok(utf8)
    }
}

impl<R: Read> Read for Utf16Reader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.converted.position() == self.converted.get_ref().len() as u64 {
            self.converted = io::Cursor::new(self.convert_block()?);
        }
        self.converted.read(out)
    }
}
