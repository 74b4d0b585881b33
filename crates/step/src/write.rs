//! Writing a file.

use std::cmp::Reverse;

use treepack_core::io::Sink;
use treepack_core::{Error, Result};
use treepack_store::{Location, Unsynced, WriteMode};

use crate::blocks::{Splitter, hash};
use crate::header::{Encoding, Entry, PAGE, Summary, header};
use crate::reader::Reader;

/// safetensors allows no padding. So those that fill whole pages go first, and can be written straight from
/// their memory. The wider dtypes come next, which aligns every element.
pub fn sort_for_writing(entries: &mut [Entry<'_>]) {
    entries.sort_by_key(|Entry { array, .. }| {
        let width = array.dtype().item_size().unwrap_or(1).trailing_zeros().min(3);
        (!array.byte_len().is_multiple_of(PAGE)).then_some((Reverse(width), Reverse(array.byte_len())))
    });
}

/// Writes a new file, which the caller must sync. Fails if an array no longer has its digest.
pub fn write_file(
    file: &Location,
    entries: &[Entry<'_>],
    encoding: Encoding,
    reader: Reader<'_>,
) -> Result<(Summary, Unsynced)> {
    let write = || {
        let (header, mut pending) = (header(entries, encoding)?, file.create(WriteMode::InPlace)?);
        let bytes = match encoding {
            Encoding::Raw => write_raw(&header, entries, reader, &mut *pending),
            #[cfg(feature = "compression")]
            Encoding::Planes => write_planes(&header, entries, reader, &mut *pending),
            #[cfg(not(feature = "compression"))]
            Encoding::Planes => Err(crate::file::needs_compression()),
        }?;
        Ok((Summary { bytes, hash: hash(&header) }, pending.commit_unsynced()?))
    };
    write().map_err(|error: Error| error.in_file(Some(file.path())))
}

fn write_raw(
    header: &[u8],
    entries: &[Entry<'_>],
    reader: Reader<'_>,
    sink: &mut (dyn Sink + Send),
) -> Result<u64> {
    let bytes =
        entries.iter().fold(header.len() as u64, |bytes, entry| bytes + entry.array.byte_len() as u64);
    sink.reserve(bytes)?;
    sink.write(header)?;
    read_unchanged(entries, reader, |_, bytes, _| sink.write(bytes)).map(|()| bytes)
}

/// The blocks are followed by the size and the checksum of each, as it is stored.
#[cfg(feature = "compression")]
fn write_planes(
    header: &[u8],
    entries: &[Entry<'_>],
    reader: Reader<'_>,
    sink: &mut (dyn Sink + Send),
) -> Result<u64> {
    let (mut encoder, mut splitter) = (crate::planes::Encoder::new()?, Splitter::default());
    let (mut table, mut total) = (Vec::new(), header.len() as u64);
    sink.expect_at_most(
        entries.iter().fold(total, |bytes, entry| bytes + entry.array.byte_len() as u64 / 64 * 65 + 1024),
    );
    sink.write(header)?;
    read_unchanged(entries, reader, |index, bytes, is_last| {
        splitter.push(bytes, is_last, |block| {
            let stored = encoder.encode(block, entries[index].array.dtype().word_size())?;
            table.extend([stored.len() as u32, hash(stored) as u32].map(u32::to_le_bytes).as_flattened());
            total += stored.len() as u64;
            sink.write(stored)
        })
    })?;
    sink.write(&table).map(|()| total + table.len() as u64)
}

/// The header has promised the hashes, so arrays that could have changed since then are hashed again.
fn read_unchanged(
    entries: &[Entry<'_>],
    reader: Reader<'_>,
    mut take: impl FnMut(usize, &[u8], bool) -> Result<()> + Send,
) -> Result<()> {
    let (is_live, mut splitter) = (matches!(reader, Reader::Live(_)), Splitter::default());
    let mut promised = entries.iter().flat_map(|entry| &entry.digest.blocks);
    reader.read(&Vec::from_iter(entries.iter().map(|entry| entry.array)), &mut |index, bytes, is_last| {
        if is_live {
            splitter.push(bytes, is_last, |block| match promised.next() == Some(&hash(block)) {
                true => Ok(()),
                false => Err(Error::invalid(format_args!(
                    "the array {} changed during the save; save again, while nothing writes to it",
                    entries[index].name
                ))),
            })?;
        }
        take(index, bytes, is_last)
    })
}
