//! Zip archives: NumPy's .npz, and the files of `torch.save`.

use treepack_codec::format::{Document, Feed};
use treepack_core::io::{Sink, Written};
use treepack_store::zip::Archive;

use super::{File, FileFormat};
use crate::{LoadOptions, Result, SaveOptions, Value};

pub(super) struct Zip;

impl FileFormat for Zip {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let (archive, settings) = (Archive::open(file.input, &options.settings.limits)?, &options.settings);
        super::unsupported::check_archive(&archive)?;
        match archive.torch_folder() {
            #[cfg(feature = "pickle")]
            Some(folder) => {
                let tree = treepack_pickle::read_torch(&archive, folder, settings)?;
                Document::of_entry(treepack_codec::format::Entry::Tree(tree), file.path, settings)
            }
            #[cfg(feature = "npy")]
            None => Document::of_container(
                &treepack_npy::format::Npz::new(archive, settings),
                file.path,
                settings,
            ),
            #[cfg(not(all(feature = "npy", feature = "pickle")))]
            _ => Err(crate::Format::Npz.row().missing_feature()),
        }
    }

    #[cfg_attr(not(feature = "npy"), expect(unused_variables))]
    fn write(
        &self,
        tree: &Value,
        feed: Feed<'_>,
        options: &SaveOptions,
        sink: &mut dyn Sink,
    ) -> Result<Written> {
        #[cfg(feature = "npy")]
        return treepack_npy::format::write_npz(tree, feed, options.deflates, sink);
        #[cfg(not(feature = "npy"))]
        Err(crate::Format::Npz.row().missing_feature())
    }
}

#[cfg(feature = "pickle")]
pub(super) struct Torch;

#[cfg(feature = "pickle")]
impl FileFormat for Torch {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        Zip.read(file, options)
    }

    fn write(&self, tree: &Value, feed: Feed<'_>, _: &SaveOptions, sink: &mut dyn Sink) -> Result<Written> {
        treepack_pickle::write_torch(tree, feed, sink)
    }

    fn drops_hints(&self) -> bool {
        true
    }
}
