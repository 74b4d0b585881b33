//! Arrays that follow each other in a stream.

use std::io::{self, Read};

use treepack_codec::format::{ReadSettings, read_streamed};
use treepack_codec::{Error, Result};

use crate::array::NpyArray;
use crate::header::{Header, empty};

/// The arrays of a stream that `np.save` has written to any number of times.
///
/// The stream need not seek. Each array is read into memory, and nothing after it is taken from the stream.
/// An error is the last item.
#[derive(Debug)]
pub struct Reader<R> {
    stream: R,
    settings: ReadSettings,
    arrays_read: usize,
    is_over: bool,
}

impl<R: Read> Reader<R> {
    /// Reads `stream`, which has no compression, within the default limits.
    pub fn new(stream: R) -> Self {
        Self::with_settings(stream, ReadSettings::default())
    }

    /// Like [`new`](Self::new), with the limits and the void dtypes of `settings`.
    pub fn with_settings(stream: R, settings: ReadSettings) -> Self {
        Self { stream, settings, arrays_read: 0, is_over: false }
    }

    /// The stream, just after the last array that was read.
    pub fn into_inner(self) -> R {
        self.stream
    }

    fn read_next(&mut self) -> Result<Option<NpyArray>> {
        let limits = self.settings.limits;
        let mut pull =
            |out: &mut [u8]| fill(&mut self.stream, out).map_err(|cause| Error::io("cannot read", cause));
        let Some((header, _)) = Header::read(&mut pull, &limits)? else { return Ok(None) };
        let mut header = header.of_data()?;
        header.dtype = self.settings.real_dtype(&header.dtype);
        let mut found = 0;
        let stored = read_streamed(header.dtype.clone(), &header.stored_shape(), &limits, |out| {
            let len = pull(out)?;
            found += len as u64;
            if len < out.len() { Err(header.cut_off(found)) } else { Ok(()) }
        })?;
        Ok(Some(NpyArray::new(header, stored, limits)))
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<NpyArray>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_over {
            return None;
        }
        self.arrays_read += 1;
        let number = self.arrays_read;
        let next =
            self.read_next().map_err(|error| error.about(format_args!("array {number} of the stream")));
        self.is_over = !matches!(next, Ok(Some(_)));
        next.transpose()
    }
}

/// Reads until `out` is full or the stream ends.
fn fill(stream: &mut dyn Read, out: &mut [u8]) -> io::Result<usize> {
    let mut done = 0;
    while done < out.len() {
        match stream.read(&mut out[done..]) {
            Ok(0) => break,
            Ok(len) => done += len,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(done)
}

/// Reads the header alone, through any compression.
pub fn read_header(stream: &mut dyn Read, settings: &ReadSettings) -> Result<Header> {
    treepack_store::with_decoded(stream, treepack_store::Encoding::detect, |content, explain| {
        let (header, _) = Header::read(&mut |out| fill(content, out).map_err(explain), &settings.limits)?
            .ok_or_else(empty)?;
        Ok(Header { dtype: settings.real_dtype(&header.dtype), ..header.of_data()? })
    })
}
