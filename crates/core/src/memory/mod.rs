//! Host memory for arrays: allocation that can fail, and that large arrays can fill quickly.

mod available;
mod fresh;
mod pages;

use std::cell::Cell;
use std::thread::LocalKey;

use bytemuck::Pod;
use bytemuck::allocation::{pod_collect_to_vec, try_cast_vec, try_zeroed_vec};

pub use self::available::Available;
pub(crate) use self::fresh::FreshPages;
pub use self::pages::PageBuffer;
use crate::error::{Error, ErrorKind, Result};

/// The size of a huge page, which is also a good size for a job.
pub const HUGE_PAGE: usize = 2 << 20;

/// Fewer bytes are quicker to fault in by writing them.
const MIN_PREFAULT: usize = 64 << 10;

/// Bytes in a `Vec` of their elements' alignment, so that it becomes a `Vec<f32>` with no copy.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Buffer {
    Align1(Vec<u8>),
    Align2(Vec<u16>),
    Align4(Vec<u32>),
    Align8(Vec<u64>),
}

macro_rules! with_words {
    ($buffer:expr, $words:ident => $body:expr) => {
        match $buffer {
            Buffer::Align1($words) => $body,
            Buffer::Align2($words) => $body,
            Buffer::Align4($words) => $body,
            Buffer::Align8($words) => $body,
        }
    };
}

impl Buffer {
    /// `len` must be a multiple of `alignment`. Large buffers are fresh pages that nothing has touched.
    #[inline(always)]
    pub fn zeroed(len: usize, alignment: usize) -> Result<Self> {
        Ok(match alignment {
            2 => Self::Align2(zeroed_vec(len / 2)?),
            4 => Self::Align4(zeroed_vec(len / 4)?),
            8 => Self::Align8(zeroed_vec(len / 8)?),
            _ => Self::Align1(zeroed_vec(len)?),
        })
    }

    /// Takes the elements, with no copy.
    pub fn from_vec<T: Pod>(elements: Vec<T>) -> Self {
        let cast = match align_of::<T>() {
            2 => try_cast_vec(elements).map(Self::Align2),
            4 => try_cast_vec(elements).map(Self::Align4),
            8 => try_cast_vec(elements).map(Self::Align8),
            _ => try_cast_vec(elements).map(Self::Align1),
        };
        cast.unwrap_or_else(|(_, elements)| Self::Align1(pod_collect_to_vec(&elements)))
    }

    /// The elements, with no copy if the buffer has their alignment.
    pub fn into_vec<T: Pod>(self) -> Vec<T> {
        with_words!(self, words => try_cast_vec(words).unwrap_or_else(|(_, words)| pod_collect_to_vec(&words)))
    }

    /// Adds zeros up to `len` bytes, and reserves nothing beyond.
    pub fn grow(&mut self, len: usize) -> Result<()> {
        fn grow<T: Pod>(words: &mut Vec<T>, len: usize) -> Option<()> {
            words.try_reserve_exact(len / size_of::<T>() - words.len()).ok()?;
            advise_huge_pages(words.spare_capacity_mut());
            words.resize(len / size_of::<T>(), T::zeroed());
            Some(())
        }
        with_words!(self, words => grow(words, len)).ok_or_else(|| out_of_memory(len as u64))
    }

    /// The bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        with_words!(self, words => bytemuck::cast_slice(words))
    }

    /// The bytes, for filling them.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        with_words!(self, words => bytemuck::cast_slice_mut(words))
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }
}

#[inline(always)]
fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    // The allocator's zeroing call skips its per-thread cache, which is the quicker for small blocks.
    if len * size_of::<T>() <= 1024 {
        let mut words = Vec::with_capacity(len);
        words.resize(len, T::zeroed());
        return Ok(words);
    }
    fresh_vec(len)
}

fn fresh_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let mut words = try_zeroed_vec(len).map_err(|()| out_of_memory(len as u64 * size_of::<T>() as u64))?;
    advise_huge_pages(&mut words);
    Ok(words)
}

/// The error for an allocation that has failed.
pub fn out_of_memory(bytes: u64) -> Error {
    Error::new(ErrorKind::Limit, format_args!("out of memory: cannot allocate {bytes} bytes"))
}

/// A buffer that each thread keeps between calls, unless it is large.
pub type Scratch = LocalKey<Cell<Vec<u8>>>;

/// Lends `len` bytes of unspecified content. A nested call gets a buffer of its own.
pub fn with_scratch<R>(scratch: &'static Scratch, len: usize, f: impl FnOnce(&mut [u8]) -> R) -> R {
    let mut bytes = scratch.try_with(Cell::take).unwrap_or_default();
    if bytes.len() < len {
        bytes = vec![0; len];
    }
    let result = f(&mut bytes[..len]);
    if bytes.len() <= 2 * HUGE_PAGE {
        let _ = scratch.try_with(|kept| kept.set(bytes));
    }
    result
}

pub use system::{advise_huge_pages, machine_bytes, prefault};

#[cfg(all(target_os = "linux", not(miri)))]
#[allow(unsafe_code)]
mod system {
    use std::ops::Range;
    use std::sync::LazyLock;
    use std::time::Duration;

    use rustix::mm::{Advice, madvise};
    use rustix::time::{ClockId, clock_gettime};

    /// The size of the machine's memory.
    pub fn machine_bytes() -> u64 {
        static TOTAL: LazyLock<u64> = LazyLock::new(|| {
            let info = rustix::system::sysinfo();
            (info.totalram as u128 * u128::from(info.mem_unit)).try_into().unwrap_or(u64::MAX)
        });
        *TOTAL
    }

    /// Page faults cost more than decoding does, and a huge page takes one for 512.
    pub fn advise_huge_pages<T>(memory: &mut [T]) {
        if size_of_val(memory) >= super::HUGE_PAGE {
            advise(memory, Advice::LinuxHugepage);
        }
    }

    /// Faults in pages that are about to be written with one call, instead of one trap each.
    pub fn prefault(memory: &mut [u8]) {
        if memory.len() >= super::MIN_PREFAULT {
            advise(memory, Advice::LinuxPopulateWrite);
        }
    }

    /// Has the pages at these addresses that are not there yet come as small ones.
    pub fn refuse_huge_pages(addresses: Range<usize>) {
        let (start, len) = whole_pages(addresses);
        // SAFETY: this advice reads and changes no memory, whatever is at the addresses.
        let _ = unsafe { madvise(std::ptr::without_provenance_mut(start), len, Advice::LinuxNoHugepage) };
    }

    /// The processor time that this thread has taken.
    pub fn thread_time() -> Duration {
        clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
    }

    fn advise<T>(memory: &mut [T], advice: Advice) {
        let all = memory.as_mut_ptr_range();
        let (start, len) = whole_pages(all.start.addr()..all.end.addr());
        // SAFETY: the range is whole pages inside `memory`, which is borrowed exclusively, and no
        // advice changes what the pages hold. It is only advice, so a refusal does no harm.
        let _ = unsafe { madvise(all.start.with_addr(start).cast(), len, advice) };
    }

    /// The start and the length of the pages that lie wholly inside `addresses`.
    fn whole_pages(addresses: Range<usize>) -> (usize, usize) {
        let page = rustix::param::page_size();
        let start = addresses.start.next_multiple_of(page);
        (start, addresses.end.saturating_sub(start) / page * page)
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod system {
    /// Unknown here, so the allocator's own refusal is the limit.
    pub fn machine_bytes() -> u64 {
        u64::MAX
    }

    /// There is no such advice here.
    pub fn advise_huge_pages<T>(_: &mut [T]) {}

    /// There is no such call here.
    pub fn prefault(_: &mut [u8]) {}

    /// There is no such advice here.
    pub fn refuse_huge_pages(_: std::ops::Range<usize>) {}

    /// Nothing here is worth timing.
    pub fn thread_time() -> std::time::Duration {
        std::time::Duration::ZERO
    }
}
