//! An archive's list of members, and where each one's data is.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use rawzip::{CompressionMethod, ReaderAt, ZipFileHeaderRecord, ZipLocator};
use treepack_core::io::{Input, ReadPlan};
use treepack_core::limits::Headroom;
use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Limits, Result};

use super::{Content, LOCAL_HEADER_LEN, LOCAL_SIGNATURE};
use crate::region::Region;

/// The most that one byte of deflate can stand for.
const MAX_EXPANSION: u64 = 1032;
/// What a member takes in the tables of names, besides the copies of its own.
const MEMBER_BYTES: u64 = 512;

/// An archive whose directory has been read.
#[allow(missing_debug_implementations)]
pub struct Archive {
    input: Arc<dyn Input>,
    members: Vec<Member>,
    numbers: HashMap<String, usize>,
}

/// One entry of the directory.
#[derive(Debug)]
pub struct Member {
    /// The name, decoded.
    pub name: String,
    /// The size before compression, as the directory claims it.
    pub size: u64,
    name_bytes: Vec<u8>,
    method: CompressionMethod,
    is_encrypted: bool,
    /// The CRC-32 of the bytes before compression.
    pub crc: u32,
    compressed_size: u64,
    header_offset: u64,
    /// Where the next member, or the directory, starts. Members that overlap could expand without bound.
    end_of_room: u64,
}

impl Archive {
    /// Reads the directory, and no member. It fails if that is cut off or damaged, or has a name twice.
    pub fn open(input: Arc<dyn Input>, limits: &Limits) -> Result<Self> {
        let failure = Cell::new(None);
        let members = read_directory(Positional { input: &*input, failure: &failure }, limits);
        let members = failure.take().map_or(members, Err)?;
        let mut numbers = HashMap::with_capacity(members.len());
        for (number, Member { name, .. }) in members.iter().enumerate() {
            if numbers.insert(name.clone(), number).is_some() {
                return Err(Error::malformed(format_args!(
                    "the archive has two members named {}",
                    Excerpt(name)
                )));
            }
        }
        Ok(Self { input, members, numbers })
    }

    /// The size of the whole archive.
    pub fn size(&self) -> u64 {
        self.input.size()
    }

    /// The member with this exact name.
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.numbers.get(name).map(|&number| &self.members[number])
    }

    /// The folder, with its slash, that has the members of a `torch.save` file.
    pub fn torch_folder(&self) -> Option<&str> {
        let has_version = |folder: &&str| {
            ["version", ".data/version"].iter().any(|name| self.member(&format!("{folder}{name}")).is_some())
        };
        self.members.iter().filter_map(|member| member.name.strip_suffix("data.pkl")).find(has_version)
    }

    /// In the directory's order, without the entries for folders.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Finds a member's data. It fails if the member is encrypted, overlaps another, or has an unknown method.
    pub fn content(&self, member: &Member) -> Result<Content> {
        let unsupported = |what| Error::new(ErrorKind::Unsupported, format_args!("the member is {what}"));
        let max_size = match member.method {
            _ if member.is_encrypted => return Err(unsupported("encrypted".to_owned())),
            CompressionMethod::STORE => member.compressed_size,
            CompressionMethod::DEFLATE => member.compressed_size.saturating_mul(MAX_EXPANSION),
            other => {
                return Err(unsupported(format!("compressed by method {other}, not stored or deflated")));
            }
        };
        let start = self.data_offset(member)?;
        if start.saturating_add(member.compressed_size) > member.end_of_room || member.size > max_size {
            let size = member.size;
            return Err(Error::malformed(format_args!(
                "the member claims {size} bytes, more than the archive holds for it"
            )));
        }
        let fit = |len: u64| {
            usize::try_from(len).map_err(|_| Error::new(ErrorKind::Limit, "the member is too large"))
        };
        let region = Region { input: self.input.clone(), start, len: fit(member.compressed_size)? };
        Ok(Content::new(region, fit(member.size)?, member.method == CompressionMethod::DEFLATE, member.crc))
    }

    /// Says that the headers of these members are about to be read, and the first `len` bytes of each.
    pub fn plan_starts(&self, members: impl Iterator<Item = usize>, len: u64) -> ReadPlan {
        let mut plan = ReadPlan::default();
        for member in members.map(|at| &self.members[at]).take_while(|_| self.input.is_remote()) {
            // With room for the header's extra field.
            let end = member.header_offset.saturating_add(512 + member.name_bytes.len() as u64 + len);
            self.input
                .plan(member.header_offset..end.min(member.end_of_room).max(member.header_offset), &mut plan);
        }
        plan
    }

    fn data_offset(&self, member: &Member) -> Result<u64> {
        let mut header = vec![0; LOCAL_HEADER_LEN + member.name_bytes.len()];
        let end_of_name = member.header_offset.saturating_add(header.len() as u64);
        if end_of_name > member.end_of_room {
            return Err(Error::malformed("the member overlaps another, or the archive's directory"));
        }
        self.input.read_at(member.header_offset, &mut header)?;
        let len_at = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        // No checksum covers a name, but it is stored twice.
        let (name, name_len, extra_len) = (&header[LOCAL_HEADER_LEN..], len_at(26), len_at(28));
        if !header.starts_with(LOCAL_SIGNATURE) || name_len != name.len() || name != member.name_bytes {
            let name = Excerpt(&member.name);
            return Err(Error::malformed(format_args!(
                "the archive is damaged: {name} is not where its directory says"
            )));
        }
        Ok(end_of_name + extra_len as u64)
    }
}

fn cut_off() -> Error {
    Error::new(ErrorKind::Truncated, "the zip archive is cut off: the directory at its end is missing")
}

fn read_directory(reader: Positional<'_>, limits: &Limits) -> Result<Vec<Member>> {
    let damaged = |error: rawzip::Error| match error.kind() {
        rawzip::ErrorKind::MissingEndOfCentralDirectory | rawzip::ErrorKind::Eof => cut_off(),
        _ => Error::malformed(format_args!("the zip archive's directory is damaged: {error}")),
    };
    // An entry has three fields of up to 64 KiB.
    let size = reader.input.size();
    let mut buffer = vec![0; size.clamp(1 << 10, 200 << 10) as usize];
    let window = buffer.len().min(8 << 10);
    let archive = ZipLocator::new()
        .locate_in_reader(reader, &mut buffer[..window], size)
        .map_err(|(_, error)| damaged(error))?;
    let (mut members, mut entries) = (Vec::new(), archive.entries(&mut buffer));
    let (headroom, mut held) = (Headroom::new(limits), 0);
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let member = Member::of(&entry);
        held += MEMBER_BYTES + 4 * member.name_bytes.len() as u64;
        headroom.check(held)?;
        members.push(member);
    }
    // Writers that know no zip64 let the count wrap.
    let (found, claimed) = (members.len() as u64, archive.entries_hint());
    if found != claimed && found % (1 << 16) != claimed {
        return Err(Error::malformed(format_args!(
            "the zip archive's directory has {found} entries, but claims {claimed}"
        )));
    }

    let mut by_offset: Vec<_> = members.iter_mut().collect();
    by_offset.sort_by_key(|member| member.header_offset);
    let mut end_of_room = archive.directory_offset().min(size);
    for member in by_offset.into_iter().rev() {
        member.end_of_room = end_of_room;
        end_of_room = end_of_room.min(member.header_offset);
    }
    // Then the directory is that of an archive inside a member, and the file's own was cut off.
    if end_of_room > 0 {
        return Err(cut_off());
    }
    members.retain(|member| member.size > 0 || !member.name.ends_with('/'));
    Ok(members)
}

impl Member {
    fn of(entry: &ZipFileHeaderRecord<'_>) -> Self {
        let name_bytes = entry.file_path().as_bytes().to_vec();
        Self {
            name: decode_name(&name_bytes),
            size: entry.uncompressed_size_hint(),
            name_bytes,
            method: entry.compression_method(),
            is_encrypted: entry.flags().is_encrypted(),
            crc: entry.crc32(),
            compressed_size: entry.compressed_size_hint(),
            header_offset: entry.local_header_offset(),
            end_of_room: 0,
        }
    }
}

/// Many tools write UTF-8 without saying so. What is not UTF-8 is zip's first encoding, code page 437.
fn decode_name(bytes: &[u8]) -> String {
    const UPPER_HALF: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
                              └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";
    let decode = |&byte: &u8| {
        byte.checked_sub(128).and_then(|index| UPPER_HALF.chars().nth(index.into())).unwrap_or(byte.into())
    };
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(decode).collect(), str::to_owned)
}

/// Keeps the input's own error, which would otherwise look like damage.
struct Positional<'a> {
    input: &'a dyn Input,
    failure: &'a Cell<Option<Error>>,
}

impl ReaderAt for Positional<'_> {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.input.size().saturating_sub(offset).min(out.len() as u64) as usize;
        let read = if len == 0 { Ok(()) } else { self.input.read_at(offset, &mut out[..len]) };
        read.map(|()| len).map_err(|error| {
            self.failure.set(Some(error));
            io::ErrorKind::Other.into()
        })
    }
}
