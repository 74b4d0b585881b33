//! Reading a file's structure in order through a buffer, and stepping over its data.

use std::io::{self, Read};

use treepack_core::source::Source;
use treepack_store::Region;

use crate::{Error, ErrorKind, Result};

const BUFFER: usize = 8 << 10;

pub(super) struct Stream {
    pub file: Region,
    pub position: usize,
    buffer: Vec<u8>,
    buffer_start: usize,
    /// Why a read failed, which `rmp` does not pass on.
    failure: Option<Error>,
}

impl Stream {
    pub fn new(file: Region) -> Self {
        Self { file, position: 0, buffer: Vec::new(), buffer_start: 0, failure: None }
    }

    /// The next bytes, of which there is at least one.
    pub fn peek(&mut self) -> Result<&[u8]> {
        if self.position >= self.buffer_start + self.buffer.len() {
            self.check_has(1)?;
            self.buffer.resize(BUFFER.min(self.file.len - self.position), 0);
            self.buffer_start = self.position;
            self.file.read_at(self.position, &mut self.buffer)?;
        }
        Ok(&self.buffer[self.position - self.buffer_start..])
    }

    pub fn check_has(&self, len: usize) -> Result<()> {
        match len <= self.file.len - self.position {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Truncated, "the file is cut off")),
        }
    }

    /// The next bytes, unread.
    pub fn skip(&mut self, len: usize) -> Result<Region> {
        self.check_has(len)?;
        self.position += len;
        Ok(self.file.slice(self.position - len..self.position))
    }

    /// What one of `rmp`'s functions reads.
    pub fn decode<T, E>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T> {
        let start = self.position;
        read(self).map_err(|_| {
            let unexpected = || Error::malformed(format_args!("byte {start} is not what flax writes there"));
            self.failure.take().unwrap_or_else(unexpected)
        })
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.peek() {
            Ok(mut next) => next.read(out).inspect(|len| self.position += len),
            Err(error) => {
                self.failure = Some(error);
                Err(io::ErrorKind::Other.into())
            }
        }
    }
}
