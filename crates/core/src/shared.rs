//! Memory that other threads may write to while it is read, as Python's may to an array that is being saved.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicUsize, Ordering::Relaxed};

/// An array's memory, in words that divide its elements. A write at the same time can only mix the values.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Shared<'a> {
    U8(&'a [AtomicU8]),
    U16(&'a [AtomicU16]),
    U32(&'a [AtomicU32]),
    Usize(&'a [AtomicUsize]),
}

/// What elements are copied out of: plain bytes, or atomics.
pub trait Word: Sync + Sized {
    /// `to` has the size of `from`.
    fn copy(from: &[Self], to: &mut [u8]);
}

impl Word for u8 {
    #[inline(always)]
    fn copy(from: &[u8], to: &mut [u8]) {
        to.copy_from_slice(from);
    }
}

macro_rules! atomic_words {
    ($($atomic:ty),*) => {$(
        impl Word for $atomic {
            /// A relaxed load is the same instruction as a plain one.
            #[inline(always)]
            fn copy(from: &[Self], to: &mut [u8]) {
                for (word, bytes) in from.iter().zip(to.chunks_exact_mut(size_of::<Self>())) {
                    bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes());
                }
            }
        }
    )*};
}

atomic_words!(AtomicU8, AtomicU16, AtomicU32, AtomicUsize);
