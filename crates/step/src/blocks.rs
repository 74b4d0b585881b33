//! Blocks: the parts of an array that are hashed, compressed and read alone.

use treepack_core::{Error, ErrorKind, Result};
use twox_hash::XxHash3_128;

/// The size of all but an array's last block. It is part of the format.
pub const BLOCK: usize = 128 << 10;

/// XXH3, of 128 bits.
#[inline(never)]
pub fn hash(bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot(bytes)
}

/// An array's hash is that of its blocks' hashes.
pub(crate) fn hash_of_blocks(hashes: &[u128]) -> u128 {
    hash(&Vec::from_iter(hashes.iter().flat_map(|hash| hash.to_le_bytes())))
}

pub(crate) fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Checksum,
        format_args!("the data is damaged: {what} does not have the hash that was saved"),
    )
}

/// Cuts an array's bytes into blocks, however they arrive.
#[derive(Default)]
pub(crate) struct Splitter(Vec<u8>);

impl Splitter {
    /// `is_last` says that the array ends with these bytes.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        is_last: bool,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            let part = bytes.split_off(..bytes.len().min(BLOCK - self.0.len())).unwrap_or_default();
            let ends_block = self.0.len() + part.len() == BLOCK || (is_last && bytes.is_empty());
            if ends_block && self.0.is_empty() {
                take(part)?;
                continue;
            }
            self.0.extend_from_slice(part);
            if ends_block {
                take(&self.0)?;
                self.0.clear();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocks_do_not_depend_on_how_the_bytes_arrive() {
        for len in [1, BLOCK, 2 * BLOCK + 5] {
            let bytes = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
            for step in [96, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK] {
                let (mut splitter, mut found) = (Splitter::default(), Vec::new());
                for (index, part) in bytes.chunks(step).enumerate() {
                    let take = |block: &[u8]| {
                        found.push(block.to_vec());
                        Ok(())
                    };
                    splitter.push(part, (index + 1) * step >= len, take).unwrap();
                }
                assert!(found.iter().eq(bytes.chunks(BLOCK)), "{len} bytes, {step} at a time");
            }
        }
    }
}
