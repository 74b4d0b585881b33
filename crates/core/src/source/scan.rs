//! Looking at all of an array's bytes without holding them.

use crc32fast::Hasher;

use super::checksum::RunningChecksum;
use super::jobs::{Chunk, jobs, shareable};
use super::{Integrity, Source};
use crate::error::Result;
use crate::io::ReadPlan;
use crate::parallel::in_order;

/// A multiple of three, and of every number's size, so that chunks hold whole elements.
const CHUNK: usize = 384 << 10;

/// Calls `map` with the offset and the bytes of each chunk, on any thread, and `fold` with its results
/// in order. An array's checksum is checked before its last chunk is folded. `also_read` is a source that
/// `map` reads.
pub fn scan<R: Send>(
    sources: &[&dyn Source],
    also_read: Option<&dyn Source>,
    map: impl Fn(usize, &[u8]) -> R + Sync,
    mut fold: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let total = sources.iter().fold(0usize, |total, source| total.saturating_add(source.len()));
    let look = |chunk: Chunk| {
        let source = sources[chunk.array];
        source.with_bytes(chunk.range.clone(), |bytes| {
            let mut crc = Hasher::new();
            if source.needs_crc() {
                crc.update(bytes);
            }
            (crc, map(chunk.range.start, bytes), chunk)
        })
    };
    let jobs = jobs(sources.iter().map(|source| (source.len(), Some(0))), CHUNK);
    let _plans = [ReadPlan::of(sources.iter().copied()), ReadPlan::of(also_read)];
    let mut checksum = RunningChecksum::default();
    in_order(
        shareable(total, sources.iter().copied().chain(also_read)),
        jobs,
        |job| job.into_iter().map(look).collect::<Result<Vec<_>>>(),
        |chunks| {
            chunks?.into_iter().try_for_each(|(crc, mapped, chunk)| {
                checksum.add(crc, sources[chunk.array], chunk.range.end)?;
                fold(mapped)
            })
        },
    )
}

/// Reads each source and checks its checksum, keeping none of the bytes.
pub fn verify_all(sources: &[&dyn Source]) -> Result<()> {
    let mut stored = Vec::with_capacity(sources.len());
    for &source in sources {
        // A checksum covers the stored bytes, so check those and skip the reordering.
        match source.integrity() {
            Integrity::Inner(inner) => verify_all(&[inner]).map_err(|error| source.place_error(error))?,
            Integrity::Tiles(tiles) => stored.extend(tiles.iter().map(|tile| &**tile)),
            Integrity::Unchecked | Integrity::Checksum(_) | Integrity::EachRead => stored.push(source),
        }
    }
    scan(&stored, None, |_, _| (), Ok)
}

impl ReadPlan {
    /// For all of each source.
    pub fn of<'a>(sources: impl IntoIterator<Item = &'a dyn Source>) -> Self {
        let mut plan = Self::default();
        sources.into_iter().for_each(|source| source.plan(0..source.len(), &mut plan));
        plan
    }
}

/// Hands `take` the chunks of `source` in order, on the calling thread.
pub fn read_in_order(source: &dyn Source, mut take: impl FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
    scan(&[source], None, |_, bytes| bytes.to_vec(), |mut bytes| take(&mut bytes))
}

/// The CRC-32 of all the bytes.
pub fn crc_of(source: &dyn Source) -> Result<u32> {
    let mut whole = Hasher::new();
    let hash = |_, bytes: &[u8]| Hasher::new_with_initial_len(crc32fast::hash(bytes), bytes.len() as u64);
    scan(&[source], None, hash, |chunk| {
        whole.combine(&chunk);
        Ok(())
    })?;
    Ok(whole.finalize())
}
