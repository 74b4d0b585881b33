//! Where a file's bytes go, in order.

use std::io::Write;

use crate::error::{Error, Result};
use crate::memory::{advise_huge_pages, out_of_memory};

/// The sizes of a finished document.
#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    /// The whole of it, before compression.
    pub bytes: u64,
    /// The data of its arrays.
    pub array_bytes: u64,
}

/// Where a document goes, from first byte to last.
pub trait Sink {
    /// Called at most once, before any write, with the document's exact size.
    fn reserve(&mut self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    /// Takes the place of [`reserve`](Self::reserve) where only a bound is known.
    fn expect_at_most(&mut self, _bytes: u64) {}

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
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).map_err(|cause| Error::io("cannot write", cause))
    }
}
