//! Making a stream readable by position: in memory if it is small, else in a temporary file.

use std::io::{self, Read};
use std::sync::Arc;

use treepack_core::io::{Input, ReadPlan};
use treepack_core::memory::Available;
use treepack_core::parallel::check_interrupt;
use treepack_core::{Error, ErrorKind, Limits, Result};

use crate::spill::SpillFile;

const MAX_IN_MEMORY: usize = 32 << 20;
const CHUNK: usize = 1 << 20;
/// How much of a stream its validator sees, which is more than any header takes.
const VALIDATED_LEN: usize = 2 << 20;

/// Checks the first 2 MiB of a longer stream, so that a bad one is refused before it fills the disk.
///
/// It returns how many bytes of the stream to keep, or `u64::MAX` for all.
pub type Validator<'a> = &'a dyn Fn(&[u8]) -> Result<u64>;

/// Reads `len` bytes in order, through a function that reads by position.
pub(crate) fn sequential(len: u64, read_at: impl Fn(u64, &mut [u8]) -> Result<()>) -> impl Read {
    struct Sequential<F>(u64, F);
    impl<F: Fn(u64, &mut [u8]) -> Result<()>> Read for Sequential<F> {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            self.1(self.0, out)?;
            self.0 += out.len() as u64;
            Ok(out.len())
        }
    }
    Sequential(0, read_at).take(len)
}

/// Reads `stream` to its end. `explain` turns a failed read into the error to report.
pub(crate) fn spool(
    stream: &mut dyn Read,
    explain: &dyn Fn(io::Error) -> Error,
    validate: Validator<'_>,
    limits: &Limits,
) -> Result<Arc<dyn Input>> {
    // A document within the limit is smaller than this, even with base64 and indentation.
    let max_len = limits
        .chosen_bytes()
        .map_or(u64::MAX, |bytes| bytes.saturating_mul(2).saturating_add(MAX_IN_MEMORY as u64));
    let mut stream = stream.take(max_len);
    let mut kept = (&mut stream as &mut dyn Read).take(u64::MAX);
    let input = keep(&mut kept, explain, validate, limits)?;
    // Read past what was kept, to reach the compression's checksum. But not after the end: a terminal would block.
    if kept.limit() == 0 {
        io::copy(&mut stream, &mut io::sink()).map_err(explain)?;
    }
    if stream.limit() == 0 {
        let message =
            format!("the stream or compressed file has at least {max_len} bytes, over twice the limit");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(input)
}

/// Copies a remote input to memory or a temporary file, so that small reads do not each cost a round trip.
///
/// A local input is returned as it is, and so is one that would not fit in the page cache.
pub fn cache_locally(input: Arc<dyn Input>) -> Result<Arc<dyn Input>> {
    if !input.is_remote() {
        return Ok(input);
    }
    let (size, mut plan) = (input.size(), ReadPlan::default());
    if size <= MAX_IN_MEMORY as u64 && fits_in_memory(size as usize) {
        input.plan(0..size, &mut plan);
        let mut bytes = vec![0; size as usize];
        input.read_at(0, &mut bytes)?;
        return Ok(Arc::new(bytes));
    }
    let has_room =
        |file: &SpillFile| cfg!(unix) && size <= (Available::physical(0).bytes / 8).min(file.room().0 / 2);
    let Some(mut file) = SpillFile::new(&Limits::new()).ok().filter(has_room) else { return Ok(input) };
    input.plan(0..size, &mut plan);
    let mut chunk = vec![0; CHUNK];
    for offset in (0..size).step_by(CHUNK) {
        let chunk = &mut chunk[..(size - offset).min(CHUNK as u64) as usize];
        check_interrupt().and_then(|()| input.read_at(offset, chunk))?;
        if file.append(chunk).is_err() {
            return Ok(input);
        }
    }
    Ok(Arc::new(file.into_input()))
}

/// A copy must leave most of the memory to the load itself.
fn fits_in_memory(len: usize) -> bool {
    len <= VALIDATED_LEN || len as u64 <= Available::memory(len as u64).bytes / 4
}

fn keep(
    stream: &mut io::Take<&mut dyn Read>,
    explain: &dyn Fn(io::Error) -> Error,
    validate: Validator<'_>,
    limits: &Limits,
) -> Result<Arc<dyn Input>> {
    let read_more = |stream: &mut dyn Read, buffer: &mut Vec<u8>, len: usize| {
        check_interrupt()?;
        buffer.reserve_exact(len);
        stream.take(len as u64).read_to_end(buffer).map(|read| read == len).map_err(explain)
    };
    let (mut buffer, mut next_len) = (Vec::new(), 4 << 10);
    while buffer.len() < MAX_IN_MEMORY && fits_in_memory(buffer.len() + next_len) {
        if !read_more(stream, &mut buffer, next_len)? {
            return Ok(Arc::new(buffer));
        }
        next_len = buffer.len();
        if buffer.len() == VALIDATED_LEN {
            stream.set_limit(validate(&buffer)?.saturating_sub(VALIDATED_LEN as u64));
        }
    }

    let mut file = SpillFile::new(limits)?;
    while !buffer.is_empty() {
        file.append(&buffer)?;
        buffer.clear();
        buffer.shrink_to(CHUNK);
        read_more(stream, &mut buffer, CHUNK)?;
    }
    Ok(Arc::new(file.into_input()))
}
