//! A lock on a file that ends with the process that took it, whatever children that has.

pub(crate) use self::system::Lock;

/// `flock` belongs to the open file, which a forked child shares. So each child closes its copies as it starts.
///
/// A record lock would not be inherited, but it does not exclude `flock`, which earlier versions take, and it is
/// lost when any code in the process closes the file, as a copy of the folder does.
#[cfg(unix)]
mod system {
    use std::cell::Cell;
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::mem::ManuallyDrop;
    use std::path::Path;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::{Mutex, MutexGuard};

    use rustix::fs::{FlockOperation, flock};
    use rustix::io::Errno;
    use treepack_core::parallel::lock;

    struct Held {
        files: Vec<(u64, File)>,
        /// No number is used twice, so a lock that a child has inherited never stands for one of its own.
        next_number: u64,
    }

    /// It is locked across each fork, so no child gets a descriptor that is not listed yet.
    static HELD: Mutex<Held> = Mutex::new(Held { files: Vec::new(), next_number: 0 });

    thread_local! {
        static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Held>>>> = const { Cell::new(None) };
    }

    extern "C" fn before_fork() {
        FORKING.set(FORKING.take().or_else(|| Some(ManuallyDrop::new(lock(&HELD)))));
    }

    extern "C" fn in_parent() {
        drop(FORKING.take().map(ManuallyDrop::into_inner));
    }

    extern "C" fn in_child() {
        if let Some(mut held) = FORKING.take().map(ManuallyDrop::into_inner) {
            held.files.clear();
        }
    }

    /// Two threads may both register, which the handlers allow. A `Once` could be inherited half done.
    #[allow(unsafe_code)]
    fn watch_forks() -> io::Result<()> {
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handlers do not unwind. The child's only closes descriptors and releases a mutex that
            // its own thread holds, so it needs nothing that another thread may have had at the fork.
            match unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) } {
                0 => IS_WATCHING.store(true, Ordering::Release),
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        Ok(())
    }

    pub struct Lock(u64);

    impl Lock {
        pub fn take(options: &mut OpenOptions, file: &Path) -> io::Result<Self> {
            watch_forks()?;
            let mut held = lock(&HELD);
            let (number, file) = (held.next_number, options.open(file)?);
            flock(&file, FlockOperation::NonBlockingLockExclusive).map_err(|code| match code {
                // As on NFS with no lock daemon, and on Lustre with no `flock` among its mount options.
                Errno::NOLCK | Errno::NOSYS | Errno::OPNOTSUPP => {
                    io::Error::new(io::ErrorKind::Unsupported, code)
                }
                _ => code.into(),
            })?;
            held.files.push((number, file));
            held.next_number += 1;
            Ok(Self(number))
        }
    }

    impl Drop for Lock {
        fn drop(&mut self) {
            for (_, file) in lock(&HELD).files.extract_if(.., |(number, _)| *number == self.0) {
                // Closing is not enough while a child that is only just starting has the descriptor too.
                let _ = flock(&file, FlockOperation::Unlock);
            }
        }
    }
}

#[cfg(windows)]
mod system {
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::path::Path;

    pub struct Lock(#[allow(dead_code, reason = "it is held for its handle")] File);

    impl Lock {
        pub fn take(options: &mut OpenOptions, file: &Path) -> io::Result<Self> {
            const SHARING_VIOLATION: i32 = 32;
            match std::os::windows::fs::OpenOptionsExt::share_mode(options, 0).open(file) {
                Err(cause) if cause.raw_os_error() == Some(SHARING_VIOLATION) => {
                    Err(io::ErrorKind::WouldBlock.into())
                }
                opened => opened.map(Self),
            }
        }
    }
}
