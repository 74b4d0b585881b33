//! An array that is still in its document.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_core::io::{Input, ReadPlan};
use treepack_core::path::Place;
use treepack_core::progress::{Meter, ProgressFn};
use treepack_core::source::{Checksum, Integrity, Source, check_crc};
use treepack_core::{Error, ErrorKind, Result};

use super::listed::Listed;
use super::payload::Payload;
use super::position::line_and_column;

/// What all the arrays of one document share.
pub(crate) struct Origin {
    pub input: Arc<dyn Input>,
    pub file: Option<PathBuf>,
    pub checks: bool,
    pub meter: Option<Meter>,
}

impl Origin {
    #[inline]
    pub fn new(
        input: Arc<dyn Input>,
        file: Option<&Path>,
        checks: bool,
        progress: Option<ProgressFn>,
    ) -> Arc<Self> {
        Arc::new(Self { input, file: file.map(Path::to_path_buf), checks, meter: progress.map(Meter::new) })
    }

    #[cold]
    pub fn attribute(&self, error: Error) -> Error {
        error.locate(|offset| line_and_column(&*self.input, offset)).in_file(self.file.as_deref())
    }

    /// Ends a load, which may have had no use for some of the arrays.
    #[inline]
    pub fn conclude<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect(|_| self.meter.iter().for_each(Meter::finish)).map_err(|error| self.attribute(error))
    }
}

pub(super) enum Encoding {
    Base64(Payload),
    Listed(Listed),
}

impl Encoding {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Base64(payload) => payload.len(),
            Self::Listed(listed) => listed.len,
        }
    }
}

pub(super) struct Stored {
    pub origin: Arc<Origin>,
    pub place: Place,
    /// Where the node opens.
    pub start: u64,
    pub crc: Option<u32>,
    pub encoding: Encoding,
}

impl Source for Stored {
    fn len(&self) -> usize {
        self.encoding.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match &self.encoding {
            Encoding::Base64(payload) => payload.read_at(&*self.origin.input, offset, out),
            Encoding::Listed(listed) => listed.read_at(&*self.origin.input, offset, out),
        }
        .map_err(|error| self.place_error(error))?;
        self.origin.meter.iter().for_each(|meter| meter.advance(out.len() as u64));
        Ok(())
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        if let Encoding::Base64(payload) = &self.encoding
            && let Some(text) = payload.text_of(range)
        {
            self.origin.input.plan(text, plan);
        }
    }

    fn integrity(&self) -> Integrity<'_> {
        if self.crc.is_some() { Integrity::Checksum(self) } else { Integrity::Unchecked }
    }

    fn place_error(&self, error: Error) -> Error {
        // Finding a line reads the file up to it, and a caller may try one dtype after another.
        let error = if error.kind() == ErrorKind::Mismatch { error } else { error.at_offset(self.start) };
        self.origin.attribute(error.at(&self.place))
    }
}

impl Checksum for Stored {
    fn check(&self, found: u32) -> Result<()> {
        self.crc.map_or(Ok(()), |saved| check_crc(found, saved)).map_err(|error| self.place_error(error))
    }
}
