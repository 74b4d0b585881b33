//! A position in the input, and a window of the bytes there.

use std::borrow::Cow;
use std::cell::Cell;

use memchr::memchr3;
use treepack_core::io::Input;
use treepack_core::limits::Budget;
use treepack_core::memory::with_scratch;
use treepack_core::parallel::in_order;
use treepack_core::{Error, ErrorKind, Result};

/// Reads start small after a jump, so that skipping data reads little of it, and double from there.
const FIRST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;
/// A string longer than this is searched by all the threads.
const LONG_STRING: u64 = 512 << 10;

pub(crate) struct Cursor<'a> {
    input: &'a dyn Input,
    /// Borrowed only if it is the whole input.
    window: Cow<'a, [u8]>,
    window_start: u64,
    at: usize,
    next_read: usize,
    pub size: u64,
    pub budget: Budget,
}

impl<'a> Cursor<'a> {
    pub fn new(input: &'a dyn Input, in_memory: Option<&'a [u8]>, budget: Budget) -> Self {
        let window = in_memory.map_or(Cow::Owned(Vec::new()), Cow::Borrowed);
        Self { input, window, window_start: 0, at: 0, next_read: FIRST_READ, size: input.size(), budget }
    }

    /// For reading again what the parser has already accepted.
    pub fn resuming(input: &'a dyn Input, offset: u64) -> Self {
        let mut cursor = Self::new(input, None, treepack_core::limits::Limits::new().budget());
        cursor.seek(offset);
        cursor
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.window_start + self.at as u64
    }

    /// The bytes from here that are at hand.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.window[self.at..]
    }

    /// Passes bytes of [`rest`](Self::rest).
    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.at += len;
    }

    /// Passes bytes of [`rest`](Self::rest), and returns them.
    #[inline]
    pub fn take(&mut self, len: usize) -> &[u8] {
        self.at += len;
        &self.window[self.at - len..self.at]
    }

    /// Bytes from anywhere, if they are at hand.
    #[inline]
    pub fn held(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.window.get(usize::try_from(offset.checked_sub(self.window_start)?).ok()?..)?.get(..len)
    }

    /// `offset` must not be past the end.
    #[inline]
    pub fn seek(&mut self, offset: u64) {
        match offset.checked_sub(self.window_start).filter(|&at| at <= self.window.len() as u64) {
            Some(at) => self.at = at as usize,
            None => {
                self.window.to_mut().clear();
                (self.window_start, self.at, self.next_read) = (offset, 0, FIRST_READ);
            }
        }
    }

    /// Like [`rest`](Self::rest), but shorter than `len` only at the end of the input.
    #[inline]
    pub fn ensure(&mut self, len: usize) -> Result<&[u8]> {
        if self.rest().len() < len {
            self.refill(len)?;
        }
        Ok(self.rest())
    }

    /// Like [`ensure`](Self::ensure), but the end of the input is an error.
    #[inline]
    pub fn require(&mut self, len: usize) -> Result<&[u8]> {
        if self.ensure(len)?.len() < len {
            return Err(self.cut_off());
        }
        Ok(self.rest())
    }

    #[inline(never)]
    fn refill(&mut self, wanted: usize) -> Result<()> {
        let end = self.window_start + self.window.len() as u64;
        if end >= self.size {
            return Ok(());
        }
        let len = (self.size - end).min(self.next_read.max(wanted) as u64) as usize;
        self.next_read = (self.next_read * 2).min(LARGEST_READ);
        let window = self.window.to_mut();
        let kept = window.len() - self.at;
        window.copy_within(self.at.., 0);
        window.resize(kept + len, 0);
        self.window_start += std::mem::take(&mut self.at) as u64;
        self.input.read_at(end, &mut window[kept..]).inspect_err(|_| window.truncate(kept))
    }

    /// Moves to the next quote, backslash or line feed, and returns it.
    pub fn seek_string_break(&mut self) -> Result<u8> {
        let start = self.offset();
        loop {
            let rest = self.require(1)?;
            let found = find_string_break(rest);
            let len = found.unwrap_or(rest.len());
            self.advance(len);
            if found.is_some() {
                return Ok(self.rest()[0]);
            }
            if self.offset() - start >= LONG_STRING {
                let offset = self.search_far()?;
                self.seek(offset);
            }
        }
    }

    /// The offset of the next break, or of the end of the input.
    fn search_far(&self) -> Result<u64> {
        struct Stop(Result<u64>);
        impl From<Error> for Stop {
            fn from(error: Error) -> Self {
                Self(Err(error))
            }
        }
        thread_local!(static BLOCK: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (input, size) = (self.input, self.size);
        let search = |start: u64| {
            with_scratch(&BLOCK, (size - start).min(LARGEST_READ as u64) as usize, |block| {
                input.read_at(start, block).map(|()| find_string_break(block).map(|at| start + at as u64))
            })
        };
        let left = usize::try_from(size - self.offset()).unwrap_or(usize::MAX);
        let blocks = (self.offset()..size).step_by(LARGEST_READ);
        let stop_if_found = |found: Result<Option<u64>>| found?.map_or(Ok(()), |at| Err(Stop(Ok(at))));
        in_order(left, blocks, search, stop_if_found).map_or_else(|Stop(outcome)| outcome, |()| Ok(size))
    }

    #[cold]
    pub fn cut_off(&self) -> Error {
        Error::new(ErrorKind::Truncated, "the file is cut off: it ends before the document does")
            .at_offset(self.size)
    }

    #[cold]
    pub fn malformed(&self, message: impl std::fmt::Display) -> Error {
        Error::malformed(message).at_offset(self.offset())
    }

    /// For a byte that is at hand.
    #[cold]
    pub fn unexpected(&self, expected: &str) -> Error {
        let found = match self.rest() {
            [b'/', b'/' | b'*', ..] | [b'#', ..] => "a comment, which JSON cannot have".to_owned(),
            [b'`', b'`', ..] => "a Markdown fence".to_owned(),
            [b'n', b'u', b'l', b'l', ..] => "null".to_owned(),
            [end @ (b'}' | b']'), ..] if matches!(expected, "a value" | "a key in double quotes") => {
                format!("`{}`; is there a comma too many, or a value missing?", char::from(*end))
            }
            rest => describe_byte(rest[0]),
        };
        self.malformed(format_args!("expected {expected}, found {found}"))
    }
}

#[inline]
pub(super) fn find_string_break(bytes: &[u8]) -> Option<usize> {
    memchr3(b'"', b'\\', b'\n', bytes)
}

pub(super) fn describe_byte(byte: u8) -> String {
    if byte.is_ascii_graphic() || byte == b' ' {
        format!("`{}`", char::from(byte))
    } else {
        format!("the byte {byte:#04x}")
    }
}
