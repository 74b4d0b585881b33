//! Reading arrays straight into their final memory, on all threads.

use crc32fast::Hasher;

use super::source::{Piece, RunningChecksum, Source, jobs};
use super::{Array, Data, ReadPlan};
use crate::error::Result;
use crate::memory::{Buffer, HUGE_PAGE, prefault};
use crate::parallel::in_order;

/// Read and checksummed in one go, while it is in the cache.
const BLOCK: usize = 192 << 10;

/// The size of a job in memory whose pages are there already.
const WARM_JOB: usize = 4 * BLOCK;

/// A buffer for the bytes of a source from `start` on.
pub(crate) struct Part<'a> {
    pub source: &'a dyn Source,
    pub start: usize,
    pub out: &'a mut [u8],
}

/// Fills each buffer from its source, which has the same length, and checks the checksums.
pub(crate) fn fill<'a>(sources: &[&'a dyn Source], buffers: Vec<&'a mut [u8]>) -> Result<()> {
    let parts = sources.iter().zip(buffers).map(|(&source, out)| Part { source, start: 0, out });
    fill_parts(parts.collect(), &mut RunningChecksum::default(), true)
}

/// `checksum` carries an array that is not whole yet to the next call. `is_fresh` says that the buffers'
/// pages may be untouched.
pub(crate) fn fill_parts(
    mut parts: Vec<Part<'_>>,
    checksum: &mut RunningChecksum,
    is_fresh: bool,
) -> Result<()> {
    let mut plan = ReadPlan::default();
    parts.iter().for_each(|part| part.source.plan(part.start..part.start + part.out.len(), &mut plan));
    // These share the threads themselves. Several at once would be read out of the plan's order, and each
    // would hold buffers of its own.
    let shares_threads = |part: &mut Part<'_>| part.source.tiles().is_some() || part.source.is_slice();
    for Part { source, start, out } in parts.extract_if(.., shares_threads) {
        source.read_at(start, out)?;
    }
    // A sequential source is one job, beside the others.
    let address = |part: &Part<'_>| part.source.sequential_step().is_none().then(|| part.out.as_ptr().addr());
    let extents: Vec<_> = parts.iter().map(|part| (part.out.len(), address(part))).collect();
    let has_device = parts.iter().any(|part| part.source.remote().is_some());
    let total = if has_device { 0 } else { extents.iter().map(|extent| extent.0).sum() };
    // Jobs end on huge-page boundaries: two threads that fault on one page would each clear one.
    let jobs = jobs(extents.into_iter(), if is_fresh { HUGE_PAGE } else { WARM_JOB }).map(move |job| {
        let cut = |Piece { array, range }| {
            let Part { source, start, out } = &mut parts[array];
            Part {
                source: *source,
                start: *start + range.start,
                out: out.split_off_mut(..range.len()).unwrap_or_default(),
            }
        };
        job.into_iter().map(cut).collect::<Vec<_>>()
    });
    let work =
        |job: Vec<_>| job.into_iter().map(|part| read_part(part, is_fresh)).collect::<Result<Vec<_>>>();
    in_order(total, jobs, work, |read| {
        read?.into_iter().try_for_each(|(crc, source, end)| checksum.add(crc, source, end).map(drop))
    })
}

/// Returns the part's checksum, its source, and where in that it ends.
fn read_part(Part { source, start, out }: Part<'_>, is_fresh: bool) -> Result<(Hasher, &dyn Source, usize)> {
    // Each read of a device costs a wait.
    let step = source.sequential_step().unwrap_or(if source.remote().is_some() { HUGE_PAGE } else { BLOCK });
    let mut crc = Hasher::new();
    for (index, block) in out.chunks_mut(step).enumerate() {
        // A larger block is shared between threads, which fault their own pages in.
        if is_fresh && block.len() <= HUGE_PAGE {
            prefault(block);
        }
        source.read_at(start + index * step, block)?;
        if source.has_checksum() {
            crc.update(block);
        }
    }
    Ok((crc, source, start + out.len()))
}

/// Brings the arrays into memory, sharing the threads between them. On failure none is changed.
pub(crate) fn load_all(arrays: &mut [&mut Array]) -> Result<()> {
    let mut buffers = arrays.iter().map(|array| array.empty_buffer()).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = arrays.iter().map(|array| array.source()).collect();
    fill(&sources, buffers.iter_mut().map(Buffer::bytes_mut).collect())?;
    for (array, buffer) in arrays.iter_mut().zip(buffers) {
        **array = array.with_data(Data::Memory(buffer));
    }
    Ok(())
}

impl Array {
    fn empty_buffer(&self) -> Result<Buffer> {
        Buffer::zeroed(self.byte_len(), self.dtype().word_size())
    }

    /// A copy of the data that the caller owns.
    pub(super) fn to_buffer(&self) -> Result<Buffer> {
        Buffer::read(self.source(), self.dtype().word_size())
    }

    /// The data, with no copy if it is in memory and no clone shares it.
    #[inline]
    pub(super) fn take_buffer(&mut self) -> Result<Buffer> {
        match std::sync::Arc::get_mut(&mut self.body).map(|body| &mut body.data) {
            Some(Data::Memory(buffer)) => Ok(std::mem::replace(buffer, Buffer::Align1(Vec::new()))),
            _ => self.to_buffer(),
        }
    }
}

impl Buffer {
    /// All of `source`, checked against its checksum.
    pub(crate) fn read(source: &dyn Source, alignment: usize) -> Result<Self> {
        let mut buffer = Self::zeroed(source.len(), alignment)?;
        match source.in_memory() {
            Some(bytes) if bytes.len() <= BLOCK => buffer.bytes_mut().copy_from_slice(bytes),
            _ => fill(&[source], vec![buffer.bytes_mut()])?,
        }
        Ok(buffer)
    }
}
