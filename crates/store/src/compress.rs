//! Writing gzip or zstd around a file.

use std::path::Path;

use treepack_core::Result;
use treepack_core::io::Sink;

/// Compression around a whole file. It needs the `compression` feature.
///
/// Saving goes by the file's extension unless one is given; loading goes by content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// None.
    None,
    /// gzip, `.gz`.
    Gzip,
    /// Zstandard, `.zst`.
    Zstd,
}

impl Compression {
    /// The compression that a save to `path` uses unless it is given one.
    pub fn from_extension(path: impl AsRef<Path>) -> Self {
        let is_it = |compression: &Self| {
            let extension = path.as_ref().extension().zip(compression.extension());
            extension.is_some_and(|(found, own)| found.eq_ignore_ascii_case(own))
        };
        [Self::Gzip, Self::Zstd].into_iter().find(is_it).unwrap_or(Self::None)
    }

    /// `gz` or `zst`, without the dot.
    pub fn extension(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Gzip => Some("gz"),
            Self::Zstd => Some("zst"),
        }
    }

    /// The extension of `path` before any `.gz` or `.zst`: `json` for `state.json.gz`.
    pub fn inner_extension(path: &Path) -> Option<&std::ffi::OsStr> {
        match Self::from_extension(path) {
            Self::None => path.extension(),
            _ => Path::new(path.file_stem()?).extension(),
        }
    }
}

/// Calls `write` with a sink that compresses into `sink`. Without the `compression` feature, gzip and zstd fail.
#[inline]
pub fn with_compression<R>(
    compression: Compression,
    sink: &mut dyn Sink,
    write: impl FnOnce(&mut dyn Sink) -> Result<R>,
) -> Result<R> {
    match compression {
        Compression::None => write(sink),
        #[cfg(feature = "compression")]
        Compression::Gzip => {
            let mut gzip = encoders::Gzip::begin(sink)?;
            write(&mut gzip).and_then(|result| gzip.finish().map(|()| result))
        }
        #[cfg(feature = "compression")]
        Compression::Zstd => {
            let mut zstd = encoders::Zstd::begin(sink)?;
            write(&mut zstd).and_then(|result| zstd.finish().map(|()| result))
        }
        #[cfg(not(feature = "compression"))]
        _ => Err(treepack_core::Error::new(
            treepack_core::ErrorKind::Unsupported,
            "writing gzip or zstd needs treepack's `compression` feature",
        )),
    }
}

#[cfg(feature = "compression")]
mod encoders {
    use std::io::Write;

    use crc32fast::Hasher;
    use treepack_core::io::Sink;
    use treepack_core::{Error, Result};

    use crate::deflate::Deflater;

    pub struct Gzip<'a> {
        sink: &'a mut dyn Sink,
        deflater: Deflater,
        crc: Hasher,
        /// gzip keeps only the low bits of the size.
        len: u32,
    }

    impl<'a> Gzip<'a> {
        pub fn begin(sink: &'a mut dyn Sink) -> Result<Self> {
            // Deflate, with no name, no time and an unknown system.
            sink.write(&[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255])?;
            Ok(Self { sink, deflater: Deflater::default(), crc: Hasher::new(), len: 0 })
        }

        pub fn finish(mut self) -> Result<()> {
            self.deflater.finish(self.sink)?;
            self.sink.write([self.crc.finalize(), self.len].map(u32::to_le_bytes).as_flattened())
        }
    }

    impl Sink for Gzip<'_> {
        fn reserve(&mut self, bytes: u64) -> Result<()> {
            self.sink.expect_at_most(bytes.saturating_add(bytes / 64));
            Ok(())
        }

        fn write(&mut self, bytes: &[u8]) -> Result<()> {
            self.crc.update(bytes);
            self.len = self.len.wrapping_add(bytes.len() as u32);
            self.deflater.write(bytes, self.sink)
        }

        fn uses_threads(&self) -> bool {
            true
        }
    }

    pub struct Zstd<'a> {
        sink: &'a mut dyn Sink,
        encoder: zstd::Encoder<'static, Vec<u8>>,
    }

    fn cannot_compress(cause: std::io::Error) -> Error {
        Error::io("cannot compress", cause)
    }

    impl<'a> Zstd<'a> {
        pub fn begin(sink: &'a mut dyn Sink) -> Result<Self> {
            let mut encoder =
                zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL).map_err(cannot_compress)?;
            encoder.include_checksum(true).map_err(cannot_compress)?;
            Ok(Self { sink, encoder })
        }

        pub fn finish(self) -> Result<()> {
            self.sink.write(&self.encoder.finish().map_err(cannot_compress)?)
        }
    }

    impl Sink for Zstd<'_> {
        fn reserve(&mut self, bytes: u64) -> Result<()> {
            self.sink.expect_at_most(bytes.saturating_add(bytes / 64));
            Ok(())
        }

        fn write(&mut self, bytes: &[u8]) -> Result<()> {
            self.encoder.write_all(bytes).map_err(cannot_compress)?;
            let compressed = self.encoder.get_mut();
            self.sink.write(compressed).map(|()| compressed.clear())
        }
    }
}
