//! Dividing the work on many arrays by bytes.

use std::ops::Range;

use super::Source;

/// A range of one of several arrays.
pub struct Chunk {
    /// The array's number.
    pub array: usize,
    /// The bytes within it.
    pub range: Range<usize>,
}

/// How many of `bytes` the threads may share: none, if a source needs one thread.
pub fn shareable<'a>(bytes: usize, sources: impl IntoIterator<Item = &'a dyn Source>) -> usize {
    if sources.into_iter().any(|source| source.access().needs_one_thread()) { 0 } else { bytes }
}

/// Divides arrays into jobs of about `size` bytes: small ones share a job, large ones take several.
///
/// Each array comes as its length and an address. It is cut where address plus offset is a multiple
/// of `size`, and not at all if it has no address.
pub fn jobs(
    extents: impl Iterator<Item = (usize, Option<usize>)> + Send,
    size: usize,
) -> impl Iterator<Item = Vec<Chunk>> + Send {
    /// What an array costs besides its bytes, so that a million empty ones are not one job.
    const OVERHEAD: usize = 256;
    let mut chunks = extents.enumerate().flat_map(move |(array, (len, address))| {
        let (phase, size) = address.map_or((0, len.max(1)), |address| (address % size, size));
        let cut = move |index: usize| (index * size).saturating_sub(phase).min(len);
        (0..(phase + len).div_ceil(size).max(1))
            .map(move |index| Chunk { array, range: cut(index)..cut(index + 1) })
    });
    std::iter::from_fn(move || {
        let (mut job, mut cost) = (Vec::new(), 0);
        while cost < size / 4
            && let Some(chunk) = chunks.next()
        {
            cost += chunk.range.len() + OVERHEAD;
            job.push(chunk);
        }
        (!job.is_empty()).then_some(job)
    })
}
