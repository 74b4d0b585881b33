//! Saving: to a file, to memory and to a writer.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use tracing::field::Empty;
use treepack_codec::internal::{ProgressFn, Sink, WriteSettings, WriterSink, write_document};
use treepack_store::Publication;

use crate::{Dialect, Error, Format, Limits, Result};

/// Saves `value` to a file, atomically and durably, in the format that the extension names.
///
/// The old file stays whole until the new one is, whether the save fails, the disk fills or the process
/// is killed. Once this returns, the new file survives a power cut. A replaced file keeps its mode, a
/// symlink is written through, and a tree [opened](crate::open) from the old file goes on reading it.
///
/// `value`'s `Serialize` may run twice, and must give the same tree both times.
pub fn save<T: Serialize + ?Sized>(path: impl AsRef<Path>, value: &T) -> Result<()> {
    SaveOptions::new().save(path, value)
}

/// The document for `value`, in memory.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    SaveOptions::new().to_vec(value)
}

/// Writes the document for `value` and flushes. The writer need not seek or buffer.
///
/// After an error, what was written is not to be used.
pub fn to_writer<T: Serialize + ?Sized>(writer: impl Write, value: &T) -> Result<()> {
    SaveOptions::new().to_writer(writer, value)
}

/// How to save. The free functions use the defaults.
///
/// ```
/// use treepack::{Dialect, SaveOptions};
///
/// let text = SaveOptions::new().dialect(Dialect::Jaxns).to_vec(&[1.0, f64::NAN])?;
/// assert_eq!(text, b"[\n  1.0,\n  NaN\n]");
/// # Ok::<(), treepack::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SaveOptions {
    settings: WriteSettings,
    format: Option<Format>,
    skip_sync: bool,
}

impl SaveOptions {
    /// The defaults: the format by extension, the native dialect, synced.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes this format, whatever the file's name.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// Writes JSON in this dialect.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.settings.dialect = dialect;
        self
    }

    /// Whether to wait until the file and its folder are on the disk.
    ///
    /// Without it the save is still atomic for other processes and against a kill, but a power cut soon
    /// after may leave a damaged file in place of both versions.
    pub fn sync(mut self, sync: bool) -> Self {
        self.skip_sync = !sync;
        self
    }

    /// Refuses a tree that a load with these limits would refuse for its depth or dimensions.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Calls `report(done, total)` as the document's bytes are written, one call at a time.
    pub fn progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.settings.progress = Some(ProgressFn(Arc::new(report)));
        self
    }

    /// [`save`](crate::save) with these options.
    pub fn save<T: Serialize + ?Sized>(&self, path: impl AsRef<Path>, value: &T) -> Result<()> {
        let path = path.as_ref();
        let span = span(Some(path)).entered();
        let publish = || {
            let Format::Json = self.format.map_or_else(|| Format::of_path(path), Ok)?;
            let mut publication = Publication::begin(path, !self.skip_sync)?;
            self.write(value, &mut publication, &span)?;
            tracing::debug_span!("commit", sync = !self.skip_sync).in_scope(|| publication.commit())
        };
        publish().map_err(|error| error.in_file(Some(path)))
    }

    /// [`to_vec`](crate::to_vec) with these options.
    pub fn to_vec<T: Serialize + ?Sized>(&self, value: &T) -> Result<Vec<u8>> {
        let mut document = Vec::new();
        self.write(value, &mut document, &span(None).entered())?;
        Ok(document)
    }

    /// [`to_writer`](crate::to_writer) with these options.
    pub fn to_writer<T: Serialize + ?Sized>(&self, writer: impl Write, value: &T) -> Result<()> {
        let (span, mut sink) = (span(None).entered(), WriterSink(writer));
        self.write(value, &mut sink, &span)?;
        sink.0.flush().map_err(|cause| Error::io("cannot write", cause))
    }

    fn write<T: Serialize + ?Sized>(
        &self,
        value: &T,
        sink: &mut dyn Sink,
        span: &tracing::Span,
    ) -> Result<()> {
        let written = write_document(value, &self.settings, sink)?;
        if !span.is_disabled() {
            span.record("bytes", written.bytes).record("array_bytes", written.array_bytes);
        }
        Ok(())
    }
}

#[inline]
fn span(file: Option<&Path>) -> tracing::Span {
    tracing::info_span!(
        "save",
        file = file.map(|file| tracing::field::display(file.display())),
        bytes = Empty,
        array_bytes = Empty
    )
}
