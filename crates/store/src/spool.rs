//! Making a stream readable by position: in memory if it is small, else in a temporary file.

use std::io::{self, Read};
use std::sync::Arc;

use treepack_codec::internal::{Available, Input, ReadPlan, check_interrupt};
use treepack_codec::{Error, ErrorKind, Limits, Result};

use crate::temporary::Temporary;

const IN_MEMORY: usize = 32 << 20;
const BLOCK: usize = 1 << 20;
/// More than any header takes.
const VETTED: usize = 2 << 20;

/// Sees the start of a long stream, and refuses it or says how many of its bytes are worth keeping.
pub type Vet<'a> = &'a dyn Fn(&[u8]) -> Result<u64>;

/// Keeps all of any stream.
#[cfg(feature = "zip")]
pub(crate) const KEEP_ALL: Vet<'static> = &|_| Ok(u64::MAX);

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
    let input = keep(&mut kept, explain, vet, limits)?;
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
    if !input.is_distant() {
        return Ok(input);
    }
    let (size, mut plan) = (input.size(), ReadPlan::default());
    if size <= IN_MEMORY as u64 && fits_in_memory(size as usize) {
        input.plan(0..size, &mut plan);
        let mut bytes = vec![0; size as usize];
        input.read_at(0, &mut bytes)?;
        return Ok(Arc::new(bytes));
    }
    let has_room =
        |file: &Temporary| cfg!(unix) && size <= (Available::physical(0).bytes / 8).min(file.room().0 / 2);
    let Some(mut file) = Temporary::new(&Limits::new()).ok().filter(has_room) else { return Ok(input) };
    input.plan(0..size, &mut plan);
    let mut block = vec![0; BLOCK];
    for offset in (0..size).step_by(BLOCK) {
        let block = &mut block[..(size - offset).min(BLOCK as u64) as usize];
        check_interrupt().and_then(|()| input.read_at(offset, block))?;
        if file.append(block).is_err() {
            return Ok(input);
        }
    }
    Ok(Arc::new(file.into_input()))
}

/// A copy must leave most of the memory to the load itself.
fn fits_in_memory(len: usize) -> bool {
    len <= VETTED || len as u64 <= Available::memory(len as u64).bytes / 4
}

fn keep(
    stream: &mut io::Take<&mut dyn Read>,
    explain: &dyn Fn(io::Error) -> Error,
    vet: Vet<'_>,
    limits: &Limits,
) -> Result<Arc<dyn Input>> {
    let read_more = |stream: &mut dyn Read, buffer: &mut Vec<u8>, len: usize| {
        check_interrupt()?;
        buffer.reserve_exact(len);
        stream.take(len as u64).read_to_end(buffer).map(|read| read == len).map_err(explain)
    };
    let (mut buffer, mut step) = (Vec::new(), 4 << 10);
    while buffer.len() < IN_MEMORY && fits_in_memory(buffer.len() + step) {
        if !read_more(stream, &mut buffer, step)? {
            return Ok(Arc::new(buffer));
        }
        step = buffer.len();
        if buffer.len() == VETTED {
            stream.set_limit(vet(&buffer)?.saturating_sub(VETTED as u64));
        }
    }

    let mut file = Temporary::new(limits)?;
    while !buffer.is_empty() {
        file.append(&buffer)?;
        buffer.clear();
        buffer.shrink_to(BLOCK);
        read_more(stream, &mut buffer, BLOCK)?;
    }
    Ok(Arc::new(file.into_input()))
}
