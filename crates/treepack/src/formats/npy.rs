//! NumPy's file of one array, and equinox's of one after another.

use std::path::Path;

use treepack_codec::format::{Document, Feed, Leeway};
use treepack_core::io::{Sink, Written};
use treepack_npy::format::{Located, validate_start, write_npy};

use super::{File, FileFormat};
use crate::{Compression, DType, LeftOut, LoadOptions, Result, SaveOptions, Value};

pub(super) struct Npy;

fn is_named_equinox(path: Option<&Path>) -> bool {
    path.and_then(Compression::inner_extension).is_some_and(|extension| extension == "eqx")
}

impl FileFormat for Npy {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let settings = &options.settings;
        let mut first = Located::new(file.input.clone(), &settings.limits)?;
        let may_be_leaves = settings.leeway.is_some() && matches!(first.rest, Some(LeftOut::LaterItems));
        if !may_be_leaves && !is_named_equinox(file.path) {
            options.leave_out(first.rest.take())?;
            return first.into_document(file.path, settings);
        }
        let (entries, rest) = Located::all(file.input, settings)?;
        options.leave_out(rest)?;
        let mut settings = settings.clone();
        // As JAX reads them.
        settings.void_dtypes.insert(0, DType::BFLOAT16);
        if let Some(report) = settings.leeway.as_ref().filter(|_| settings.root.is_empty()) {
            report.0(Leeway::Leaves);
            settings.patterns = None;
        }
        Document::of_entries(entries, file.path, &settings)
    }

    fn write(&self, tree: &Value, feed: Feed<'_>, _: &SaveOptions, sink: &mut dyn Sink) -> Result<Written> {
        write_npy(tree, feed, sink)
    }

    fn validate_start(
        &self,
        head: &[u8],
        path: Option<&Path>,
        will_load: bool,
        options: &LoadOptions,
    ) -> Result<u64> {
        let first_len = validate_start(head, &options.settings.limits, will_load)?;
        Ok(if options.settings.leeway.is_some() || is_named_equinox(path) { u64::MAX } else { first_len })
    }

    fn has_one_header(&self) -> bool {
        true
    }
}
