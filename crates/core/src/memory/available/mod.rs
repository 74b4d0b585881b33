//! How much more memory this process can have.
//!
//! Page cache is not counted as used, since the kernel gives it up on demand. Outside Linux nothing is known,
//! and the allocator's own refusal is the limit.

#[cfg(all(target_os = "linux", not(miri)))]
mod cgroup;
#[cfg(all(target_os = "linux", not(miri)))]
mod linux;

use std::sync::Mutex;
use std::time::{Duration, Instant};

#[cfg(all(target_os = "linux", not(miri)))]
use self::linux as os;
use crate::error::{Error, ErrorKind, Result};

/// A reading opens several files, so one that left plenty is used again for this long.
const READING_LASTS: Duration = Duration::from_millis(100);
/// What a caller is taken to allocate, besides what it asks about, before it asks again.
const UNDECLARED: u64 = 16 << 20;

/// The bytes that are left under the tightest limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Available {
    /// `u64::MAX` if there is no limit.
    pub bytes: u64,
    /// Completes "only N bytes are left ...".
    place: &'static str,
}

impl Available {
    const UNLIMITED: Self = Self { bytes: u64::MAX, place: "in the address space" };

    /// Under every limit, for a caller that is about to allocate `wanted` bytes.
    pub fn memory(wanted: u64) -> Self {
        Self::physical(wanted).min(Self::under_rlimits())
    }

    /// Under the process's own limits, which count memory as soon as it is allocated.
    pub fn under_rlimits() -> Self {
        os::under_rlimits()
    }

    /// In the machine and the cgroups, which count memory only once it is written to.
    pub fn physical(wanted: u64) -> Self {
        /// When it was read, what was left, and how much has been asked for since.
        static LAST: Mutex<Option<(Instant, Available, u64)>> = Mutex::new(None);
        // Never waited for: a forked child may have inherited it locked.
        let Ok(mut last) = LAST.try_lock() else { return os::physical() };
        let cost = wanted.saturating_add(UNDECLARED);
        if let Some((when, found, asked)) = &mut *last
            && asked.saturating_add(cost) <= found.bytes / 2
            && when.elapsed() < READING_LASTS
        {
            let bytes = found.bytes - *asked;
            *asked += cost;
            return Self { bytes, ..*found };
        }
        last.insert((Instant::now(), os::physical(), cost)).1
    }

    fn min(self, other: Self) -> Self {
        if other.bytes < self.bytes { other } else { self }
    }

    /// What is left after `bytes` more. It keeps a little back, for buffers and for reporting an error.
    pub fn after(self, bytes: u64) -> Result<u64> {
        let needed = bytes.saturating_add((4 << 20) + (bytes / 8).min(32 << 20));
        self.bytes.checked_sub(needed).ok_or_else(|| self.exceeded(needed))
    }

    #[cold]
    fn exceeded(self, needed: u64) -> Error {
        let message = format!(
            "out of memory: loading needs at least {needed} more bytes, and only {self}; give the process more \
             memory, or load less at once"
        );
        Error::new(ErrorKind::Limit, message)
    }
}

impl std::fmt::Display for Available {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes are left {}", self.bytes, self.place)
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod os {
    use super::Available;

    pub fn physical() -> Available {
        Available::UNLIMITED
    }

    pub fn under_rlimits() -> Available {
        Available::UNLIMITED
    }
}
