//! NumPy's file of one array.

use std::path::Path;

use treepack_codec::format::{Document, Feed};
use treepack_core::io::{Sink, Written};
use treepack_npy::format::{Located, validate_start, write_npy};

use super::{File, FileFormat};
use crate::{LoadOptions, Result, SaveOptions, Value};

pub(super) struct Npy;

impl FileFormat for Npy {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let mut first = Located::new(file.input, &options.settings.limits)?;
        options.leave_out(first.rest.take())?;
        first.into_document(file.path, &options.settings)
    }

    fn write(&self, tree: &Value, feed: Feed<'_>, _: &SaveOptions, sink: &mut dyn Sink) -> Result<Written> {
        write_npy(tree, feed, sink)
    }

    fn validate_start(
        &self,
        head: &[u8],
        _: Option<&Path>,
        will_load: bool,
        options: &LoadOptions,
    ) -> Result<u64> {
        validate_start(head, &options.settings.limits, will_load)
    }

    fn has_one_header(&self) -> bool {
        true
    }
}
