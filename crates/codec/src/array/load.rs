//! Reading arrays straight into their final memory, on all threads.

use crc32fast::Hasher;

use super::source::{Piece, RunningChecksum, Source, jobs};
use super::{Array, Data};
use crate::error::Result;
use crate::memory::{Buffer, HUGE_PAGE, prefault};
use crate::parallel::in_order;

/// Read and checksummed in one go, while it is in the cache.
const BLOCK: usize = 192 << 10;

/// Fills each buffer from its source, which has the same length, and checks the checksums.
pub(crate) fn fill(sources: &[&dyn Source], mut buffers: Vec<&mut [u8]>) -> Result<()> {
    let extents: Vec<_> = buffers.iter().map(|buffer| (buffer.len(), buffer.as_ptr().addr())).collect();
    let total = extents.iter().map(|extent| extent.0).sum();
    // Jobs end on huge-page boundaries: two threads that fault on one page would each clear one.
    let jobs = jobs(extents.into_iter(), HUGE_PAGE).map(move |job| {
        let with_buffer = |piece: Piece| (buffers[piece.array].split_off_mut(..piece.range.len()), piece);
        job.into_iter().map(with_buffer).collect::<Vec<_>>()
    });
    let work = |job: Vec<(Option<&mut [u8]>, Piece)>| -> Result<Vec<_>> {
        let read = |(out, piece): (Option<&mut [u8]>, Piece)| {
            Ok((read_piece(sources[piece.array], piece.range.start, out.unwrap_or_default())?, piece))
        };
        job.into_iter().map(read).collect()
    };
    let mut checksum = RunningChecksum::default();
    in_order(total, jobs, work, |pieces| {
        for (crc, piece) in pieces? {
            checksum.add(crc, sources[piece.array], piece.range.end)?;
        }
        Ok(())
    })
}

fn read_piece(source: &dyn Source, offset: usize, out: &mut [u8]) -> Result<Hasher> {
    let mut crc = Hasher::new();
    for (index, block) in out.chunks_mut(BLOCK).enumerate() {
        prefault(block);
        source.read_at(offset + index * BLOCK, block)?;
        if source.has_checksum() {
            crc.update(block);
        }
    }
    Ok(crc)
}

/// Brings the arrays into memory, sharing the threads between them. On failure none is changed.
pub(crate) fn load_all(arrays: &mut [&mut Array]) -> Result<()> {
    let mut buffers = arrays.iter().map(|array| array.empty_buffer()).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = arrays.iter().map(|array| array.source()).collect();
    fill(&sources, buffers.iter_mut().map(Buffer::bytes_mut).collect())?;
    for (array, buffer) in arrays.iter_mut().zip(buffers) {
        **array = array.with_buffer(buffer);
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
