//! Writing an archive from first byte to last, so that a pipe gets the same bytes as a file.
//!
//! A member's checksum therefore follows its data. rawzip's writer does not fit: it either rewrites a name such as
//! `a/../b` or does not mark it as UTF-8, and its open member borrows the sink, which here moves between threads.

use crc32fast::Hasher;
use treepack_core::Result;
use treepack_core::io::Sink;

use super::{LOCAL_HEADER_LEN, LOCAL_SIGNATURE};
use crate::deflate::Deflater;

/// The longest name of a member, in bytes.
pub const MAX_NAME_LEN: usize = u16::MAX as usize;

/// The version of the format that has zip64.
const VERSION: u16 = 45;
const MADE_ON_UNIX: u16 = 3 << 8;
/// The checksum follows the data, and the name is UTF-8.
const FLAGS: u16 = 1 << 3 | 1 << 11;
/// 1980-01-01, as in NumPy's files.
const DATE: u16 = 1 << 5 | 1;
const REGULAR_FILE: u32 = 0o100_644 << 16;
/// In a field of 32 bits, it says that the value is in the zip64 field.
const SEE_ZIP64: u32 = u32::MAX;

const LOCAL_ZIP64_LEN: usize = 20;
const FIELD_HEADER_LEN: usize = 4;
/// Readers skip a field that they do not know. torch pads with this one.
const PADDING_FIELD: u16 = u16::from_le_bytes(*b"FB");
const DESCRIPTOR_LEN: usize = 24;

macro_rules! fields {
    ($out:expr; $($field:expr),* $(,)?) => {{ $($out.extend_from_slice(&$field.to_le_bytes());)* }};
}

/// Writes an archive: `begin`, `data` and `end` for each member, and then `finish`. Drop it after any error.
#[allow(missing_debug_implementations)]
pub struct Writer {
    deflater: Option<Deflater>,
    /// The bytes written so far, without the data of the open member.
    position: u64,
    alignment: u64,
    /// The last is the open one.
    members: Vec<Entry>,
}

struct Entry {
    name: String,
    header_offset: u64,
    size: u64,
    compressed_size: u64,
    crc: u32,
}

impl Writer {
    /// An empty archive, whose members will all be deflated or all be stored.
    pub fn new(is_deflated: bool) -> Self {
        Self { deflater: is_deflated.then(Deflater::default), position: 0, alignment: 1, members: Vec::new() }
    }

    /// Starts each member's data at a multiple of this, which is at most 4,096.
    #[must_use]
    pub fn aligned_to(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    /// The size that the archive would have, if it stored members of these names and sizes.
    pub fn stored_len<'a>(mut self, members: impl Iterator<Item = (&'a str, u64)>) -> u64 {
        for (name, size) in members {
            self.open_entry(name, size);
            self.position += size + DESCRIPTOR_LEN as u64;
        }
        self.position + self.directory().len() as u64
    }

    /// Gives the length of the field that pads the header, or 0.
    fn open_entry(&mut self, name: &str, size: u64) -> usize {
        let header_offset = self.position;
        self.members.push(Entry {
            name: name.to_owned(),
            header_offset,
            size,
            compressed_size: size,
            crc: 0,
        });
        self.position += (LOCAL_HEADER_LEN + name.len() + LOCAL_ZIP64_LEN) as u64;
        let unpadded = self.position;
        if !unpadded.is_multiple_of(self.alignment) {
            self.position = (unpadded + FIELD_HEADER_LEN as u64).next_multiple_of(self.alignment);
        }
        (self.position - unpadded) as usize
    }

    fn method(&self) -> u16 {
        if self.deflater.is_some() { 8 } else { 0 }
    }

    /// Starts a member of `size` bytes, whose name has at most [`MAX_NAME_LEN`].
    pub fn begin(&mut self, name: &str, size: u64, sink: &mut dyn Sink) -> Result<()> {
        let padding = self.open_entry(name, size);
        // With it, a reader of a stream can find the end of stored data.
        let known_size = if self.deflater.is_some() { 0 } else { size };
        let mut header = LOCAL_SIGNATURE.to_vec();
        fields!(header; VERSION, FLAGS, self.method(), 0u16, DATE, 0u32, SEE_ZIP64, SEE_ZIP64);
        fields!(header; name.len() as u16, (LOCAL_ZIP64_LEN + padding) as u16);
        header.extend_from_slice(name.as_bytes());
        fields!(header; 1u16, 16u16, known_size, known_size);
        if let Some(len) = padding.checked_sub(FIELD_HEADER_LEN) {
            fields!(header; PADDING_FIELD, len as u16);
            header.resize(header.len() + len, 0);
        }
        sink.write(&header)
    }

    /// Appends to the open member.
    pub fn data(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        match &mut self.deflater {
            Some(deflater) => deflater.write(bytes, sink),
            None => sink.write(bytes),
        }
    }

    /// Ends the member, whose data was `head` and then bytes with the checksum `crc_of_rest`.
    pub fn end(&mut self, head: &[u8], crc_of_rest: u32, sink: &mut dyn Sink) -> Result<()> {
        let Some(entry) = self.members.last_mut() else { return Ok(()) };
        if let Some(deflater) = &mut self.deflater {
            entry.compressed_size = deflater.finish(sink)?;
        }
        let mut crc = Hasher::new();
        crc.update(head);
        crc.combine(&Hasher::new_with_initial_len(crc_of_rest, entry.size - head.len() as u64));
        entry.crc = crc.finalize();
        self.position += entry.compressed_size + DESCRIPTOR_LEN as u64;

        let mut descriptor = b"PK\x07\x08".to_vec();
        fields!(descriptor; entry.crc, entry.compressed_size, entry.size);
        sink.write(&descriptor)
    }

    /// Writes the directory, and returns the archive's size.
    pub fn finish(self, sink: &mut dyn Sink) -> Result<u64> {
        let directory = self.directory();
        sink.write(&directory).map(|()| self.position + directory.len() as u64)
    }

    fn directory(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.members.iter().for_each(|entry| self.push_entry(entry, &mut out));
        let (count, len, start) = (self.members.len() as u64, out.len() as u64, self.position);
        let short_count = u16::try_from(count).unwrap_or(u16::MAX);
        if short_count == u16::MAX || short(len) == SEE_ZIP64 || short(start) == SEE_ZIP64 {
            out.extend_from_slice(b"PK\x06\x06");
            fields!(out; 44u64, MADE_ON_UNIX | VERSION, VERSION, 0u32, 0u32, count, count, len, start);
            out.extend_from_slice(b"PK\x06\x07");
            fields!(out; 0u32, start + len, 1u32);
        }
        out.extend_from_slice(b"PK\x05\x06");
        fields!(out; 0u16, 0u16, short_count, short_count, short(len), short(start), 0u16);
        out
    }

    fn push_entry(&self, entry: &Entry, out: &mut Vec<u8>) {
        let numbers = [entry.size, entry.compressed_size, entry.header_offset];
        let is_zip64 = numbers.map(short).contains(&SEE_ZIP64);
        let [size, compressed_size, offset] = if is_zip64 { [SEE_ZIP64; 3] } else { numbers.map(short) };
        out.extend_from_slice(b"PK\x01\x02");
        fields!(out; MADE_ON_UNIX | VERSION, VERSION, FLAGS, self.method(), 0u16, DATE, entry.crc, compressed_size, size);
        fields!(out; entry.name.len() as u16, if is_zip64 { 28u16 } else { 0 }, 0u16, 0u16, 0u16, REGULAR_FILE, offset);
        out.extend_from_slice(entry.name.as_bytes());
        if is_zip64 {
            fields!(out; 1u16, 24u16, numbers[0], numbers[1], numbers[2]);
        }
    }
}

fn short(number: u64) -> u32 {
    number.try_into().unwrap_or(SEE_ZIP64)
}
