//! The first array of a .npy file, and what follows it.

use std::path::Path;
use std::sync::Arc;

use treepack_codec::format::{Document, Entry, LeftOut, ReadSettings, StoredArray};
use treepack_codec::{Array, Limits, Result};
use treepack_core::io::Input;
use treepack_store::Region;

use crate::array::NpyArray;
use crate::header::{Header, MAGIC, read_from_start, read_sized};
use crate::objects::{Expansion, read_pickle};

/// The array, with its data unread.
#[derive(Debug)]
pub struct Located {
    header: Header,
    entry: Entry,
    /// What the file has after the array.
    pub rest: Option<LeftOut>,
}

impl Located {
    /// Reads the header, and checks that the file has the data.
    pub fn new(input: Arc<dyn Input>, limits: &Limits) -> Result<Self> {
        let (header, start) = read_sized(input.size(), &|offset, out| input.read_at(offset, out), limits)?;
        let file = Region::whole(input)?;
        let (entry, end) = if header.is_pickled {
            let (tree, len) = read_pickle(&file.slice(start..file.len), &Expansion::new(limits))?;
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
        file.input.read_at(end as u64, next)?;
        let rest = match &*next {
            [] => None,
            MAGIC => Some(LeftOut::LaterItems),
            _ => Some(LeftOut::LaterBytes),
        };
        Ok(Self { header, entry, rest })
    }

    /// As a tree that is one array.
    pub fn into_document(self, file: Option<&Path>, settings: &ReadSettings) -> Result<Document> {
        Document::of_entry(self.entry, file, settings)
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
