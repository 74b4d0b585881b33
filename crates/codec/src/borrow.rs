//! Passing borrowed data through interfaces that have no lifetime to carry it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Arc, PoisonError, RwLock};

use crate::error::{Error, Result};
use crate::read::Input;
use crate::serde::Loan;

/// Runs `f` with `bytes` as a shareable input. A clone that outlives the call fails to read.
pub fn lease<R>(bytes: &[u8], f: impl FnOnce(Arc<dyn Input>) -> R) -> R {
    struct Revoke(Arc<Lease>);
    impl Drop for Revoke {
        fn drop(&mut self) {
            *self.0.bytes.write().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }
    let lease = Revoke(Arc::new(Lease { bytes: RwLock::new(Some(bytes.into())), len: bytes.len() as u64 }));
    f(lease.0.clone())
}

struct Lease {
    bytes: RwLock<Option<NonNull<[u8]>>>,
    len: u64,
}

// SAFETY: the pointer stands for a `&[u8]`, which any thread may hold.
unsafe impl Send for Lease {}
// SAFETY: as above; it is only ever read through.
unsafe impl Sync for Lease {}

impl Input for Lease {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let guard = self.bytes.read().unwrap_or_else(PoisonError::into_inner);
        let bytes = guard.ok_or_else(|| Error::invalid("the bytes behind this array are gone"))?;
        // SAFETY: the pointer is still set, so `lease` has not returned and its borrow is alive. It
        // cannot return while we hold the read lock, because `Revoke` takes the write lock.
        unsafe { bytes.as_ref() }.read_at(offset, out)
    }
}

thread_local! {
    static OFFERED: Cell<Option<NonNull<Loan<'static>>>> = const { Cell::new(None) };
}

/// Makes `loan` available to one [`accept`] on this thread while `f` runs.
#[inline]
pub(crate) fn offer<R>(loan: &Loan<'_>, f: impl FnOnce() -> R) -> R {
    struct Withdraw;
    impl Drop for Withdraw {
        #[inline]
        fn drop(&mut self) {
            OFFERED.set(None);
        }
    }
    let _withdraw = Withdraw;
    OFFERED.set(Some(NonNull::from(loan).cast()));
    f()
}

/// Takes the loan on offer, if there is one, for the length of `f`.
#[inline]
pub(crate) fn accept<R>(f: impl FnOnce(Option<&Loan<'_>>) -> R) -> R {
    // SAFETY: `offer` clears the slot on every way out, so a pointer in it means that we run inside
    // that call, whose borrow outlives ours. `f` must take any lifetime, so it cannot keep the loan.
    f(OFFERED.take().map(|loan| unsafe { loan.as_ref() }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn a_lease_that_escapes_fails_to_read() {
        let mut byte = [0];
        let escaped = lease(&[1, 2, 3], |input| {
            input.read_at(2, &mut byte).unwrap();
            input
        });
        assert_eq!(byte, [3]);
        assert!(escaped.read_at(0, &mut byte).is_err());
    }

    #[test]
    fn a_loan_is_accepted_once_and_only_while_offered() {
        let on_offer = || accept(|loan| loan.is_some());
        let loan = Loan::Value(&Value::Null);
        assert_eq!(offer(&loan, || [on_offer(), on_offer()]), [true, false]);
        offer(&loan, || ());
        assert!(!on_offer());
    }
}
