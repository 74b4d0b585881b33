//! Turning a byte offset in a document into a line and a column.

use treepack_core::io::Input;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Counts from the start, which only an error has to pay for.
pub(super) fn line_and_column(input: &dyn Input, offset: u64) -> Option<(u64, u64)> {
    if input.is_remote() && offset > 1 << 20 {
        return None;
    }
    let mut buffer = vec![0; offset.min(256 << 10) as usize];
    let (mut line, mut column) = (1, 1);
    for start in (0..offset).step_by(buffer.len().max(1)) {
        let len = (offset - start).min(buffer.len() as u64) as usize;
        input.read_at(start, &mut buffer[..len]).ok()?;
        let mut block = &buffer[..len];
        if let Some(last_break) = memchr::memrchr(b'\n', block) {
            line += memchr::memchr_iter(b'\n', block).count() as u64;
            (column, block) = (1, &block[last_break + 1..]);
        } else if start == 0 {
            block = block.strip_prefix(BYTE_ORDER_MARK).unwrap_or(block);
        }
        let starts_a_character = |byte: &&u8| **byte & 0xc0 != 0x80;
        column += if block.is_ascii() { block.len() } else { block.iter().filter(starts_a_character).count() }
            as u64;
    }
    Some((line, column))
}
