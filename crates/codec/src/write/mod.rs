//! Writing a document: lay out the text, then stream the arrays into its holes.

mod batch;
mod chunk;
mod encoded;
mod feed;
mod flat;
mod jaxns;
mod raw;
mod stream;
mod template;

use treepack_core::io::{Sink, Written};
use treepack_core::progress::Meter;
use treepack_core::remote::Barrier;
use treepack_core::{Limits, Result};

use self::encoded::Encoded;
pub use self::feed::Feed;
pub(crate) use self::feed::{Lend, Replay};
pub use self::flat::{Flat, Naming, flat_name};
pub use self::raw::Framing;
use self::stream::Stream;
use self::template::{Style, Template};
use crate::read::Reference;
use crate::tree::{Array, Value};

/// The two ways to write tagged JSON. One reader takes both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Strict JSON with checksums, which gives back exactly the tree. jaxns loads it too.
    #[default]
    Native,
    /// Byte for byte what jaxns 2.6.9 writes. Tuples become lists, keys become strings, hints and
    /// checksums are left out, and what jaxns cannot write is an error.
    Jaxns,
}

/// Writes a tree as one document. After an error, what was written is not a whole document.
pub fn write_json(tree: &Value, feed: Feed<'_>, dialect: Dialect, sink: &mut dyn Sink) -> Result<Written> {
    let style = match dialect {
        Dialect::Native => Style::Native,
        Dialect::Jaxns => Style::Jaxns,
    };
    write_template(Template::of(tree, style, feed.limits)?, feed, sink)
}

/// Like [`write_json`] in the native dialect, with a reference in place of each of these arrays of the tree.
pub fn write_with_references(
    tree: &Value,
    feed: Feed<'_>,
    references: &[(&Array, Reference<'_>)],
    sink: &mut dyn Sink,
) -> Result<Written> {
    let references = references.iter().map(|&(array, reference)| (array as _, reference)).collect();
    write_template(Template::with_externals(tree, Style::Native, feed.limits, Some(&references))?, feed, sink)
}

#[inline]
fn write_template(template: Template<'_>, feed: Feed<'_>, sink: &mut dyn Sink) -> Result<Written> {
    let written = Written { bytes: template.document_len(), array_bytes: template.array_bytes };
    let meter = feed.meter(written.bytes);
    if template.holes.is_empty() {
        sink.write_whole(template.text)?;
        meter.iter().for_each(Meter::finish);
    } else {
        sink.reserve(written.bytes)?;
        feed.fill(&template.holes, &mut Encoded::new(&template, sink, meter.as_ref()))?;
    }
    Ok(written)
}

fn to_text(tree: &Value, style: Style, limits: &Limits) -> Result<Vec<u8>> {
    filled(Template::of(tree, style, limits)?)
}

/// The text of a template that awaits no array.
fn filled(template: Template<'_>) -> Result<Vec<u8>> {
    if template.holes.is_empty() {
        return Ok(template.text);
    }
    let mut text = Vec::new();
    Sink::reserve(&mut text, template.document_len())?;
    Stream::new(&template.holes, &mut Encoded::new(&template, &mut text, None), &Barrier::default())
        .finish()?;
    Ok(text)
}

/// A key's or a set item's native text, whatever its depth. Sets are sorted by it.
pub fn key_text(key: &Value) -> Result<Vec<u8>> {
    let mut text = to_text(key, Style::Native, &Limits::new().for_raw_json().max_dimensions(usize::MAX))?;
    text.shrink_to_fit();
    Ok(text)
}

/// The text of JSON that was taken in as a plain tree, with its tagged nodes still plain dicts.
pub(crate) fn raw_text(tree: &Value) -> Result<Vec<u8>> {
    to_text(tree, Style::Raw, &Limits::new().for_raw_json())
}
