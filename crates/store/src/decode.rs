//! Decoding gzip, zstd and UTF-16, which are detected by content and not by name.

use std::cell::Cell;
use std::io::{self, Read};
use std::sync::Arc;

use treepack_codec::internal::{Binary, Input, Utf16Reader};
use treepack_codec::{Error, ErrorKind, Limits, Result};

use crate::spool::{Validator, spool};

pub(crate) const HEAD_LEN: usize = Binary::HEAD_LEN;

/// A gzip file can be made to contain itself.
const MAX_LAYERS: usize = 4;

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Zstd,
    Utf16 { big_endian: bool },
}

impl Encoding {
    #[inline]
    fn detect(head: &[u8]) -> Option<Self> {
        let binary = Binary::detect(head);
        match head {
            _ if binary == Some(Binary::Safetensors) => None,
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a frame to skip, which `pzstd` starts with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ if binary.is_some() => None,
            _ => Utf16Reader::detect(head).map(|big_endian| Self::Utf16 { big_endian }),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Utf16 { .. } => "UTF-16",
        }
    }

    fn decoder<'a>(self, stream: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Utf16 { big_endian } => Box::new(Utf16Reader::new(stream, big_endian)),
            #[cfg(feature = "compression")]
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stream)),
            #[cfg(feature = "compression")]
            Self::Zstd => {
                Box::new(zstd::Decoder::new(stream).map_err(|cause| Error::io("cannot start zstd", cause))?)
            }
            #[cfg(not(feature = "compression"))]
            Self::Gzip | Self::Zstd => {
                let message = format!("reading {} needs treepack's `compression` feature", self.name());
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        })
    }

    fn damaged(self, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                Error::new(ErrorKind::Truncated, format_args!("the {} data is cut off: {cause}", self.name()))
            }
            _ => {
                Error::new(ErrorKind::Malformed, format_args!("the {} data is damaged: {cause}", self.name()))
            }
        }
    }
}

/// Whether bytes that start with `head` are gzip, zstd or UTF-16, and so must go through [`read_stream`].
#[inline]
pub fn is_encoded(head: &[u8]) -> bool {
    Encoding::detect(head).is_some()
}

/// Reads `stream` to its end, and returns its content with no compression, in UTF-8.
///
/// Past 32 MiB the content is kept in an unnamed file in [`std::env::temp_dir`]. It fails if that has no room.
pub fn read_stream(
    stream: &mut dyn Read,
    validate: Validator<'_>,
    limits: &Limits,
) -> Result<Arc<dyn Input>> {
    with_decoded(stream, |content, explain| spool(content, explain, validate, limits))
}

/// Calls `read` with the decoded `stream`, and with a function that turns a failed read into the error to report.
pub fn with_decoded<R>(
    stream: &mut dyn Read,
    read: impl FnOnce(&mut dyn Read, &dyn Fn(io::Error) -> Error) -> Result<R>,
) -> Result<R> {
    let (failure, innermost) = (Cell::new(None), Cell::new(None::<Encoding>));
    let explain = |cause: io::Error| match (failure.take(), innermost.get()) {
        (None, Some(encoding)) => encoding.damaged(&cause),
        (original, _) => {
            original.unwrap_or(cause).downcast().unwrap_or_else(|cause| Error::io("cannot read", cause))
        }
    };
    let mut stream: Box<dyn Read> = Box::new(ErrorTrap { stream, failure: &failure });
    for _ in 0..=MAX_LAYERS {
        let mut head = Vec::with_capacity(HEAD_LEN);
        stream.by_ref().take(HEAD_LEN as u64).read_to_end(&mut head).map_err(explain)?;
        let encoding = Encoding::detect(&head);
        let mut whole = io::Cursor::new(head).chain(stream);
        let Some(encoding) = encoding else { return read(&mut whole, &explain) };
        innermost.set(Some(encoding));
        stream = encoding.decoder(whole)?;
    }
    Err(Error::new(
        ErrorKind::Limit,
        format_args!("the file is compressed more than {MAX_LAYERS} times over"),
    ))
}

/// Keeps the stream's own error, which would otherwise look like a decoder's complaint.
struct ErrorTrap<'a> {
    stream: &'a mut dyn Read,
    failure: &'a Cell<Option<io::Error>>,
}

impl Read for ErrorTrap<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.stream.read(out) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => {
                    self.failure.set(Some(cause));
                    return Err(io::ErrorKind::Other.into());
                }
                read => return read,
            }
        }
    }
}
