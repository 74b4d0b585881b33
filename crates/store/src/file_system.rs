//! What differs between file systems.

use std::fs::File;
use std::io::{self, ErrorKind};

/// A bucket may be behind it. Then a rename may be a copy or be refused, and a file must be written in order.
pub(crate) fn is_fuse(file: &File) -> bool {
    #[cfg(target_os = "linux")]
    return rustix::fs::fstatfs(file).is_ok_and(|found| found.f_type == 0x6573_5546);
    #[cfg(not(target_os = "linux"))]
    return (file, false).1;
}

pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    #[cfg(unix)]
    return or_plain_sync(file.sync_all(), file);
    #[cfg(not(unix))]
    return file.sync_all();
}

/// macOS asks the drive to empty its own cache too, which SMB and some others refuse.
#[cfg(unix)]
fn or_plain_sync(full_sync: io::Result<()>, file: &File) -> io::Result<()> {
    use rustix::io::Errno;
    let refusals = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
    match full_sync {
        Err(cause) if Errno::from_io_error(&cause).is_some_and(|code| refusals.contains(&code)) => {
            Ok(rustix::fs::fsync(file)?)
        }
        synced => synced,
    }
}

pub(crate) fn sync_folder(folder: &File) -> io::Result<()> {
    // Some file systems cannot sync a folder.
    let is_refusal =
        |cause: &io::Error| matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported);
    sync_file(folder).or_else(|cause| if is_refusal(&cause) { Ok(()) } else { Err(cause) })
}

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn only_a_refusal_of_the_full_sync_gives_way_to_a_plain_one() {
        let file = tempfile::tempfile().unwrap();
        assert!(or_plain_sync(Err(Errno::NOTSUP.into()), &file).is_ok());
        assert!(or_plain_sync(Err(Errno::IO.into()), &file).is_err());
    }
}
