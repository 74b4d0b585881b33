//! Reading an array from a stream that may hold less than it claims.

use treepack_core::memory::Buffer;
use treepack_core::shape::byte_len;
use treepack_core::{DType, Limits, Result};

use crate::tree::{Array, Data};

const FIRST_READ: usize = 1 << 20;

/// Has `fill` give the bytes in order, and allocates at most twice what it has given so far.
pub fn read_streamed(
    dtype: DType,
    shape: &[usize],
    limits: &Limits,
    mut fill: impl FnMut(&mut [u8]) -> Result<()>,
) -> Result<Array> {
    let len = byte_len(shape, dtype.item_size().unwrap_or_default())?;
    limits.check_bytes(len)?;
    let (mut buffer, mut done) = (Buffer::zeroed(0, dtype.word_size())?, 0);
    while done < len {
        let end = len.min(FIRST_READ.max(2 * done));
        buffer.grow(end)?;
        fill(&mut buffer.bytes_mut()[done..])?;
        done = end;
    }
    Array::checked(dtype, shape, Data::Memory(buffer))
}
