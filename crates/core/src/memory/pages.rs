//! Memory for snapshots and direct I/O.

use std::ops::{Deref, DerefMut};

use super::Buffer;
use crate::error::Result;

/// Zeroed bytes. On Linux, those of 1 MiB or more have pages of their own.
///
/// A disk can then read and write them directly, and a forked child has zeros in their place. Otherwise each forked
/// worker would keep the old pages alive while this process writes new ones.
pub struct PageBuffer(Repr);

enum Repr {
    Heap(Buffer),
    #[cfg(all(target_os = "linux", not(miri)))]
    Mapped(mapped::Pages),
}

impl PageBuffer {
    /// Smaller ones are on the heap, since a process may have only so many mappings.
    pub const MIN_MAPPED: usize = 1 << 20;

    /// Fails if there is no memory for them.
    pub fn new(len: usize) -> Result<Self> {
        #[cfg(all(target_os = "linux", not(miri)))]
        if len >= Self::MIN_MAPPED
            && let Some(pages) = mapped::Pages::new(len)
        {
            return Ok(Self(Repr::Mapped(pages)));
        }
        Buffer::zeroed(len, 1).map(|buffer| Self(Repr::Heap(buffer)))
    }
}

impl Deref for PageBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Heap(buffer) => buffer.bytes(),
            #[cfg(all(target_os = "linux", not(miri)))]
            Repr::Mapped(pages) => pages.bytes(),
        }
    }
}

impl DerefMut for PageBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Repr::Heap(buffer) => buffer.bytes_mut(),
            #[cfg(all(target_os = "linux", not(miri)))]
            Repr::Mapped(pages) => pages.bytes_mut(),
        }
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
#[allow(unsafe_code)]
mod mapped {
    use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

    use crate::memory::HUGE_PAGE;

    /// A mapping that starts at a huge page, so that such pages cover all but its end.
    pub struct Pages {
        start: *mut u8,
        len: usize,
    }

    // SAFETY: it owns its pages, as a `Vec<u8>` does.
    unsafe impl Send for Pages {}
    // SAFETY: as above.
    unsafe impl Sync for Pages {}

    impl Pages {
        pub fn new(len: usize) -> Option<Self> {
            let kept = len.checked_next_multiple_of(rustix::param::page_size())?;
            let (total, access) = (kept.checked_add(HUGE_PAGE)?, ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: the mapping is new, and each range below is whole pages inside it. No advice changes what
            // they hold in this process, and a refusal of any call leaves them as they are.
            unsafe {
                let mapped = mmap_anonymous(std::ptr::null_mut(), total, access, MapFlags::PRIVATE).ok()?;
                let lead = mapped.addr().next_multiple_of(HUGE_PAGE) - mapped.addr();
                let start = mapped.byte_add(lead);
                let _ = munmap(mapped, lead);
                let _ = munmap(start.byte_add(kept), HUGE_PAGE - lead);
                let _ = madvise(start, kept, Advice::LinuxHugepage);
                let _ = madvise(start, kept, Advice::LinuxWipeOnFork);
                Some(Self { start: start.cast(), len })
            }
        }

        pub fn bytes(&self) -> &[u8] {
            // SAFETY: the pages are mapped until the drop, and start as zeros.
            unsafe { std::slice::from_raw_parts(self.start, self.len) }
        }

        pub fn bytes_mut(&mut self) -> &mut [u8] {
            // SAFETY: as above, and the borrow is exclusive.
            unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            // SAFETY: these are its own pages, and no borrow of them is left.
            let _ = unsafe { munmap(self.start.cast(), self.len) };
        }
    }
}
