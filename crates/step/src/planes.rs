//! Compressing a block as byte planes: the first bytes of all its numbers, then the second bytes, and so on.
//!
//! A float's exponent takes few values, so its plane shrinks. The other planes are mostly noise, and stay as they are.
//! Each number is first rotated left by a bit, which takes the sign out of the exponent's byte.
//!
//! A stored block is one byte for the number of planes, and then each plane's stored size in four bytes and its
//! data. That is a zstd frame if it is smaller than the plane.

use std::cell::{Cell, RefCell};

use treepack_core::memory::with_scratch;
use treepack_core::{Error, Result};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, compress_bound};

use crate::blocks::BLOCK;

/// No stored block is larger.
pub(crate) const MAX_STORED: usize = BLOCK + 1 + 4 * 8;
const SAMPLES: usize = 512;
/// That many samples of noise have about 220 different values.
const MIN_NOISY: usize = 170;

pub(crate) struct Encoder {
    compressor: Compressor<'static>,
    planes: Vec<u8>,
    frame: Vec<u8>,
    stored: Vec<u8>,
}

fn cannot_compress(cause: std::io::Error) -> Error {
    Error::io("cannot compress", cause)
}

impl Encoder {
    pub fn new() -> Result<Self> {
        let mut compressor = Compressor::new(1).map_err(cannot_compress)?;
        // Short matches in an exponent's plane cost more than its Huffman codes do, and take longer.
        for parameter in [CParameter::HashLog(6), CParameter::MinMatch(7)] {
            compressor.set_parameter(parameter).map_err(cannot_compress)?;
        }
        let frame = Vec::with_capacity(compress_bound(BLOCK));
        Ok(Self { compressor, planes: vec![0; BLOCK], frame, stored: Vec::with_capacity(MAX_STORED) })
    }

    /// `width` is the size of the block's numbers.
    pub fn encode(&mut self, block: &[u8], width: usize) -> Result<&[u8]> {
        let width = if matches!(width, 2 | 4 | 8) && block.len().is_multiple_of(width) { width } else { 1 };
        let planes = &mut self.planes[..block.len()];
        match width {
            2 => split_2(block, planes),
            4 => split_4(block, planes),
            8 => split_8(block, planes),
            _ => planes.copy_from_slice(block),
        }
        self.stored.clear();
        self.stored.push(width as u8);
        for mut plane in planes.chunks(block.len() / width) {
            if !is_noise(plane)
                && self.compressor.compress_to_buffer(plane, &mut self.frame).map_err(cannot_compress)?
                    < plane.len()
            {
                plane = &self.frame;
            }
            self.stored.extend_from_slice(&(plane.len() as u32).to_le_bytes());
            self.stored.extend_from_slice(plane);
        }
        Ok(&self.stored)
    }
}

/// Judged by a few runs of it, since trying to compress noise would double the time.
fn is_noise(plane: &[u8]) -> bool {
    let mut is_seen = [false; 256];
    let samples = plane.chunks(plane.len().div_ceil(SAMPLES / 16)).flat_map(|run| run.iter().take(16));
    samples.for_each(|&byte| is_seen[usize::from(byte)] = true);
    is_seen.iter().filter(|&&is_seen| is_seen).count() >= MIN_NOISY
}

/// Fills `block`, which is not empty. `None` if `stored` is not a block of that size.
pub(crate) fn decode(stored: &[u8], block: &mut [u8]) -> Option<()> {
    thread_local! {
        static PLANES: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }
    let (&width, mut rest) = stored.split_first()?;
    let width = Some(usize::from(width))
        .filter(|&width| matches!(width, 1 | 2 | 4 | 8) && block.len().is_multiple_of(width))?;
    with_scratch(&PLANES, block.len(), |planes| {
        for plane in planes.chunks_mut(block.len() / width) {
            let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            let data = rest.split_off(..len as usize)?;
            if data.len() == plane.len() {
                plane.copy_from_slice(data);
            } else if DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_to_buffer(data, plane)).ok()?
                != plane.len()
            {
                return None;
            }
        }
        match width {
            2 => join_2(planes, block),
            4 => join_4(planes, block),
            8 => join_8(planes, block),
            _ => block.copy_from_slice(planes),
        }
        rest.is_empty().then_some(())
    })
}

/// Each width has loops of its own, with fixed shifts, of which the compiler makes vector code.
macro_rules! transposes {
    ($split:ident, $join:ident, $word:ty) => {
        fn $split(block: &[u8], planes: &mut [u8]) {
            let numbers = block.as_chunks::<{ size_of::<$word>() }>().0;
            let mut planes = planes.chunks_exact_mut(numbers.len());
            let mut planes =
                [(); size_of::<$word>()].map(|()| &mut planes.next().unwrap_or_default()[..numbers.len()]);
            for (at, &number) in numbers.iter().enumerate() {
                let word = <$word>::from_le_bytes(number).rotate_left(1);
                for (index, plane) in planes.iter_mut().enumerate() {
                    plane[at] = (word >> (8 * index)) as u8;
                }
            }
        }

        fn $join(planes: &[u8], block: &mut [u8]) {
            let numbers = block.as_chunks_mut::<{ size_of::<$word>() }>().0;
            let len = numbers.len();
            let planes: [_; size_of::<$word>()] = std::array::from_fn(|index| &planes[index * len..][..len]);
            for (at, number) in numbers.iter_mut().enumerate() {
                let bytes =
                    planes.iter().enumerate().map(|(index, plane)| <$word>::from(plane[at]) << (8 * index));
                *number = bytes.fold(0, |word: $word, byte| word | byte).rotate_right(1).to_le_bytes();
            }
        }
    };
}

transposes!(split_2, join_2, u16);
transposes!(split_4, join_4, u32);
transposes!(split_8, join_8, u64);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blocks::hash;

    #[test]
    fn every_block_comes_back_and_a_changed_one_never_panics() {
        let noise = Vec::from_iter((0..BLOCK as u32).map(|at| hash(&at.to_le_bytes()) as u8));
        let mixed = Vec::from_iter(
            noise.iter().enumerate().map(|(at, &byte)| if at % 2 == 0 { byte } else { byte & 3 }),
        );
        let mut encoder = Encoder::new().unwrap();
        for (bytes, max_stored) in [(&noise, MAX_STORED), (&mixed, BLOCK * 9 / 10), (&vec![0; BLOCK], 400)] {
            for (width, len) in
                [1, 2, 3, 4, 8].into_iter().flat_map(|width| [1, 24, 1001, BLOCK].map(|len| (width, len)))
            {
                let (mut stored, mut found) =
                    (encoder.encode(&bytes[..len], width).unwrap().to_vec(), vec![7; len]);
                assert!(
                    decode(&stored, &mut found).is_some()
                        && found == bytes[..len]
                        && stored.len() <= max_stored
                );
                assert!(decode(&stored[..stored.len() - 1], &mut found).is_none());
                for at in 0..stored.len().min(12) {
                    stored[at] ^= 1;
                    let _ = decode(&stored, &mut found);
                    stored[at] ^= 1;
                }
            }
        }
    }
}
