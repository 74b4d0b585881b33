//! Decoding gzip, zstd and UTF-16, which are detected by content and not by name.

use std::cell::Cell;
use std::io::{self, Read};
use std::sync::Arc;

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_rw::DecodingReader;
use treepack_core::io::{Input, ReadPlan};
use treepack_core::{Error, ErrorKind, Limits, Result};

use crate::spool::{Validator, sequential, spool};

/// How many of a file's first bytes tell its encoding and its format.
pub const HEAD_LEN: usize = 9;

/// A gzip file can be made to contain itself.
const MAX_LAYERS: usize = 4;

/// What may be around a file's content.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Encoding {
    /// gzip, in one member or several.
    Gzip,
    /// Zstandard.
    Zstd,
    /// Text as Windows PowerShell redirects it. It is decoded to UTF-8.
    Utf16 {
        /// The byte order.
        big_endian: bool,
    },
}

/// How to read a file that is encoded, or that cannot be read by position.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Decoding<'a> {
    /// [`Encoding::detect`], or a function that also knows the formats that only look encoded.
    pub detect: fn(&[u8]) -> Option<Encoding>,
    /// Sees the start of long content before the rest is kept.
    pub validate: Validator<'a>,
    /// They bound what is kept.
    pub limits: &'a Limits,
}

impl Encoding {
    /// The encoding that a file's first [`HEAD_LEN`] bytes suggest.
    #[inline]
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a frame to skip, which `pzstd` starts with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            // UTF-32's byte-order mark.
            [0xff, 0xfe, 0, 0, ..] => None,
            [0xff, 0xfe, ..] | [1..=0x7f, 0] | [1..=0x7f, 0, 1..=0xff, _, ..] => {
                Some(Self::Utf16 { big_endian: false })
            }
            [0xfe, 0xff, ..] | [0, 1..=0x7f] | [0, 1..=0x7f, _, 1..=0xff, ..] => {
                Some(Self::Utf16 { big_endian: true })
            }
            _ => None,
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
            Self::Utf16 { big_endian } => {
                let decoder = if big_endian { UTF_16BE } else { UTF_16LE }.new_decoder_without_bom_handling();
                Box::new(DecodingReader::new(io::BufReader::new(stream), decoder))
            }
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

    /// `is_at_end` says that the whole stream had been read before the failure.
    fn damaged(self, cause: &io::Error, is_at_end: bool) -> Error {
        match cause.kind() {
            io::ErrorKind::InvalidData if matches!(self, Self::Utf16 { .. }) => match is_at_end {
                true => Error::new(ErrorKind::Truncated, "the text ends inside a UTF-16 character"),
                false => Error::malformed("the UTF-16 text has a lone surrogate"),
            },
            io::ErrorKind::UnexpectedEof => {
                Error::new(ErrorKind::Truncated, format_args!("the {} data is cut off: {cause}", self.name()))
            }
            _ => {
                Error::new(ErrorKind::Malformed, format_args!("the {} data is damaged: {cause}", self.name()))
            }
        }
    }
}

impl Decoding<'_> {
    /// Reads `stream` to its end, and keeps its content, decoded, to be read by position.
    pub fn stream(self, stream: &mut dyn Read) -> Result<Arc<dyn Input>> {
        with_decoded(stream, self.detect, |content, explain| {
            spool(content, explain, self.validate, self.limits)
        })
    }

    /// The input itself, or its content if it is encoded.
    pub fn input(self, input: Arc<dyn Input>) -> Result<Arc<dyn Input>> {
        if (self.detect)(input.head(&mut [0; HEAD_LEN])?).is_none() {
            return Ok(input);
        }
        let mut plan = ReadPlan::default();
        input.plan(0..input.size(), &mut plan);
        self.stream(&mut sequential(input.size(), |at, out| input.read_at(at, out)))
    }
}

/// Calls `read` with the decoded `stream`, and with a function that turns a failed read into the error to report.
pub fn with_decoded<R>(
    stream: &mut dyn Read,
    detect: fn(&[u8]) -> Option<Encoding>,
    read: impl FnOnce(&mut dyn Read, &dyn Fn(io::Error) -> Error) -> Result<R>,
) -> Result<R> {
    let (failure, is_at_end, innermost) = (Cell::new(None), Cell::new(false), Cell::new(None::<Encoding>));
    let explain = |cause: io::Error| match (failure.take(), innermost.get()) {
        (None, Some(encoding)) => encoding.damaged(&cause, is_at_end.get()),
        (original, _) => {
            original.unwrap_or(cause).downcast().unwrap_or_else(|cause| Error::io("cannot read", cause))
        }
    };
    let mut stream: Box<dyn Read> = Box::new(ErrorTrap { stream, failure: &failure, is_at_end: &is_at_end });
    for _ in 0..=MAX_LAYERS {
        let mut head = Vec::with_capacity(HEAD_LEN);
        stream.by_ref().take(HEAD_LEN as u64).read_to_end(&mut head).map_err(explain)?;
        let encoding = detect(&head);
        let mut whole = io::Cursor::new(head).chain(stream);
        let Some(encoding) = encoding else { return read(&mut whole, &explain) };
        innermost.set(Some(encoding));
        is_at_end.set(false);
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
    is_at_end: &'a Cell<bool>,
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
                read => return read.inspect(|&len| self.is_at_end.set(len == 0)),
            }
        }
    }
}
