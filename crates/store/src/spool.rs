//! Making a stream readable by position: in memory if it is small, else in a temporary file.

use std::io::{self, Read, Write};
use std::sync::Arc;

use treepack_codec::internal::Input;
use treepack_codec::{Error, Result};

use crate::file::FileInput;

const IN_MEMORY: usize = 32 << 20;
const BLOCK: usize = 1 << 20;

/// Reads `stream` to its end. `explain` says what a failed read means.
pub(crate) fn spool(stream: &mut dyn Read, explain: impl Fn(io::Error) -> Error) -> Result<Arc<dyn Input>> {
    let mut read_more = |buffer: &mut Vec<u8>, len: usize| {
        buffer.reserve_exact(len);
        stream.take(len as u64).read_to_end(buffer).map(|read| read == len).map_err(&explain)
    };
    let (mut buffer, mut step) = (Vec::new(), 4 << 10);
    while buffer.len() < IN_MEMORY {
        if !read_more(&mut buffer, step)? {
            return Ok(Arc::new(buffer));
        }
        step = buffer.len();
    }

    let cannot_spool = |cause| {
        let folder = tempfile::env::temp_dir();
        Error::io(format_args!("cannot keep the stream in a temporary file in {}", folder.display()), cause)
    };
    let mut input = FileInput { file: tempfile::tempfile().map_err(cannot_spool)?, size: 0 };
    while !buffer.is_empty() {
        input.file.write_all(&buffer).map_err(cannot_spool)?;
        input.size += buffer.len() as u64;
        buffer.clear();
        read_more(&mut buffer, BLOCK)?;
    }
    Ok(Arc::new(input))
}
