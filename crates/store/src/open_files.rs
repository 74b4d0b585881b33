//! Reading from more files than a process may keep open.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use treepack_core::io::{Input, ReadPlan};
use treepack_core::{Error, Result};

use crate::location::Location;

static HELD: AtomicU64 = AtomicU64::new(0);

/// A direct read opens each file a second time, and the program needs descriptors of its own.
fn max_held() -> u64 {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile)
        .current
        .map_or(u64::MAX, |limit| limit / 8 * 3);
    #[cfg(not(unix))]
    return u64::MAX;
}

impl Location {
    /// Like [`open`](Self::open), for one of many files.
    ///
    /// Past three eighths of the process's limit on open files, it is opened anew for each read. It then does not
    /// stay readable if it is removed, and the caller must check what it reads.
    pub fn open_one_of_many(&self) -> Result<Arc<dyn Input>> {
        let input = self.open(None)?;
        if self.is_remote() {
            return Ok(input);
        }
        let (others, held) = (HELD.fetch_add(1, Relaxed), Held(input));
        Ok(if others < max_held() {
            Arc::new(held)
        } else {
            Arc::new(Closed { file: self.clone(), size: held.size() })
        })
    }
}

struct Held(Arc<dyn Input>);

impl Input for Held {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.0.read_at(offset, out)
    }

    fn plan_once(&self, range: Range<u64>, plan: &mut ReadPlan) {
        self.0.plan_once(range, plan);
    }

    fn drop_cache(&self) {
        self.0.drop_cache();
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

struct Closed {
    file: Location,
    size: u64,
}

impl Input for Closed {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let explain = |error: Error| match error.io_error().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => Error::io(
                "the file was removed while its step was open; to keep all of a step's files open, raise `ulimit -n`",
                io::ErrorKind::NotFound.into(),
            ),
            _ => error,
        };
        self.file.open(None).map_err(explain)?.read_at(offset, out)
    }

    fn drop_cache(&self) {
        self.file.open(None).iter().for_each(|input| input.drop_cache());
    }
}
