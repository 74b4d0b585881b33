//! The folders of `torch.distributed.checkpoint`.

use std::ffi::OsStr;
use std::path::Path;

use treepack_codec::format::{Document, Entry, Leeway};
use treepack_store::{Region, map_requests};

use super::pickle::Pickle;
use super::sniff::is_dcp_metadata;
use super::{File, FileFormat};
use crate::{LoadOptions, Result};

pub(super) struct Dcp;

impl FileFormat for Dcp {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let (folder, settings) = (file.folder()?, &options.settings);
        let is_of_a_rank = |name: &str| name != ".metadata" && is_dcp_metadata(name);
        let other_ranks = || {
            let own = file.path.and_then(Path::file_name).and_then(OsStr::to_str).unwrap_or_default();
            let mut entries = if is_of_a_rank(own) { folder.list()? } else { Vec::new() };
            entries.retain(|entry| entry.name != own && is_of_a_rank(&entry.name));
            map_requests(&folder, &entries, |entry| {
                Region::whole(folder.join(&entry.name).open_one_of_many()?)
            })
        };
        let metadata = Region::whole(file.input.clone())?;
        let Some(tree) = treepack_pickle::read_dcp(&folder, &metadata, other_ranks, settings)? else {
            return Pickle.read(file, options);
        };
        settings.leeway.iter().for_each(|report| report.0(Leeway::EmptyDicts));
        Document::of_entry(Entry::Tree(tree), Some(folder.path()), settings)
    }
}
