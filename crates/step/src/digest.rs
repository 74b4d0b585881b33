//! The one pass over an array that hashes it and counts its NaNs.

use std::ops::Range;

use treepack_codec::Array;
use treepack_core::Result;

use crate::blocks::{Splitter, hash, hash_of_blocks};
use crate::reader::Reader;

/// What that pass finds.
#[derive(Clone, Debug, Default)]
pub struct Digest {
    /// Of all the bytes. Arrays with equal hashes have equal bytes.
    pub hash: u128,
    /// How many of its numbers are NaN.
    pub nans: u64,
    pub(crate) blocks: Vec<u128>,
}

impl Digest {
    /// That of a run of its blocks. The NaNs stay with the whole.
    pub fn of_blocks(&self, numbers: Range<usize>) -> Self {
        let blocks = self.blocks[numbers].to_vec();
        Self { hash: hash_of_blocks(&blocks), nans: 0, blocks }
    }
}

impl Reader<'_> {
    /// The digest of each array. Fails if one cannot be read.
    pub fn digests(self, arrays: &[&Array]) -> Result<Vec<Digest>> {
        let (mut digests, mut splitter) = (vec![Digest::default(); arrays.len()], Splitter::default());
        self.read(arrays, &mut |index, bytes, is_last| {
            let (digest, numeric) = (&mut digests[index], arrays[index].dtype().numeric());
            splitter.push(bytes, is_last, |block| {
                digest.blocks.push(hash(block));
                digest.nans += numeric.map_or(0, |numeric| numeric.count_nans(block));
                Ok(())
            })
        })?;
        digests.iter_mut().for_each(|digest| digest.hash = hash_of_blocks(&digest.blocks));
        Ok(digests)
    }
}
