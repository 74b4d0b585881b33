//! Borrowed bytes as an [`Input`], which has no lifetime to carry the borrow.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, PoisonError, RwLock};

use super::input::Input;
use crate::error::{Error, Result};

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_that_escapes_fails_to_read() {
        let mut byte = [0];
        let escaped = lease(&[1, 2, 3], |input| {
            input.read_at(2, &mut byte).unwrap();
            input
        });
        assert_eq!(byte, [3]);
        assert_eq!(
            escaped.read_at(0, &mut byte).unwrap_err().message(),
            "the bytes behind this array are gone"
        );
    }
}
