//! safetensors.

use treepack_codec::format::{Document, Feed};
use treepack_core::io::{Sink, Written};

use super::{File, FileFormat};
use crate::{LeftOut, LoadOptions, Result, SaveOptions, Value};

pub(super) struct Safetensors;

impl FileFormat for Safetensors {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        // A step's file of arrays has hashes of its own.
        #[cfg(feature = "checkpoint")]
        let sources = match options.settings.skip_checksums {
            true => Vec::new(),
            false => treepack_step::ArrayFile::sources_in(file.input.clone(), file.path)?,
        };
        #[cfg(not(feature = "checkpoint"))]
        let sources = Vec::new();
        let (document, metadata) =
            treepack_safetensors::read_with(file.input, file.path, &options.settings, sources)?;
        options.leave_out((!metadata.is_empty()).then_some(LeftOut::Metadata(metadata))).map(|()| document)
    }

    fn write(
        &self,
        tree: &Value,
        feed: Feed<'_>,
        options: &SaveOptions,
        sink: &mut dyn Sink,
    ) -> Result<Written> {
        treepack_safetensors::write(tree, feed, &options.metadata, sink)
    }

    fn has_one_header(&self) -> bool {
        true
    }
}
