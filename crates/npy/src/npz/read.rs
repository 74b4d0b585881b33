//! Reading an .npz: the directory at once, and a member when it is wanted.

use std::collections::HashSet;
use std::sync::Arc;

use treepack_codec::format::{Container, Entry, ReadSettings, StoredArray, byte_array};
use treepack_codec::{Array, DType, Limits, Result};
use treepack_core::io::{Input, ReadPlan};
use treepack_core::source::Source;
use treepack_store::zip::{Archive, Content};

use super::{STRUCTURE_MEMBER, SUFFIX, member_header};
use crate::header::{MAGIC, read_sized};
use crate::objects::{Expansion, read_pickle};

/// A member up to this size is checked when its header is bad, since damage is the likelier cause.
const CHECKED_ON_FAILURE: usize = 64 << 20;
/// Nearly every header fits, so that opening a member takes one read.
const HEAD_LEN: usize = 256;

/// An open archive.
#[allow(missing_debug_implementations)]
pub struct Npz {
    archive: Archive,
    /// Each key, with the number of its member.
    keys: Vec<(String, usize)>,
    structure: Option<usize>,
    limits: Limits,
    checks: bool,
    expansion: Expansion,
}

impl Npz {
    /// Reads no member.
    pub fn new(archive: Archive, settings: &ReadSettings) -> Self {
        let structure = archive.members().iter().position(|member| member.name == STRUCTURE_MEMBER);
        let mut members: Vec<_> =
            archive.members().iter().zip(0..).filter(|&(_, at)| Some(at) != structure).collect();
        // Shortest first: `a.npy` keeps its suffix only if `a` has the key already.
        members.sort_by_key(|(member, _)| member.name.len());
        let (mut keys, mut taken) = (Vec::with_capacity(members.len()), HashSet::new());
        for (member, at) in members {
            let key =
                member.name.strip_suffix(SUFFIX).filter(|key| !taken.contains(key)).unwrap_or(&member.name);
            taken.insert(key);
            keys.push((key.to_owned(), at));
        }
        keys.sort_by_key(|&(_, at)| at);
        let (limits, checks) = (settings.limits, !settings.skip_checksums);
        Self { archive, keys, structure, limits, checks, expansion: Expansion::new(&limits) }
    }

    fn content(&self, at: usize) -> Result<Content> {
        self.archive.content(&self.archive.members()[at])
    }

    fn find_entry(&self, content: &Content) -> Result<Entry> {
        let mut head = vec![0; content.len().min(HEAD_LEN)];
        content.read_at(0, &mut head)?;
        if !head.starts_with(MAGIC) {
            return Ok(Entry::Array(StoredArray {
                stored: byte_array(content.slice(0..content.len()))?.with_hint("bytes")?,
                is_fortran: false,
            }));
        }
        let read_at = |offset: u64, out: &mut [u8]| {
            head.read_at(offset, out).or_else(|_| content.read_at(offset as usize, out))
        };
        let (header, start) = read_sized(content.len() as u64, &read_at, &self.limits)?;
        if header.is_pickled {
            let pickle = content.slice(start..content.len()).unpacked(self.checks, &self.limits)?;
            return Ok(Entry::Tree(read_pickle(&pickle, &self.expansion)?.0));
        }
        let data = content.slice(start..start + header.byte_len());
        let stored = Array::from_source(header.dtype.clone(), &header.stored_shape(), Arc::new(data))?;
        Ok(Entry::Array(StoredArray { stored, is_fortran: header.is_fortran }))
    }
}

impl Container for Npz {
    fn names(&self) -> Vec<&str> {
        self.keys.iter().map(|(key, _)| key.as_str()).collect()
    }

    fn plan(&self, indices: &mut dyn Iterator<Item = usize>) -> ReadPlan {
        self.archive.plan_starts(indices.map(|index| self.keys[index].1), HEAD_LEN as u64)
    }

    fn entry(&self, index: usize) -> Result<Entry> {
        let content = self.content(self.keys[index].1)?;
        self.find_entry(&content).map_err(|error| {
            let damage = (content.len() <= CHECKED_ON_FAILURE).then(|| content.verify().err());
            damage.flatten().unwrap_or(error)
        })
    }

    fn structure(&self) -> Result<Option<Vec<u8>>> {
        let read = |at| {
            let content = self.content(at)?;
            self.limits.check_bytes(content.len())?;
            // Checked first, so that a size that the data does not bear out allocates nothing.
            content.verify()?;
            byte_array(content)?.into_bytes()
        };
        self.structure
            .map(read)
            .transpose()
            .map_err(|error| error.about(format_args!("the member {STRUCTURE_MEMBER}")))
    }

    fn carrier(&self, dtype: &DType, shape: &[usize], len: usize) -> Result<(DType, Vec<usize>)> {
        Ok((member_header(dtype, shape, len)?.1, shape.to_vec()))
    }
}
