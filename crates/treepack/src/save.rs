//! Saving: to a file, to memory and to a writer.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use tracing::field::Empty;
use treepack_codec::format::{WriteSettings, with_feed};
use treepack_core::io::{Sink, WriterSink, Written};
use treepack_core::progress::ProgressFn;
use treepack_core::url::without_credentials;
use treepack_store::{Location, WriteMode, with_compression};

use crate::{Compression, Dialect, Error, Format, Limits, Registry, Result};

/// Saves `value` to a file, atomically and durably, in the [`Format`] that the extension names.
///
/// A further `.gz` or `.zst` adds that [`Compression`].
///
/// The old file stays whole until the new one is, whether the save fails, the disk fills or the process
/// is killed. Once this returns, the new file survives a power cut. A replaced file keeps its mode, a
/// symlink is written through, and a tree [opened](crate::open) from the old file goes on reading it.
///
/// `value`'s `Serialize` may run more than once, and must give the same tree each time. The order of a map
/// may differ.
///
/// It fails if the extension names no format, if the format cannot hold the value, or if the file cannot be written.
///
/// ```
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// treepack::save(folder.join("losses.json"), &[0.5, 0.25])?;
/// assert!(treepack::save(folder.join("losses.txt"), &[0.5, 0.25]).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn save<T: Serialize + ?Sized>(path: impl AsRef<Path>, value: &T) -> Result<()> {
    SaveOptions::new().save(path, value)
}

/// The document for `value`, in memory.
///
/// It fails if `Serialize` does, or if the tree is too deep to be loaded again.
///
/// ```
/// assert_eq!(treepack::to_vec(&7)?, b"7\n");
/// # Ok::<(), treepack::Error>(())
/// ```
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    SaveOptions::new().to_vec(value)
}

/// Writes the document for `value` and flushes. The writer need not seek or buffer.
///
/// After an error, what was written is not to be used.
///
/// ```
/// treepack::to_writer(std::io::stdout().lock(), &[0.5, 0.25])?;
/// # Ok::<(), treepack::Error>(())
/// ```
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
    pub(crate) settings: WriteSettings,
    pub(crate) format: Option<Format>,
    compression: Option<Compression>,
    #[cfg(feature = "npy")]
    pub(crate) deflates: bool,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) skip_sync: bool,
    pub(crate) keeps_old_file: bool,
}

impl SaveOptions {
    /// The defaults: the format by extension, the native dialect, synced.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes this format, whatever the file's name. Where there is no name, the default is JSON.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// Puts this compression around the file, whatever its name.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = Some(compression);
        self
    }

    /// Whether to deflate the members of an .npz, as `np.savez_compressed` does. Other formats ignore it.
    #[cfg(feature = "npy")]
    pub fn deflate(mut self, deflate: bool) -> Self {
        self.deflates = deflate;
        self
    }

    /// Adds entries to a safetensors header. It has `("format", "pt")` unless they give another format.
    ///
    /// Saving them in another format is an error.
    #[cfg(feature = "safetensors")]
    pub fn metadata(
        mut self,
        entries: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.metadata.extend(entries.into_iter().map(|(key, text)| (key.into(), text.into())));
        self
    }

    /// Writes JSON in this dialect. Other formats ignore it.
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

    /// Whether to wait, once, for all the work on each GPU that the save reads. That is the default.
    ///
    /// Without it a copy waits only for its array's own stream, and work on another can tear the array, with
    /// valid checksums. Turn it off if some stream never goes idle, and order the streams yourself.
    #[cfg(feature = "cuda")]
    pub fn wait_for_gpu(mut self, wait: bool) -> Self {
        self.settings.skips_device_wait = !wait;
        self
    }

    /// Refuses a tree that a load with these limits would refuse for its depth or dimensions.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Gives the handlers for fields that are [`registered`](crate::registered).
    pub fn registry(mut self, registry: &Registry) -> Self {
        self.settings.registry = registry.clone();
        self
    }

    /// Calls `report(done, total)` as the bytes are written, one call at a time.
    ///
    /// It counts the document's bytes for JSON and the arrays' for the other formats, before compression.
    pub fn progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.settings.progress = Some(ProgressFn(Arc::new(report)));
        self
    }

    /// [`save`](crate::save) with these options.
    pub fn save<T: Serialize + ?Sized>(&self, path: impl AsRef<Path>, value: &T) -> Result<()> {
        let path = path.as_ref();
        let format = self.format.map_or_else(|| Format::of_path(path), Ok);
        let format = format.map_err(|error| error.in_file(Some(path)))?;
        self.publish(path, format, |sink| self.encode(format, value, sink))
    }

    /// [`to_vec`](crate::to_vec) with these options.
    pub fn to_vec<T: Serialize + ?Sized>(&self, value: &T) -> Result<Vec<u8>> {
        let (mut document, format) = (Vec::new(), self.format.unwrap_or(Format::Json));
        self.write(None, format, &mut document, &span(None).entered(), |sink| {
            self.encode(format, value, sink)
        })?;
        Ok(document)
    }

    /// [`to_writer`](crate::to_writer) with these options.
    pub fn to_writer<T: Serialize + ?Sized>(&self, writer: impl Write, value: &T) -> Result<()> {
        let format = self.format.unwrap_or(Format::Json);
        self.stream(writer, format, |sink| self.encode(format, value, sink))
    }

    pub(crate) fn publish(&self, path: &Path, format: Format, encode: impl Encode) -> Result<()> {
        let span = span(Some(path)).entered();
        let (location, mode) = (
            Location::parse(path)?,
            WriteMode::Atomic { sync: !self.skip_sync, overwrite: !self.keeps_old_file },
        );
        let published = location.create(mode).and_then(|mut pending| {
            self.write(Some(path), format, &mut *pending, &span, encode)?;
            tracing::debug_span!("commit", sync = !self.skip_sync).in_scope(|| pending.commit())
        });
        published.map_err(|error| error.in_file(Some(path)))
    }

    pub(crate) fn stream(&self, writer: impl Write, format: Format, encode: impl Encode) -> Result<()> {
        // Only JSON comes in large chunks whatever the arrays' sizes.
        let capacity = if format == Format::Json { 0 } else { 64 << 10 };
        let (span, mut sink) = (span(None).entered(), WriterSink(BufWriter::with_capacity(capacity, writer)));
        let written = self.write(None, format, &mut sink, &span, encode);
        let flushed = written.and_then(|()| sink.0.flush().map_err(|cause| Error::io("cannot write", cause)));
        // Dropping it whole would write again after a failure.
        drop(sink.0.into_parts());
        flushed
    }

    pub(crate) fn compression_for(&self, path: Option<&Path>) -> Compression {
        self.compression.or_else(|| path.map(Compression::from_extension)).unwrap_or(Compression::None)
    }

    pub(crate) fn check_metadata(&self, format: Format) -> Result<()> {
        if self.metadata.is_empty() || format == Format::Safetensors {
            return Ok(());
        }
        Err(Error::invalid(format_args!("a .{} file has no place for metadata", format.extension())))
    }

    #[inline]
    pub(crate) fn write(
        &self,
        path: Option<&Path>,
        format: Format,
        sink: &mut dyn Sink,
        span: &tracing::Span,
        encode: impl Encode,
    ) -> Result<()> {
        self.check_metadata(format)?;
        let written = with_compression(self.compression_for(path), sink, encode)?;
        if !span.is_disabled() {
            span.record("bytes", written.bytes).record("array_bytes", written.array_bytes);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn encode<T: Serialize + ?Sized>(
        &self,
        format: Format,
        value: &T,
        sink: &mut dyn Sink,
    ) -> Result<Written> {
        let code = format.row().code()?;
        let lossy = code.drops_hints().then(|| WriteSettings { drops_hints: true, ..self.settings.clone() });
        with_feed(value, lossy.as_ref().unwrap_or(&self.settings), |tree, feed| {
            code.write(tree, feed, self, sink)
        })
    }
}

/// Writes a whole file's content.
pub(crate) trait Encode: FnOnce(&mut dyn Sink) -> Result<Written> {}
impl<F: FnOnce(&mut dyn Sink) -> Result<Written>> Encode for F {}

#[inline]
pub(crate) fn span(file: Option<&Path>) -> tracing::Span {
    tracing::info_span!(
        "save",
        file = file.map(|file| tracing::field::display(without_credentials(file).display().to_string())),
        bytes = Empty,
        array_bytes = Empty
    )
}
