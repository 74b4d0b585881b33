//! Looking at all of an array's bytes without holding them.

use crc32fast::Hasher;

use super::ReadPlan;
use super::source::{Piece, RunningChecksum, Source, jobs, shareable, with_bytes};
use crate::error::Result;
use crate::parallel::in_order;

/// A multiple of three, and of every number's size, so that pieces hold whole elements.
const PIECE: usize = 384 << 10;

/// Calls `map` with the offset and the bytes of each piece, on any thread, and `fold` with its results
/// in order. An array's checksum is checked before its last piece is folded. `also_read` is a source that
/// `map` reads.
pub(crate) fn scan<R: Send>(
    sources: &[&dyn Source],
    also_read: Option<&dyn Source>,
    map: impl Fn(usize, &[u8]) -> R + Sync,
    mut fold: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let total = sources.iter().fold(0usize, |total, source| total.saturating_add(source.len()));
    let look = |piece: Piece| {
        let source = sources[piece.array];
        with_bytes(source, piece.range.clone(), |bytes| {
            let mut crc = Hasher::new();
            if source.has_checksum() {
                crc.update(bytes);
            }
            (crc, map(piece.range.start, bytes), piece)
        })
    };
    let jobs = jobs(sources.iter().map(|source| (source.len(), Some(0))), PIECE);
    let _plans = [ReadPlan::of(sources.iter().copied()), ReadPlan::of(also_read)];
    let mut checksum = RunningChecksum::default();
    in_order(
        shareable(total, sources.iter().copied().chain(also_read)),
        jobs,
        |job| job.into_iter().map(look).collect::<Result<Vec<_>>>(),
        |pieces| {
            pieces?.into_iter().try_for_each(|(crc, mapped, piece)| {
                checksum.add(crc, sources[piece.array], piece.range.end)?;
                fold(mapped)
            })
        },
    )
}

pub(crate) fn verify_all(sources: &[&dyn Source]) -> Result<()> {
    let mut as_stored = Vec::with_capacity(sources.len());
    for &source in sources {
        match source.tiles() {
            Some(tiles) => as_stored.extend(tiles.sources()),
            None => as_stored.push(source.rearranges().unwrap_or(source)),
        }
    }
    scan(&as_stored, None, |_, _| (), Ok)
}

/// Hands `take` the pieces of `source` in order, on the calling thread.
pub(crate) fn read_in_order(
    source: &dyn Source,
    mut take: impl FnMut(&mut [u8]) -> Result<()>,
) -> Result<()> {
    scan(&[source], None, |_, bytes| bytes.to_vec(), |mut bytes| take(&mut bytes))
}

/// The CRC-32 of all the bytes.
pub fn crc_of(source: &dyn Source) -> Result<u32> {
    let mut whole = Hasher::new();
    let hash = |_, bytes: &[u8]| Hasher::new_with_initial_len(crc32fast::hash(bytes), bytes.len() as u64);
    scan(&[source], None, hash, |piece| {
        whole.combine(&piece);
        Ok(())
    })?;
    Ok(whole.finalize())
}
