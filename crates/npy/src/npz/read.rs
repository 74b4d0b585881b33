//! Reading an .npz: the directory at once, and a member when it is wanted.

use std::collections::HashSet;
use std::sync::Arc;

use treepack_codec::internal::{Container, Excerpt, Found, Input, Source};
use treepack_codec::{Array, DType, Error, ErrorKind, Limits, Result};
use treepack_store::zip::{Archive, Content};

use super::{STRUCTURE_MEMBER, SUFFIX, member_header};
use crate::header::{MAGIC, read_sized};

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
}

impl Npz {
    /// Reads the directory.
    pub fn open(input: Arc<dyn Input>, limits: &Limits) -> Result<Self> {
        let archive = Archive::open(input)?;
        let mut names = HashSet::new();
        if let Some(twice) = archive.members().iter().find(|member| !names.insert(member.name.as_str())) {
            return Err(Error::malformed(format_args!(
                "the archive has two members named {}",
                Excerpt(&twice.name)
            )));
        }
        let is_torch = |name: &&str| {
            name.strip_suffix("data.pkl").is_some_and(|folder| {
                ["version", ".data/version"]
                    .iter()
                    .any(|version| names.contains(format!("{folder}{version}").as_str()))
            })
        };
        if names.iter().any(is_torch) {
            let message = "this is a torch.save file, which is a pickle, which this version cannot read";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }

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
        Ok(Self { archive, keys, structure, limits: *limits })
    }

    fn content(&self, at: usize) -> Result<Content> {
        self.archive.content(&self.archive.members()[at])
    }

    fn find_array(&self, content: &Content) -> Result<Found> {
        let mut head = vec![0; content.len().min(HEAD_LEN)];
        content.read_at(0, &mut head)?;
        if !head.starts_with(MAGIC) {
            return Ok(Found { stored: as_bytes(content)?.with_hint("bytes")?, is_fortran: false });
        }
        let read_at = |offset: u64, out: &mut [u8]| {
            head.read_at(offset, out).or_else(|_| content.read_at(offset as usize, out))
        };
        let (header, start) = read_sized(content.len() as u64, &read_at, &self.limits)?;
        let data = content.part(start..start + header.byte_len());
        Ok(Found {
            stored: Array::from_source(header.dtype.clone(), &header.stored_shape(), data)?,
            is_fortran: header.is_fortran,
        })
    }
}

fn as_bytes(content: &Content) -> Result<Array> {
    Array::from_source(DType::UINT8, &[content.len()], content.part(0..content.len()))
}

impl Container for Npz {
    fn names(&self) -> Vec<&str> {
        self.keys.iter().map(|(key, _)| key.as_str()).collect()
    }

    fn array(&self, index: usize) -> Result<Found> {
        let content = self.content(self.keys[index].1)?;
        self.find_array(&content).map_err(|error| {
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
            as_bytes(&content)?.into_bytes()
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
