//! The header: a length, and then JSON that says where each tensor is.
//!
//! The `safetensors` crate's own type for the whole header loses the order of the names, keeps only the last
//! of two that are the same, and does not say which tensor is wrong, so this one is built from its entries.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use safetensors::tensor::TensorInfo;
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use treepack_codec::format::ReadSettings;
use treepack_codec::{Error, ErrorKind, Result};
use treepack_core::io::Input;
use treepack_core::limits::Headroom;
use treepack_core::text::Excerpt;

use crate::checksums;
use crate::layout::HASHES_KEY;

pub(crate) const METADATA_KEY: &str = "__metadata__";
pub(crate) const STRUCTURE_KEY: &str = "__treepack__";
/// The format's own limit.
const MAX_TEXT_LEN: u64 = 100_000_000;
pub(crate) const LENGTH_SIZE: usize = 8;

#[derive(Default)]
pub(crate) struct Header {
    pub tensors: Vec<(String, TensorInfo)>,
    /// Without treepack's own entries.
    pub metadata: BTreeMap<String, String>,
    pub structure: Option<String>,
    /// Of each tensor, if the file has them and they are to be checked.
    pub crcs: Vec<u32>,
}

impl Header {
    /// The header and its size. Its tensors cover the rest of the input exactly.
    pub fn read(input: &dyn Input, settings: &ReadSettings) -> Result<(Self, u64)> {
        let mut len = [0; LENGTH_SIZE];
        input.read_at(0, &mut len)?;
        let (len, found) = (u64::from_le_bytes(len), input.size() - LENGTH_SIZE as u64);
        let rest = found.checked_sub(len).ok_or_else(|| cut_off("header", len, found))?;
        check_text_len(len)?;
        settings.limits.check_bytes(len as usize)?;
        // Its entries take many times the room of their text.
        Headroom::new(&settings.limits).spend(16 * len as usize)?;
        let mut text = vec![0; len as usize];
        input.read_at(LENGTH_SIZE as u64, &mut text)?;
        let crcs = if settings.skip_checksums { Vec::new() } else { checksums::read(&text)? };
        let mut header = Self::parse(&text)?;
        header.metadata.remove(HASHES_KEY);
        if !crcs.is_empty() && crcs.len() != header.tensors.len() {
            return Err(Error::malformed("the header does not have one checksum for each tensor"));
        }
        header.crcs = crcs;
        match header.data_len()? {
            claimed if claimed > rest => Err(cut_off("data", claimed, rest)),
            claimed if claimed < rest => Err(Error::malformed(format_args!(
                "the file goes on for {} bytes after its last tensor",
                rest - claimed
            ))),
            _ => Ok((header, LENGTH_SIZE as u64 + len)),
        }
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let header: Self = serde_json::from_slice(text).map_err(|cause| {
            Error::malformed(format_args!("the safetensors header is not valid: {cause}"))
        })?;
        header.check_names().map(|()| header)
    }

    fn check_names(&self) -> Result<()> {
        let mut names = HashSet::new();
        match self.tensors.iter().find(|(name, _)| !names.insert(name)) {
            Some((twice, _)) => {
                Err(Error::malformed(format_args!("two tensors are named {}", Excerpt(twice))))
            }
            None => Ok(()),
        }
    }

    /// Fails unless the tensors follow each other with no gap, each with the bytes that its shape needs.
    pub fn data_len(&self) -> Result<u64> {
        let mut by_offset: Vec<_> = self.tensors.iter().collect();
        by_offset.sort_by_key(|(_, info)| info.data_offsets);
        let mut position = 0;
        for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in by_offset {
            let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &len| bits.checked_mul(len));
            let problem = match end.checked_sub(*start).and_then(|len| len.checked_mul(8)) {
                _ if *start != position => format!("but the data before it ends at {position}"),
                found if found.is_none() || found != bits => {
                    format!("which do not fit {dtype} of shape {}", Excerpt(&format!("{shape:?}")))
                }
                _ => {
                    position = *end;
                    continue;
                }
            };
            return Err(Error::malformed(format_args!(
                "the tensor {} has the bytes {start}..{end}, {problem}",
                Excerpt(name)
            )));
        }
        Ok(position as u64)
    }

    /// With room for the checksums, and padded so that the data starts at a multiple of eight.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; LENGTH_SIZE];
        checksums::open_metadata(self.tensors.len(), &mut bytes);
        let structure = self.structure.iter().map(|text| (STRUCTURE_KEY, text));
        for (key, text) in self.metadata.iter().map(|(key, text)| (&**key, text)).chain(structure) {
            push_entry(key, text, &mut bytes)?;
        }
        bytes.push(b'}');
        self.tensors.iter().try_for_each(|(name, info)| push_entry(name, info, &mut bytes))?;
        Self::close(bytes, 8)
    }

    /// Ends the text, pads it, and fills in its length.
    pub fn close(mut bytes: Vec<u8>, alignment: usize) -> Result<Vec<u8>> {
        bytes.push(b'}');
        bytes.resize(bytes.len().next_multiple_of(alignment), b' ');
        let len = (bytes.len() - LENGTH_SIZE) as u64;
        bytes[..LENGTH_SIZE].copy_from_slice(&len.to_le_bytes());
        check_text_len(len).map(|()| bytes)
    }
}

fn cut_off(part: &str, claimed: u64, found: u64) -> Error {
    let message = format!("the file is cut off: its {part} should have {claimed} bytes, but has {found}");
    Error::new(ErrorKind::Truncated, message)
}

fn check_text_len(len: u64) -> Result<()> {
    if len <= MAX_TEXT_LEN {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Limit,
        format_args!("the header takes {len} bytes, over safetensors' limit of 100 MB"),
    ))
}

pub(crate) fn push_entry(key: &str, value: &impl serde::Serialize, out: &mut Vec<u8>) -> Result<()> {
    out.push(b',');
    serde_json::to_writer(&mut *out, key).map_err(Error::invalid)?;
    out.push(b':');
    serde_json::to_writer(out, value).map_err(Error::invalid)
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut metadata = None;
        while let Some(name) = entries.next_key::<String>()? {
            if name != METADATA_KEY {
                self.tensors.push((name, entries.next_value()?));
            } else if metadata.replace(entries.next_value::<Option<_>>()?).is_some() {
                return Err(de::Error::duplicate_field(METADATA_KEY));
            }
        }
        self.metadata = metadata.flatten().unwrap_or_default();
        self.structure = self.metadata.remove(STRUCTURE_KEY);
        self.metadata.remove(checksums::KEY);
        Ok(self)
    }
}
