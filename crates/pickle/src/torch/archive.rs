//! The zip archive that `torch.save` writes: one pickle, and a member for each storage.

use std::collections::HashMap;

use treepack_codec::format::ReadSettings;
use treepack_codec::{Error, Result, Value};
use treepack_core::source::Source;
use treepack_core::text::Excerpt;
use treepack_store::zip::{Archive, Member};

use super::{Storage, Storages};
use crate::expansion::Expansion;
use crate::unsupported;

/// The tree of the archive whose members are in `folder`. Its tensors stay unread.
pub fn read_torch(archive: &Archive, folder: &str, settings: &ReadSettings) -> Result<Value> {
    read_within(archive, folder, settings, &Expansion::new(&settings.limits))
}

/// For one of several archives that share their limits.
pub(crate) fn read_within(
    archive: &Archive,
    folder: &str,
    settings: &ReadSettings,
    expansion: &Expansion,
) -> Result<Value> {
    let mut members =
        Members { archive, folder, has_checksums: false, is_big_endian: false, open: HashMap::new() };
    if members.member("constants.pkl").is_ok() {
        let message =
            "this is a TorchScript program; load it in Python, and save its `state_dict()` with `torch.save`";
        return Err(unsupported(message));
    }
    let member = members.member("data.pkl")?;
    // torch can be told to write 0 for every checksum.
    members.has_checksums = member.crc != 0 && !settings.skip_checksums;
    members.is_big_endian = members.says_big_endian().map_err(|error| error.about("the member byteorder"))?;
    let pickle = archive
        .content(member)
        .and_then(|content| content.unpacked(members.has_checksums, &settings.limits))
        .map_err(|error| error.about("the member data.pkl"))?;
    expansion.allow_for(0, archive.size());
    crate::recognise::tree(&crate::parse::parse(&pickle, expansion)?, Some(&mut Storages::Archive(members)))
}

pub(crate) struct Members<'a> {
    archive: &'a Archive,
    folder: &'a str,
    has_checksums: bool,
    is_big_endian: bool,
    open: HashMap<String, Storage>,
}

impl<'a> Members<'a> {
    fn member(&self, name: &str) -> Result<&'a Member> {
        let name = format!("{}{name}", self.folder);
        self.archive
            .member(&name)
            .ok_or_else(|| Error::malformed(format_args!("the archive lacks the member {}", Excerpt(&name))))
    }

    fn says_big_endian(&self) -> Result<bool> {
        let Ok(member) = self.member("byteorder") else { return Ok(false) };
        let content = self.archive.content(member)?;
        let mut word = vec![0; content.len().min(8)];
        content.read_at(0, &mut word)?;
        match &word[..] {
            b"little" | b"big" => Ok(word == b"big"),
            _ => Err(Error::malformed("it is neither \"little\" nor \"big\"")),
        }
    }

    pub fn storage(&mut self, key: &str) -> Result<&Storage> {
        if !self.open.contains_key(key) {
            let content = self.archive.content(self.member(&format!("data/{key}"))?)?;
            self.open.insert(key.to_owned(), Storage::new(content, self.has_checksums, self.is_big_endian)?);
        }
        Ok(&self.open[key])
    }
}
