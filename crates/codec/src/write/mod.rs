//! Writing a document: lay out the text, then stream the arrays into its holes.

mod batch;
mod chunk;
mod encoded;
mod flat;
mod jaxns;
mod layout;
mod raw;
mod stream;
mod text;

use std::io::Write;
use std::ops::Range;

use ::serde::Serialize;

use self::encoded::Encoded;
pub use self::flat::{Flat, Naming};
pub(crate) use self::layout::BEFORE_CRC;
use self::layout::{Layout, Style};
pub use self::raw::{Feed, Framing, with_feed};
use self::stream::Stream;
pub(crate) use self::text::{crc_text, push_float, push_literal};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::memory::{advise_huge_pages, out_of_memory};
use crate::progress::{Meter, ProgressFn};
use crate::registry::Registry;
use crate::serde::with_outline;
use crate::value::Value;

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

/// How to write.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct WriteSettings {
    pub dialect: Dialect,
    pub limits: Limits,
    pub progress: Option<ProgressFn>,
    pub registry: Registry,
    /// For a save that would pass for a whole step.
    pub refuses_shards: bool,
    /// For a format that keeps only the hints that it has a type for.
    pub drops_hints: bool,
}

/// The sizes of a finished document.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Written {
    pub bytes: u64,
    pub array_bytes: u64,
}

/// Where a document goes, from first byte to last.
pub trait Sink {
    /// Called at most once, before any write, with the document's exact size.
    fn reserve(&mut self, bytes: u64) -> Result<()>;

    /// Called at most once, before any write, with where the larger arrays' base64 will be, in order.
    fn locate_data(&mut self, _ranges: &mut dyn Iterator<Item = Range<u64>>) {}

    /// Appends `bytes`.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Whether [`rewrite_start`](Self::rewrite_start) works.
    fn can_rewrite_start(&self) -> bool {
        false
    }

    /// Replaces the bytes of the first write with as many others. Nothing is written after it.
    fn rewrite_start(&mut self, _bytes: &[u8]) -> Result<()> {
        Err(Error::invalid("the destination cannot seek"))
    }

    /// The sink itself, if any thread may write to it.
    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        None
    }

    /// Whether a write has work of its own for the threads, so that they should be left to it.
    fn uses_threads(&self) -> bool {
        false
    }

    /// Takes a whole small document, in place of the other two calls.
    fn write_whole(&mut self, document: Vec<u8>) -> Result<()> {
        self.write(&document)
    }
}

impl Sink for Vec<u8> {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        let reserved = usize::try_from(bytes).ok().and_then(|bytes| self.try_reserve_exact(bytes).ok());
        reserved.ok_or_else(|| out_of_memory(bytes))?;
        advise_huge_pages(self.spare_capacity_mut());
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.extend_from_slice(bytes);
        Ok(())
    }

    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        Some(self)
    }

    fn can_rewrite_start(&self) -> bool {
        true
    }

    fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn write_whole(&mut self, document: Vec<u8>) -> Result<()> {
        *self = document;
        Ok(())
    }
}

/// Any `Write` as a [`Sink`].
#[derive(Debug)]
pub struct WriterSink<W>(pub W);

impl<W: Write> Sink for WriterSink<W> {
    fn reserve(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).map_err(|cause| Error::io("cannot write", cause))
    }
}

/// Writes `value` as one document. Most errors come before the first write, and after any error what
/// was written is not a whole document.
pub fn write_document<T: Serialize + ?Sized>(
    value: &T,
    settings: &WriteSettings,
    sink: &mut dyn Sink,
) -> Result<Written> {
    let style = match settings.dialect {
        Dialect::Native => Style::Native,
        Dialect::Jaxns => Style::Jaxns,
    };
    with_outline(value, settings, |tree, second_pass| {
        let layout = Layout::of(tree, style, &settings.limits)?;
        let written = Written { bytes: layout.document_len(), array_bytes: layout.array_bytes };
        let meter = settings.progress.clone().map(Meter::new);
        meter.iter().for_each(|meter| meter.start(0, written.bytes));
        if layout.holes.is_empty() {
            sink.write_whole(layout.text)?;
            meter.iter().for_each(Meter::finish);
        } else {
            sink.reserve(written.bytes)?;
            sink.locate_data(&mut layout.data_ranges());
            let mut output = Encoded::new(&layout, sink, meter.as_ref());
            let mut stream = Stream::new(&layout.holes, &mut output);
            second_pass.run(&mut |source| stream.lend(source))?;
            stream.finish()?;
        }
        Ok(written)
    })
}

fn to_text(tree: &Value, style: Style, limits: &Limits) -> Result<Vec<u8>> {
    filled(Layout::of(tree, style, limits)?)
}

/// The text of a layout that awaits no array.
fn filled(layout: Layout<'_>) -> Result<Vec<u8>> {
    if layout.holes.is_empty() {
        return Ok(layout.text);
    }
    let mut text = Vec::new();
    Sink::reserve(&mut text, layout.document_len())?;
    Stream::new(&layout.holes, &mut Encoded::new(&layout, &mut text, None)).finish()?;
    Ok(text)
}

/// A key's native text, which is what makes it the same as another or not.
pub fn key_text(key: &Value) -> Result<Vec<u8>> {
    let mut text = to_text(key, Style::Native, &Limits::new().for_raw_json().max_dimensions(usize::MAX))?;
    text.shrink_to_fit();
    Ok(text)
}

/// The text of JSON that was taken in as a plain tree, with its tagged nodes still plain dicts.
pub(crate) fn raw_text(tree: &Value) -> Result<Vec<u8>> {
    to_text(tree, Style::Raw, &Limits::new().for_raw_json())
}
