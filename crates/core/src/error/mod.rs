//! The one error type.

mod difference;

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

pub use self::difference::{Difference, DifferenceKind};
use crate::path::Segment;
use crate::text::Printable;

/// A result whose error is treepack's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system, a reader or a writer failed: see [`Error::io_error`].
    Io,
    /// The file is empty, is cut off, or shrank while it was open.
    Truncated,
    /// The file breaks the format.
    Malformed,
    /// An array's data does not match its checksum.
    Checksum,
    /// The file or the tree needs a format, feature or dialect that is not available.
    Unsupported,
    /// One of the [`Limits`](crate::Limits) was passed, or memory ran out.
    Limit,
    /// The tree is sound but does not fit the type, path or buffer that was asked for.
    Mismatch,
    /// An argument, or a value to be saved, is not valid.
    Invalid,
    /// There is no such device, or its driver failed, or its memory ran out.
    Device,
}

/// A failure, with its cause and as much of its place as is known.
///
/// An I/O error that caused it is its [`source`](std::error::Error::source). `{}` leaves that out, so that a
/// report of the whole chain shows it once. `{:#}` and `{:?}` add it.
///
/// ```
/// # use treepack_core as treepack;
/// let error = treepack::Error::from(std::io::Error::other("the disk is gone"));
/// assert_eq!(format!("{error}"), "an I/O operation failed");
/// assert_eq!(format!("{error:#}"), "an I/O operation failed: the disk is gone");
/// ```
///
/// ```
/// # use treepack_core::{Error, ErrorKind};
/// # let error = Error::mismatch("expected float32[2], found float32[3]").at("/w").in_file(Some("a.json".as_ref()));
/// assert_eq!((error.kind(), error.path()), (ErrorKind::Mismatch, Some("/w")));
/// assert_eq!(error.to_string(), "a.json: at /w: expected float32[2], found float32[3]");
/// ```
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    file: Option<PathBuf>,
    path: Option<String>,
    /// The path starts at the root, so callers further up must not add to it.
    rooted: bool,
    /// The error came from a document, so `file` is that document's even when it is `None`.
    attributed: bool,
    offset: Option<u64>,
    line_and_column: Option<(u64, u64)>,
    io: Option<io::Error>,
    differences: Vec<Difference>,
}

impl Error {
    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file that was being read or written.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The place in the tree, such as `/params/kernel`. The root is `""`.
    pub fn path(&self) -> Option<&str> {
        self.0.path.as_deref()
    }

    /// The line in the document, from 1.
    pub fn line(&self) -> Option<u64> {
        self.0.line_and_column.map(|(line, _)| line)
    }

    /// The column in the document, in characters, from 1.
    pub fn column(&self) -> Option<u64> {
        self.0.line_and_column.map(|(_, column)| column)
    }

    /// The I/O error that caused this one, unchanged.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_ref()
    }

    /// Every mismatch that stopped a `restore_into`. Empty for other errors.
    pub fn mismatches(&self) -> &[Difference] {
        &self.0.differences
    }

    /// An error with no place yet. The message says the cause and, if there is one, the cure.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.to_string(),
            file: None,
            path: None,
            rooted: false,
            attributed: false,
            offset: None,
            line_and_column: None,
            io: None,
            differences: Vec::new(),
        }))
    }

    /// An error of the kind [`Io`](ErrorKind::Io). `action` reads like "cannot write".
    pub fn io(action: impl Display, cause: io::Error) -> Self {
        let mut error = Self::new(ErrorKind::Io, action);
        error.0.io = Some(cause);
        error
    }

    /// Names the file. The first caller wins, so a bad source is not blamed on the file being written.
    pub fn in_file(mut self, file: Option<&Path>) -> Self {
        if !self.0.attributed {
            self.0.attributed = true;
            self.0.file = file.map(|file| crate::url::without_credentials(file).into_owned());
        }
        self
    }

    /// Puts `context` in front of the cause.
    pub fn about(mut self, context: impl Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Puts `advice` after the cause.
    pub fn with_advice(mut self, advice: impl Display) -> Self {
        self.0.message = format!("{}; {advice}", self.0.message);
        self
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// An error of the kind [`Malformed`](ErrorKind::Malformed).
    pub fn malformed(message: impl Display) -> Self {
        Self::new(ErrorKind::Malformed, message)
    }

    /// An error of the kind [`Invalid`](ErrorKind::Invalid).
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of the kind [`Mismatch`](ErrorKind::Mismatch).
    pub fn mismatch(message: impl Display) -> Self {
        Self::new(ErrorKind::Mismatch, message)
    }

    /// The same message as a serializer's error, which keeps only text.
    pub fn into_serde<E: serde::ser::Error>(self) -> E {
        E::custom(format_args!("{self:#}"))
    }

    /// A mismatch with its list of [`mismatches`](Self::mismatches).
    pub fn listing(message: impl Display, differences: Vec<Difference>) -> Self {
        let mut error = Self::mismatch(message);
        error.0.differences = differences;
        error
    }

    /// Turns [`Invalid`](ErrorKind::Invalid) into [`Malformed`](ErrorKind::Malformed), for a value that came from a file.
    pub fn blame_file(mut self) -> Self {
        if self.0.kind == ErrorKind::Invalid {
            self.0.kind = ErrorKind::Malformed;
        }
        self
    }

    /// Sets the whole path, unless a deeper caller has.
    #[cold]
    pub fn at(mut self, path: impl Display) -> Self {
        if !self.0.rooted {
            self.0.rooted = true;
            self.0.path = Some(path.to_string());
        }
        self
    }

    /// Adds one segment to the front of the path, on the way up from a child.
    #[cold]
    pub fn within(mut self, segment: Segment<'_>) -> Self {
        if !self.0.rooted {
            self.0.path = Some(format!("{segment}{}", self.path().unwrap_or_default()));
        }
        self
    }

    /// Sets the byte offset in the document, unless a deeper caller has.
    pub fn at_offset(mut self, offset: u64) -> Self {
        self.0.offset.get_or_insert(offset);
        self
    }

    /// Turns the byte offset into a line and a column.
    pub fn locate(mut self, find: impl FnOnce(u64) -> Option<(u64, u64)>) -> Self {
        if let Some(offset) = self.0.offset.take().filter(|_| !self.0.attributed) {
            self.0.line_and_column = find(offset);
        }
        self
    }

    /// Drops the line and the column, for text that was only a temporary copy.
    pub fn without_position(mut self) -> Self {
        self.0.line_and_column = None;
        self.0.attributed = false;
        self.0.rooted = false;
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = self.file() {
            write!(f, "{}: ", Printable(&file.to_string_lossy()))?;
        }
        match (self.path().filter(|path| !path.is_empty()), self.0.line_and_column) {
            (Some(path), Some((line, column))) => {
                write!(f, "at {} (line {line}, column {column}): ", Printable(path))?;
            }
            (Some(path), None) => write!(f, "at {}: ", Printable(path))?,
            (None, Some((line, column))) => write!(f, "at line {line}, column {column}: ")?,
            (None, None) => {}
        }
        Printable(&self.0.message).fmt(f)?;
        if let Some(cause) = self.io_error().filter(|_| f.alternate()) {
            write!(f, ": {cause:#}")?;
        }
        self.mismatches().iter().try_for_each(|mismatch| write!(f, "\n  {mismatch}"))
    }
}

// `fn main() -> Result` and `unwrap` print this form, so it reads like the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self:#})", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.io_error().map(|cause| cause as _)
    }
}

impl From<io::Error> for Error {
    /// An error of the kind [`Io`](ErrorKind::Io), or the `Error` that `cause` was made from.
    fn from(cause: io::Error) -> Self {
        cause.downcast().unwrap_or_else(|cause| Self::io("an I/O operation failed", cause))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Io => error.io_error().map_or(io::ErrorKind::Other, io::Error::kind),
            ErrorKind::Truncated => io::ErrorKind::UnexpectedEof,
            ErrorKind::Device => io::ErrorKind::Other,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::Invalid => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::InvalidData,
        };
        io::Error::new(kind, error)
    }
}

// The alternate form of one of our errors has its cause, which would otherwise be lost here.
impl serde::ser::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::invalid(format_args!("{message:#}"))
    }
}

impl serde::de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::mismatch(format_args!("{message:#}"))
    }
}
