//! An open file, whose blocks are checked as they are read.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_core::io::{Input, ReadPlan};
use treepack_core::limits::Headroom;
use treepack_core::source::{Source, verify_all};
use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Limits, Result};
use treepack_safetensors::layout::{has_own_header, parse_header};
use treepack_store::Location;

use crate::blocks::{BLOCK, damaged, hash, hash_of_blocks};
use crate::header::{Encoding, Summary, parse_hashes};
use crate::source::{Blocks, LazyFile};

/// safetensors' own limit.
const MAX_HEADER_LEN: u64 = 100_000_000;

/// A file whose header has been read.
pub struct ArrayFile {
    path: Option<PathBuf>,
    input: Arc<dyn Input>,
    pub(crate) arrays: Vec<Stored>,
    indices: HashMap<String, usize>,
    pub(crate) checks: bool,
}

pub(crate) struct Stored {
    pub name: String,
    pub len: usize,
    /// Empty if nothing is checked.
    hashes: Vec<u128>,
    place: Place,
}

enum Place {
    /// Where the bytes start in the file.
    Raw(u64),
    /// Each block's bytes in the file, and their checksum.
    #[cfg(feature = "compression")]
    Planes(Vec<(Range<u64>, u32)>),
}

#[cfg(not(feature = "compression"))]
pub(crate) fn needs_compression() -> Error {
    Error::new(ErrorKind::Unsupported, "a compressed step needs treepack's `compression` feature")
}

impl ArrayFile {
    /// Reads the header. With `checks`, it fails unless the file has the `expected` size and hash.
    pub fn open(location: &Location, expected: Option<Summary>, checks: bool) -> Result<Self> {
        Self::of_opened(location.open_one_of_many()?, location, expected, checks)
    }

    pub(crate) fn of_opened(
        input: Arc<dyn Input>,
        location: &Location,
        expected: Option<Summary>,
        checks: bool,
    ) -> Result<Self> {
        let is_raw = location.path().extension().is_none_or(|found| found != Encoding::Planes.extension());
        let encoding = if is_raw { Encoding::Raw } else { Encoding::Planes };
        Self::of(input, Some(location.path()), encoding, expected.filter(|_| checks), checks)
    }

    /// The checked arrays of a safetensors file, in its order, if it is a step's. Any other gives none.
    pub fn sources_in(input: Arc<dyn Input>, path: Option<&Path>) -> Result<Vec<Arc<dyn Source>>> {
        if !has_own_header(input.head(&mut [0; 32])?) {
            return Ok(Vec::new());
        }
        Ok(Self::of(input, path, Encoding::Raw, None, true)?.into_sources())
    }

    fn of(
        input: Arc<dyn Input>,
        path: Option<&Path>,
        encoding: Encoding,
        expected: Option<Summary>,
        checks: bool,
    ) -> Result<Self> {
        let read = || {
            expected.map_or(Ok(()), |expected| check_size(input.size(), expected.bytes))?;
            let header = read_header(&*input, encoding)?;
            if expected.is_some_and(|expected| expected.hash != hash(&header)) {
                return Err(damaged("the header"));
            }
            arrays_of(&header, &*input, encoding, checks)
        };
        let arrays = read().map_err(|error| error.in_file(path))?;
        let indices = arrays.iter().map(|array| array.name.clone()).zip(0..).collect();
        Ok(Self { path: path.map(Path::to_owned), input, arrays, indices, checks })
    }

    /// Each array's name and hash, in the file's order.
    pub fn hashes(&self) -> Vec<(String, u128)> {
        self.arrays.iter().map(|array| (array.name.clone(), hash_of_blocks(&array.hashes))).collect()
    }

    /// Like [`verify`](Self::verify), from the disk and not from what the system has kept of the file.
    pub fn verify_past_cache(self) -> Result<()> {
        let input = self.input.clone();
        input.drop_cache();
        self.verify().inspect(|()| input.drop_cache())
    }

    /// Reads and checks every block.
    pub fn verify(self) -> Result<()> {
        verify_all(&Vec::from_iter(self.into_sources().iter().map(|source| &**source)))
    }

    fn into_sources(self) -> Vec<Arc<dyn Source>> {
        let arrays = Vec::from_iter(self.hashes().into_iter().zip(self.arrays.iter().map(|array| array.len)));
        let file = Arc::new(LazyFile::from(self));
        arrays
            .into_iter()
            .map(|((name, hash), len)| Arc::new(Blocks::new(file.clone(), name, len, hash)) as _)
            .collect()
    }

    /// The hash of the array with this name, if the file has one.
    pub(crate) fn hash_of(&self, name: &str) -> Option<u128> {
        self.indices.get(name).map(|&index| hash_of_blocks(&self.arrays[index].hashes))
    }

    pub(crate) fn index_of(&self, name: &str) -> Result<usize> {
        let lacking = || Error::malformed(format_args!("the file has no array {}", Excerpt(name)));
        self.indices.get(name).copied().ok_or_else(|| lacking().in_file(self.path.as_deref()))
    }

    /// Fails unless the array is the one that the tree was saved with.
    pub(crate) fn check_array(&self, index: usize, len: usize, hash: u128) -> Result<()> {
        let array = &self.arrays[index];
        if array.len == len && (!self.checks || hash_of_blocks(&array.hashes) == hash) {
            return Ok(());
        }
        let error = damaged(format_args!("the array {}", Excerpt(&array.name)));
        Err(error.with_advice("the file may be from another step").in_file(self.path.as_deref()))
    }

    /// Where these blocks of an array are stored. There is at least one.
    fn span(&self, index: usize, blocks: Range<usize>) -> Range<u64> {
        let array = &self.arrays[index];
        match &array.place {
            Place::Raw(start) => {
                start + (blocks.start * BLOCK) as u64..start + array.len.min(blocks.end * BLOCK) as u64
            }
            #[cfg(feature = "compression")]
            Place::Planes(stored) => stored[blocks.start].0.start..stored[blocks.end - 1].0.end,
        }
    }

    pub(crate) fn plan(&self, index: usize, blocks: Range<usize>, plan: &mut ReadPlan) {
        match self.arrays[index].place {
            Place::Raw(_) => self.input.plan_once(self.span(index, blocks), plan),
            #[cfg(feature = "compression")]
            Place::Planes(_) => self.input.plan(self.span(index, blocks), plan),
        }
    }

    /// Fills `out` with whole blocks of an array, from the block `first` on.
    pub(crate) fn read_blocks(&self, index: usize, first: usize, out: &mut [u8]) -> Result<()> {
        let (array, span) = (&self.arrays[index], self.span(index, first..first + out.len().div_ceil(BLOCK)));
        let bad_block =
            |number: usize| damaged(format_args!("block {number} of the array {}", Excerpt(&array.name)));
        let mut read = || {
            match &array.place {
                Place::Raw(_) => self.input.read_at(span.start, out)?,
                #[cfg(feature = "compression")]
                Place::Planes(stored) => {
                    for (block, (number, (span, checksum))) in
                        out.chunks_mut(BLOCK).zip((first..).zip(&stored[first..]))
                    {
                        self.decode(span, *checksum, block)?.ok_or_else(|| bad_block(number))?;
                    }
                }
            }
            let is_bad =
                |(block, number): &(&[u8], usize)| self.checks && hash(block) != array.hashes[*number];
            out.chunks(BLOCK).zip(first..).find(is_bad).map_or(Ok(()), |(_, number)| Err(bad_block(number)))
        };
        read().map_err(|error: Error| error.in_file(self.path.as_deref()))
    }

    /// Some changes to a zstd frame leave its content as it is, so the stored bytes have a checksum too.
    #[cfg(feature = "compression")]
    fn decode(&self, span: &Range<u64>, checksum: u32, block: &mut [u8]) -> Result<Option<()>> {
        thread_local!(static STORED: std::cell::Cell<Vec<u8>> = const { std::cell::Cell::new(Vec::new()) });
        treepack_core::memory::with_scratch(&STORED, (span.end - span.start) as usize, |stored| {
            self.input.read_at(span.start, stored)?;
            let is_intact = !self.checks || hash(stored) as u32 == checksum;
            Ok(is_intact.then(|| crate::planes::decode(stored, block)).flatten())
        })
    }
}

/// Fails unless a file has the size that it was saved with.
pub fn check_size(found: u64, saved: u64) -> Result<()> {
    if found == saved {
        return Ok(());
    }
    let kind = if found < saved { ErrorKind::Truncated } else { ErrorKind::Malformed };
    Err(Error::new(kind, format_args!("the file has {found} bytes, but {saved} were saved")))
}

/// All that comes before the data.
fn read_header(input: &dyn Input, encoding: Encoding) -> Result<Vec<u8>> {
    let mut header = vec![0; encoding.signature().len() + 8];
    let start = input.head(&mut header)?.strip_prefix(encoding.signature());
    let text_len = start.and_then(|start| start.try_into().ok()).map(u64::from_le_bytes);
    let text_len = text_len.filter(|&len| len <= MAX_HEADER_LEN && header.len() as u64 + len <= input.size());
    let text_len = text_len.ok_or_else(|| Error::malformed("the header is cut off or damaged"))? as usize;
    // Its entries take several times the room of their text.
    Headroom::new(&Limits::new()).spend(4 * text_len)?;
    header.resize(header.len() + text_len, 0);
    input.read_at(0, &mut header).map(|()| header)
}

fn arrays_of(header: &[u8], input: &dyn Input, encoding: Encoding, checks: bool) -> Result<Vec<Stored>> {
    let (ranges, metadata) = parse_header(&header[encoding.signature().len() + 8..])?;
    let mut hashes = parse_hashes(&metadata).filter(|_| checks).unwrap_or_default().into_iter();
    let mut arrays = Vec::new();
    for (name, range) in ranges {
        let hashes = hashes.next().unwrap_or_default();
        if checks && hashes.len() != range.len().div_ceil(BLOCK) {
            return Err(Error::malformed("the header does not have one hash for each block"));
        }
        let start = (header.len() as u64).saturating_add(range.start as u64);
        arrays.push(Stored { name, len: range.len(), hashes, place: Place::Raw(start) });
    }
    let data_len = arrays.iter().map(|array| array.len as u64).sum::<u64>();
    match encoding {
        // What is left of a file that was cut off can be salvaged.
        Encoding::Raw if checks => check_size(input.size(), data_len.saturating_add(header.len() as u64))?,
        Encoding::Raw => {}
        #[cfg(feature = "compression")]
        Encoding::Planes => locate_planes(&mut arrays, header.len() as u64, input)?,
        #[cfg(not(feature = "compression"))]
        Encoding::Planes => return Err(needs_compression()),
    }
    Ok(arrays)
}

/// Reads the table at the file's end.
#[cfg(feature = "compression")]
fn locate_planes(arrays: &mut [Stored], mut position: u64, input: &dyn Input) -> Result<()> {
    let misfit = || Error::malformed("the file is cut off or damaged: its table does not fit its blocks");
    let table_len = arrays.iter().map(|array| 8 * array.len.div_ceil(BLOCK)).sum::<usize>();
    let table_start = input.size().checked_sub(table_len as u64).ok_or_else(misfit)?;
    let mut table = vec![0; table_len];
    input.read_at(table_start, &mut table)?;
    let mut rows = table.as_chunks().0.iter().map(|&row| u64::from_le_bytes(row));
    for array in arrays {
        let blocks = rows.by_ref().take(array.len.div_ceil(BLOCK)).map(|row| {
            let len = Some(row & 0xffff_ffff).filter(|&len| len <= crate::planes::MAX_STORED as u64)?;
            position += len;
            Some((position - len..position, (row >> 32) as u32))
        });
        array.place = Place::Planes(blocks.collect::<Option<_>>().ok_or_else(misfit)?);
    }
    if position == table_start { Ok(()) } else { Err(misfit()) }
}
