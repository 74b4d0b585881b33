//! The folders of `torch.distributed.checkpoint`.

use treepack_codec::format::{Document, Entry, Leeway};
use treepack_store::Region;

use super::pickle::Pickle;
use super::{File, FileFormat};
use crate::{LoadOptions, Result};

pub(super) struct Dcp;

impl FileFormat for Dcp {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let (folder, settings) = (file.folder()?, &options.settings);
        let Some(tree) = treepack_pickle::read_dcp(&folder, &Region::whole(file.input.clone())?, settings)?
        else {
            return Pickle.read(file, options);
        };
        settings.leeway.iter().for_each(|report| report.0(Leeway::EmptyDicts));
        Document::of_entry(Entry::Tree(tree), Some(folder.path()), settings)
    }
}
