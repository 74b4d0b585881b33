//! Orbax's folders.

use treepack_codec::format::{Document, Entry};

use super::{File, FileFormat};
use crate::{LoadOptions, Result};

pub(super) struct Orbax;

impl FileFormat for Orbax {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let folder = file.folder()?;
        let tree = treepack_orbax::read_orbax(&folder, &options.settings)?;
        Document::of_entry(Entry::Tree(tree), Some(folder.path()), &options.settings)
    }
}
