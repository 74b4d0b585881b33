//! Pickles: those of protocol 2 and later, and the older ones that have no signature.

use std::path::Path;

use treepack_codec::format::{Document, Entry, Feed};
use treepack_core::io::{Sink, Written, lease};
use treepack_pickle::{Expansion, read_pickle, write_pickle};
use treepack_store::{HEAD_LEN, Region};

use super::sniff::{ends_as_pickle, is_named_pickle, starts_as_old_pickle};
use super::{File, FileFormat, Row, row_starting};
use crate::{Error, ErrorKind, Format, LeftOut, LoadOptions, Result, SaveOptions, Value};

pub(crate) struct Pickle;

impl FileFormat for Pickle {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        read(file, false, options)
    }

    fn write(&self, tree: &Value, feed: Feed<'_>, _: &SaveOptions, sink: &mut dyn Sink) -> Result<Written> {
        write_pickle(tree, feed, Vec::new(), sink)
    }

    fn drops_hints(&self) -> bool {
        true
    }
}

pub(super) struct OldPickle;

impl FileFormat for OldPickle {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let is_guess = !is_named_pickle(file.path);
        read(file, is_guess, options)
    }

    /// Plain text often starts like such a pickle, so parse the start before a long stream is kept.
    fn validate_start(&self, head: &[u8], _: Option<&Path>, _: bool, options: &LoadOptions) -> Result<u64> {
        match lease(head, |input| {
            read_pickle(&Region::whole(input)?, &Expansion::new(&options.settings.limits))
        }) {
            Err(error) if error.kind() == ErrorKind::Malformed => {
                Err(error.about("this is not JSON, nor any other known format"))
            }
            _ => Ok(u64::MAX),
        }
    }
}

/// `is_guess` says that neither a signature nor the file's name nor the caller calls this a pickle.
fn read(file: File<'_>, is_guess: bool, options: &LoadOptions) -> Result<Document> {
    let whole = Region::whole(file.input)?;
    let (tree, end) = read_pickle(&whole, &Expansion::new(&options.settings.limits))?;
    let next = &mut [0; HEAD_LEN][..HEAD_LEN.min(whole.len - end)];
    whole.input.read_at(end as u64, next)?;
    if !matches!(&*next, b"" | b"\n" | b"\r\n") {
        let starts_as_pickle =
            starts_as_old_pickle(next) || row_starting(next).and_then(Row::format) == Some(Format::Pickle);
        // Damaged JSON such as `]2.5, 1]` starts with a whole pickle, and so does some prose.
        if is_guess && !(starts_as_pickle && ends_as_pickle(&*whole.input)?) {
            return Err(Error::malformed(format_args!(
                "this is not JSON, and only its first {end} bytes are a pickle; to read those, name it .pkl"
            )));
        }
        options.leave_out(Some(LeftOut::LaterItems))?;
    }
    Document::of_entry(Entry::Tree(tree), file.path, &options.settings)
}
