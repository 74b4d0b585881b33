//! Tagged JSON, which is also what a file with no known signature is taken for.

use std::path::Path;

use treepack_codec::format::{Document, Feed, write_json};
use treepack_core::io::{Sink, Written};

use super::{File, FileFormat};
use crate::{Error, ErrorKind, Format, LoadOptions, Result, SaveOptions, Value};

pub(super) struct Json;

impl FileFormat for Json {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        Document::parse(file.input, file.in_memory, file.path, &options.settings, file.will_load)
            .map_err(|error| with_name_hint(error, file.path))
    }

    fn write(
        &self,
        tree: &Value,
        feed: Feed<'_>,
        options: &SaveOptions,
        sink: &mut dyn Sink,
    ) -> Result<Written> {
        write_json(tree, feed, options.settings.dialect, sink)
    }

    fn validate_start(
        &self,
        head: &[u8],
        path: Option<&Path>,
        _: bool,
        options: &LoadOptions,
    ) -> Result<u64> {
        Document::check_start(head, path, &options.settings.limits)
            .map_err(|error| with_name_hint(error, path))?;
        Ok(u64::MAX)
    }
}

/// A binary file whose first bytes are damaged is taken for JSON, and that error alone would mislead.
#[cold]
fn with_name_hint(error: Error, path: Option<&Path>) -> Error {
    match path.and_then(Format::from_extension) {
        Some(format) if format != Format::Json && error.kind() == ErrorKind::Malformed => error.about(
            format_args!("this does not start as a .{} file does, nor is it JSON", format.extension()),
        ),
        _ => error,
    }
}
