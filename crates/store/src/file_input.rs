//! Files on disk, read by position.
//!
//! Nothing is mapped unless the caller asks, so a file that another program truncates gives an error and
//! not a signal.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use treepack_core::io::{Input, ReadPlan};
use treepack_core::{Error, ErrorKind, Result};

use crate::direct::drop_cache;
use crate::direct_reader::DirectReader;

/// The caller's promise that files will not change while they are open, which makes it sound to map them.
#[derive(Clone, Copy, Debug)]
pub struct Mapping(());

#[allow(unsafe_code)]
impl Mapping {
    /// Makes the promise.
    ///
    /// # Safety
    ///
    /// No program may change or shorten a file that is opened with this, while its input lives.
    pub unsafe fn promised() -> Self {
        Self(())
    }

    #[cfg(feature = "map")]
    fn map(self, input: FileInput) -> Result<Arc<dyn Input>> {
        struct Mapped(memmap2::Mmap);
        impl Input for Mapped {
            fn size(&self) -> u64 {
                self.0.size()
            }

            fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
                self.0[..].read_at(offset, out)
            }

            fn mapped(&self) -> Option<&[u8]> {
                Some(&self.0)
            }
        }
        // SAFETY: whoever made `self` promised that the file stays as it is.
        let map =
            unsafe { memmap2::Mmap::map(&input.file) }.map_err(|cause| Error::io("cannot map", cause))?;
        Ok(Arc::new(Mapped(map)))
    }
}

pub(crate) struct FileInput {
    pub file: File,
    pub size: u64,
    direct: DirectReader,
}

impl FileInput {
    pub fn new(file: File, size: u64) -> Self {
        Self { file, size, direct: DirectReader::default() }
    }

    pub fn into_input(self, mapping: Option<Mapping>) -> Result<Arc<dyn Input>> {
        match mapping {
            #[cfg(feature = "map")]
            Some(mapping) => mapping.map(self),
            _ => Ok(Arc::new(self)),
        }
    }
}

impl Input for FileInput {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = self.direct.read_at(offset, out).unwrap_or_else(|| read_exact_at(&self.file, out, offset));
        read.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                Error::new(ErrorKind::Truncated, "the file shrank while it was open")
            }
            _ => Error::io("cannot read", cause),
        })
    }

    fn plan_once(&self, range: Range<u64>, plan: &mut ReadPlan) {
        self.direct.plan(&self.file, range, plan);
    }

    fn drop_cache(&self) {
        drop_cache(&self.file);
    }
}

pub(crate) fn read_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, out, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, out, offset);
}

pub(crate) fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < out.len() {
        match read_at(file, &mut out[done..], offset + done as u64) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            read => done += read?,
        }
    }
    Ok(())
}
