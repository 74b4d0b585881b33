//! Reading arrays straight into their final memory, on all threads.

use crc32fast::Hasher;

use super::checksum::RunningChecksum;
use super::jobs::{Chunk, jobs};
use super::{Access, Source};
use crate::error::Result;
use crate::io::ReadPlan;
use crate::memory::{Buffer, FreshPages, HUGE_PAGE};
use crate::parallel::{in_flight, in_order};

/// Read and checksummed in one go, while it is in the cache.
const BLOCK: usize = 192 << 10;

/// The size of a job in memory whose pages are there already.
const WARM_JOB: usize = 4 * BLOCK;

/// A buffer for the bytes of a source from `start` on.
pub struct Part<'a> {
    /// What is read.
    pub source: &'a dyn Source,
    /// The first byte that is wanted.
    pub start: usize,
    /// Where the bytes go.
    pub out: &'a mut [u8],
}

/// Fills each buffer from its source, which has the same length, and checks the checksums.
pub fn fill<'a>(sources: &[&'a dyn Source], buffers: Vec<&'a mut [u8]>) -> Result<()> {
    let fresh = FreshPages::new(buffers.iter().map(|buffer| &**buffer));
    let parts = sources.iter().zip(buffers).map(|(&source, out)| Part { source, start: 0, out });
    fill_pages(parts.collect(), &mut RunningChecksum::default(), Some(fresh))
}

/// Fills each part, and checks each array that ends in one.
///
/// `checksum` carries an unfinished array to the next call. `is_fresh` says that the buffers' pages may be untouched.
pub fn fill_parts(parts: Vec<Part<'_>>, checksum: &mut RunningChecksum, is_fresh: bool) -> Result<()> {
    // These buffers are filled again and again, so even a slow huge page pays.
    fill_pages(parts, checksum, is_fresh.then(FreshPages::default))
}

fn fill_pages(
    mut parts: Vec<Part<'_>>,
    checksum: &mut RunningChecksum,
    fresh: Option<FreshPages>,
) -> Result<()> {
    let mut plan = ReadPlan::with_many_readers();
    parts.iter().for_each(|part| part.source.plan(part.start..part.start + part.out.len(), &mut plan));
    // These share the threads themselves. Several at once would be read out of the plan's order, and each
    // would hold buffers of its own.
    let shares_threads =
        |part: &mut Part<'_>| matches!(part.source.access(), Access::Whole) && !part.source.needs_crc();
    for Part { source, start, out } in parts.extract_if(.., shares_threads) {
        source.read_at(start, out)?;
    }
    // A sequential source is one job, beside the others.
    let address = |part: &Part<'_>| match (part.source.access(), part.out.as_ptr().addr()) {
        (Access::Sequential(_) | Access::Whole, _) => None,
        (Access::Blocks(len), address) => Some(address / len * len + part.start % len),
        (_, address) => Some(address),
    };
    let extents: Vec<_> = parts.iter().map(|part| (part.out.len(), address(part))).collect();
    let has_device = parts.iter().any(|part| part.source.remote().is_some());
    let total = if has_device { 0 } else { extents.iter().map(|extent| extent.0).sum() };
    let is_cold = plan.is_cold();
    // Jobs end on huge-page boundaries: two threads that fault on one page would each clear one.
    let job_len = if fresh.is_some() || is_cold { HUGE_PAGE } else { WARM_JOB };
    let jobs = jobs(extents.into_iter(), job_len).map(move |job| {
        let cut = |Chunk { array, range }| {
            let Part { source, start, out } = &mut parts[array];
            Part {
                source: *source,
                start: *start + range.start,
                out: out.split_off_mut(..range.len()).unwrap_or_default(),
            }
        };
        job.into_iter().map(cut).collect::<Vec<_>>()
    });
    let work = |job: Vec<_>| {
        job.into_iter().map(|part| read_part(part, fresh.as_ref(), is_cold)).collect::<Result<Vec<_>>>()
    };
    let mut finish = |read: Vec<_>| {
        read.into_iter().try_for_each(|(crc, source, end)| checksum.add(crc, source, end).map(drop))
    };
    match is_cold && !has_device {
        true => in_flight(jobs, work)?.into_iter().try_for_each(finish),
        false => in_order(total, jobs, work, |read| finish(read?)),
    }
}

/// Returns the part's checksum, its source, and where in that it ends.
fn read_part<'a>(
    Part { source, start, out }: Part<'a>,
    fresh: Option<&FreshPages>,
    is_cold: bool,
) -> Result<(Hasher, &'a dyn Source, usize)> {
    let block_len = match source.access() {
        Access::Sequential(len) => len,
        Access::Whole => source.len().max(1),
        // Each read of a device costs a wait.
        Access::Remote(_) => HUGE_PAGE,
        Access::Blocks(_) if is_cold => HUGE_PAGE,
        Access::Blocks(len) => BLOCK.next_multiple_of(len),
        Access::Random | Access::Shared(_) => BLOCK,
    };
    let mut crc = Hasher::new();
    for (index, block) in out.chunks_mut(block_len).enumerate() {
        // A larger block is shared between threads, which fault their own pages in.
        if let Some(fresh) = fresh.filter(|_| block.len() <= HUGE_PAGE) {
            fresh.prefault(block);
        }
        source.read_at(start + index * block_len, block)?;
        if source.needs_crc() {
            crc.update(block);
        }
    }
    Ok((crc, source, start + out.len()))
}

impl Buffer {
    /// All of `source`, checked against its checksum.
    pub fn read(source: &dyn Source, alignment: usize) -> Result<Self> {
        let mut buffer = Self::zeroed(source.len(), alignment)?;
        match source.as_bytes() {
            Some(bytes) if bytes.len() <= BLOCK => buffer.bytes_mut().copy_from_slice(bytes),
            _ => fill(&[source], vec![buffer.bytes_mut()])?,
        }
        Ok(buffer)
    }
}
