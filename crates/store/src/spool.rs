//! Making a stream readable by position: in memory if it is small, else in a temporary file.

use std::io::{self, Read, Write};
use std::sync::Arc;

use treepack_codec::internal::{Input, ReadPlan, check_interrupt, machine_bytes};
use treepack_codec::{Error, ErrorKind, Limits, Result};

use crate::file::FileInput;

const IN_MEMORY: usize = 32 << 20;
const BLOCK: usize = 1 << 20;
/// More than any header takes.
const VETTED: usize = 2 << 20;

/// Sees the start of a long stream, and refuses it or says how many of its bytes are worth keeping.
pub type Vet<'a> = &'a dyn Fn(&[u8]) -> Result<u64>;

/// Keeps all of any stream.
pub const KEEP_ALL: Vet<'static> = &|_| Ok(u64::MAX);

/// Reads `stream` to its end. `explain` says what a failed read means.
pub(crate) fn spool(
    stream: &mut dyn Read,
    explain: &dyn Fn(io::Error) -> Error,
    vet: Vet<'_>,
    limits: &Limits,
) -> Result<Arc<dyn Input>> {
    // Base64 and spacing take less than this.
    let most = limits
        .chosen_bytes()
        .map_or(u64::MAX, |bytes| bytes.saturating_mul(2).saturating_add(IN_MEMORY as u64));
    let mut stream = stream.take(most);
    let mut kept = (&mut stream as &mut dyn Read).take(u64::MAX);
    let input = keep(&mut kept, explain, vet)?;
    // Compression has its checksum at the end. A terminal must not be asked again after its own.
    if kept.limit() == 0 {
        io::copy(&mut stream, &mut io::sink()).map_err(explain)?;
    }
    if stream.limit() == 0 {
        let message =
            format!("the stream or compressed file has at least {most} bytes, over twice the limit");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(input)
}

/// A local copy of a distant input that is about to be read whole, if there is room for one in the page cache.
///
/// Otherwise each array's header costs a round trip, one after another.
pub fn brought_near(input: Arc<dyn Input>) -> Result<Arc<dyn Input>> {
    let size = input.size();
    if !input.is_distant()
        || size > (machine_bytes() / 8).min(free_temporary_bytes() / 2).max(IN_MEMORY as u64)
    {
        return Ok(input);
    }
    let mut plan = ReadPlan::default();
    input.plan(0..size, &mut plan);
    if size <= IN_MEMORY as u64 {
        let mut bytes = vec![0; size as usize];
        input.read_at(0, &mut bytes)?;
        return Ok(Arc::new(bytes));
    }
    let (Ok(mut file), mut block) = (tempfile::tempfile(), vec![0; BLOCK]) else { return Ok(input) };
    for offset in (0..size).step_by(BLOCK) {
        let block = &mut block[..(size - offset).min(BLOCK as u64) as usize];
        check_interrupt().and_then(|()| input.read_at(offset, block))?;
        if file.write_all(block).is_err() {
            return Ok(input);
        }
    }
    Ok(Arc::new(FileInput { file, size }))
}

fn free_temporary_bytes() -> u64 {
    #[cfg(unix)]
    return rustix::fs::statvfs(tempfile::env::temp_dir())
        .map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    #[cfg(not(unix))]
    0
}

fn keep(
    stream: &mut io::Take<&mut dyn Read>,
    explain: &dyn Fn(io::Error) -> Error,
    vet: Vet<'_>,
) -> Result<Arc<dyn Input>> {
    let read_more = |stream: &mut dyn Read, buffer: &mut Vec<u8>, len: usize| {
        check_interrupt()?;
        buffer.reserve_exact(len);
        stream.take(len as u64).read_to_end(buffer).map(|read| read == len).map_err(explain)
    };
    let (mut buffer, mut step) = (Vec::new(), 4 << 10);
    while buffer.len() < IN_MEMORY {
        if !read_more(stream, &mut buffer, step)? {
            return Ok(Arc::new(buffer));
        }
        step = buffer.len();
        if buffer.len() == VETTED {
            stream.set_limit(vet(&buffer)?.saturating_sub(VETTED as u64));
        }
    }

    let cannot_spool = |cause| {
        let folder = tempfile::env::temp_dir();
        Error::io(format_args!("cannot keep the stream in a temporary file in {}", folder.display()), cause)
    };
    let mut input = FileInput { file: tempfile::tempfile().map_err(cannot_spool)?, size: 0 };
    while !buffer.is_empty() {
        input.file.write_all(&buffer).map_err(cannot_spool)?;
        input.size += buffer.len() as u64;
        buffer.clear();
        read_more(stream, &mut buffer, BLOCK)?;
    }
    Ok(Arc::new(input))
}
