//! Letting the calling thread stop long work, as Python does on Ctrl-C.

use std::cell::Cell;

use crate::error::Result;

type Check = fn() -> Result<()>;

thread_local!(static CHECK: Cell<Option<Check>> = const { Cell::new(None) });

/// Runs `work`, which calls `check` on this thread between its jobs, and stops with its error.
pub fn with_interrupt<R>(check: Check, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Check>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CHECK.set(self.0);
        }
    }
    let _restore = Restore(CHECK.replace(Some(check)));
    work()
}

/// For a loop that may take long.
#[inline]
pub fn check_interrupt() -> Result<()> {
    CHECK.get().map_or(Ok(()), |check| check())
}
