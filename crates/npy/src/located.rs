//! The first array of a .npy file, and what follows it.

use std::path::Path;
use std::sync::Arc;

use treepack_codec::format::{Document, Entry, LeftOut, ReadSettings, StoredArray};
use treepack_codec::{Array, Limits, Result};
use treepack_core::io::Input;
use treepack_core::path::Segment;
use treepack_core::source::Source;
use treepack_store::Region;

use crate::array::NpyArray;
use crate::header::{Header, MAGIC, read_from_start, read_sized};
use crate::objects::{Expansion, read_pickle};

/// About what an unread array takes.
const ARRAY_BYTES: usize = 512;

/// The array, with its data unread.
#[derive(Debug)]
pub struct Located {
    header: Header,
    entry: Entry,
    end: usize,
    /// What the file has after the array.
    pub rest: Option<LeftOut>,
}

impl Located {
    /// Reads the header, and checks that the file has the data.
    pub fn new(input: Arc<dyn Input>, limits: &Limits) -> Result<Self> {
        Self::at_start(&Region::whole(input)?, &Expansion::new(limits), limits)
    }

    fn at_start(file: &Region, expansion: &Expansion, limits: &Limits) -> Result<Self> {
        let (header, start) =
            read_sized(file.len as u64, &|offset, out| file.read_at(offset as usize, out), limits)?;
        let (entry, end) = if header.is_pickled {
            let (tree, len) = read_pickle(&file.slice(start..file.len), expansion)?;
            (Entry::Tree(tree), start + len)
        } else {
            let end = start + header.byte_len();
            let stored = Array::from_source(
                header.dtype.clone(),
                &header.stored_shape(),
                Arc::new(file.slice(start..end)),
            )?;
            (Entry::Array(StoredArray { stored, is_fortran: header.is_fortran }), end)
        };
        let next = &mut [0; MAGIC.len()][..MAGIC.len().min(file.len - end)];
        file.read_at(end, next)?;
        let rest = match &*next {
            [] => None,
            MAGIC => Some(LeftOut::LaterItems),
            _ => Some(LeftOut::LaterBytes),
        };
        Ok(Self { header, entry, end, rest })
    }

    /// As a tree that is one array.
    pub fn into_document(self, file: Option<&Path>, settings: &ReadSettings) -> Result<Document> {
        Document::of_entry(self.entry, file, settings)
    }

    /// The arrays of a file that has one after another, as equinox's has, and what follows the last.
    pub fn all(input: Arc<dyn Input>, settings: &ReadSettings) -> Result<(Vec<Entry>, Option<LeftOut>)> {
        let (mut rest, mut entries, limits) = (Region::whole(input)?, Vec::new(), &settings.limits);
        let (expansion, mut budget) = (Expansion::new(limits), limits.budget());
        loop {
            budget.spend(ARRAY_BYTES)?;
            let next = Self::at_start(&rest, &expansion, limits);
            let next = next.map_err(|error| error.within(Segment::Index(entries.len())))?;
            entries.push(next.entry);
            match next.rest {
                Some(LeftOut::LaterItems) => rest = rest.slice(next.end..rest.len),
                other => return Ok((entries, other)),
            }
        }
    }

    /// In its own order.
    pub fn into_npy_array(mut self, file: &Path, settings: &ReadSettings) -> Result<NpyArray> {
        let header = self.header.of_data()?;
        if let Entry::Array(found) = &mut self.entry {
            found.is_fortran = false;
        }
        let whole = ReadSettings { patterns: None, root: String::new(), ..settings.clone() };
        let stored = Document::of_entry(self.entry, Some(file), &whole)?.into_tree().into_array()?;
        Ok(NpyArray::new(Header { dtype: stored.dtype().clone(), ..header }, stored, settings.limits))
    }
}

/// For a long .npy stream that starts with `head`: how much to keep of it, or that it is too large to load.
pub fn validate_start(head: &[u8], limits: &Limits, will_load: bool) -> Result<u64> {
    let (header, start) = read_from_start(head.size(), &|offset, out| head.read_at(offset, out), limits)?;
    if will_load {
        limits.check_bytes(header.byte_len())?;
    }
    Ok(if header.is_pickled { u64::MAX } else { (start + MAGIC.len()) as u64 + header.byte_len() as u64 })
}
