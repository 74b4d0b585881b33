//! An unnamed file in the temporary folder, which stops growing before the disk or the memory is full.

use std::fs::File;
use std::io::{self, Write};

use treepack_core::memory::Available;
use treepack_core::{Error, ErrorKind, Limits, Result};

use crate::file_input::FileInput;
use crate::staged::anonymous_file;

/// A tenth of the room is left to other programs, up to this.
const MAX_RESERVED: u64 = 1 << 30;
/// Others may be writing too, so the room is checked again after this many bytes.
const CHECK_INTERVAL: u64 = 8 << 20;

pub(crate) struct SpillFile {
    input: FileInput,
    /// A tmpfs is memory. Unless the caller has chosen a limit of bytes, the default one covers it.
    counts_as_memory: bool,
    /// The bytes of the disk, and of the memory, that are left to other programs.
    reserved: [u64; 2],
    /// The size that it may reach before the room is checked again.
    allowed_size: u64,
}

fn cannot_keep(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::io(format_args!("cannot keep the stream in a temporary file in {}", folder.display()), cause)
}

impl SpillFile {
    pub fn new(limits: &Limits) -> Result<Self> {
        let file = anonymous_file(&std::env::temp_dir()).map_err(cannot_keep)?;
        let counts_as_memory = limits.chosen_bytes().is_none() && system::is_in_memory(&file);
        let memory = if counts_as_memory { Available::memory(0).bytes } else { 0 };
        let reserved = [system::free_bytes(&file), memory].map(|room| (room / 10).min(MAX_RESERVED));
        Ok(Self { input: FileInput::new(file, 0), counts_as_memory, reserved, allowed_size: 0 })
    }

    /// How many more bytes it may take, and the reason for that limit.
    pub fn room(&self) -> (u64, String) {
        let (FileInput { file, size, .. }, [of_disk, of_memory]) = (&self.input, self.reserved);
        let free = system::free_bytes(file);
        let mut bounds = vec![
            (free.saturating_sub(of_disk), format!("only {free} bytes are free there")),
            (
                system::largest_file().saturating_sub(*size),
                "the process may not write a larger file (`ulimit -f`)".to_owned(),
            ),
        ];
        if self.counts_as_memory {
            // The kernel charges the file to the machine and the cgroup, and not to the process's own limits.
            let (physical, mut own) = (Available::physical(CHECK_INTERVAL), Available::under_rlimits());
            own.bytes = own.bytes.saturating_sub(*size);
            let bound = |left: Available| {
                (left.bytes.saturating_sub(of_memory), format!("that folder is in memory, and only {left}"))
            };
            bounds.extend([physical, own].map(bound));
        }
        bounds.into_iter().min().unwrap_or_default()
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let (size, len) = (self.input.size, bytes.len() as u64);
        if size + len > self.allowed_size {
            let (room, cause) = self.room();
            if room < len {
                let message = format!(
                    "the stream or compressed file has at least {} bytes, too many to keep in {}: {cause}; set \
                     TMPDIR to a folder on a disk with more room, or expand the file first",
                    size + len,
                    std::env::temp_dir().display()
                );
                return Err(Error::new(ErrorKind::Limit, message));
            }
            self.allowed_size = size + room.min(CHECK_INTERVAL);
        }
        self.input.file.write_all(bytes).map_err(cannot_keep)?;
        self.input.size += len;
        Ok(())
    }

    pub fn into_input(self) -> FileInput {
        self.input
    }
}

#[cfg(unix)]
mod system {
    use rustix::process::{Resource, getrlimit};

    use super::File;

    /// A file system with no fixed size reports no blocks at all.
    pub fn free_bytes(file: &File) -> u64 {
        let disk = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0);
        disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// A write past it would end the process with a signal.
    pub fn largest_file() -> u64 {
        getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
    }

    #[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
    pub fn is_in_memory(file: &File) -> bool {
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        cfg!(target_os = "linux")
            && rustix::fs::fstatfs(file).is_ok_and(|disk| matches!(disk.f_type as u32, TMPFS | RAMFS))
    }
}

#[cfg(not(unix))]
mod system {
    use super::File;

    pub fn free_bytes(_: &File) -> u64 {
        u64::MAX
    }

    pub fn largest_file() -> u64 {
        u64::MAX
    }

    pub fn is_in_memory(_: &File) -> bool {
        false
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn it_stops_while_the_disk_still_has_room() {
        let mut temporary = SpillFile::new(&Limits::new()).unwrap();
        assert!((1..=MAX_RESERVED).contains(&temporary.reserved[0]));
        temporary.append(&[0; 100]).unwrap();
        // As if others had taken all but what is reserved.
        (temporary.reserved[0], temporary.allowed_size) = (u64::MAX, 0);
        let error = temporary.append(&[0; 100]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(error.message().contains("bytes are free there; set TMPDIR"), "{error}");
        assert_eq!(temporary.into_input().file.metadata().unwrap().len(), 100);
    }
}
