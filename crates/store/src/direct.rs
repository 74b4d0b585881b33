//! The system calls of direct I/O. Where a file system refuses one, the page cache does the work.

use std::fs::File;
use std::io;

pub(crate) use self::system::{drop_cache, is_cached, reopen_direct, set_direct};

/// Of a direct transfer's address, offset and size. It suits disks with sectors of either size.
pub(crate) const ALIGNMENT: usize = 4 << 10;

/// Whether a transfer failed for being direct: for its alignment, or for memory that a disk cannot reach.
pub(crate) fn is_refusal(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported)
        || system::is_bad_address(cause)
}

/// After a refusal, this write and all later ones go through the cache.
pub(crate) fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    match system::write_all_at(file, bytes, offset) {
        Err(cause) if is_refusal(&cause) => {
            set_direct(file, false).and_then(|()| system::write_all_at(file, bytes, offset))
        }
        written => written,
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::os::unix::fs::{FileExt, OpenOptionsExt};

    use rustix::fs::{Advice, OFlags, fadvise, fcntl_getfl, fcntl_setfl};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    use crate::staged::system::path_in_proc;

    pub fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
        let mut flags = fcntl_getfl(file)?;
        flags.set(OFlags::DIRECT, is_direct);
        Ok(fcntl_setfl(file, flags)?)
    }

    /// The same file even if it has been removed, with flags of its own.
    pub fn reopen_direct(file: &File) -> Option<File> {
        File::options().read(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path_in_proc(file)).ok()
    }

    /// True if the file system cannot tell. Asking may bring that page into the cache.
    pub fn is_cached(file: &File, offset: u64) -> bool {
        preadv2(file, &mut [IoSliceMut::new(&mut [0])], offset, ReadWriteFlags::NOWAIT) != Err(Errno::AGAIN)
    }

    pub fn drop_cache(file: &File) {
        let _ = fadvise(file, 0, None, Advice::DontNeed);
    }

    pub fn is_bad_address(cause: &io::Error) -> bool {
        Errno::from_io_error(cause) == Some(Errno::FAULT)
    }

    pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::io;

    pub fn set_direct(_: &File, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn reopen_direct(_: &File) -> Option<File> {
        None
    }

    pub fn is_cached(_: &File, _: u64) -> bool {
        true
    }

    pub fn drop_cache(_: &File) {}

    pub fn is_bad_address(_: &io::Error) -> bool {
        false
    }

    pub fn write_all_at(_: &File, _: &[u8], _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
