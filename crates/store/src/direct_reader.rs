//! Reading past the page cache, for a file that is not in it and that will be read once.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use treepack_core::io::ReadPlan;
use treepack_core::memory::{HUGE_PAGE, PageBuffer};
use treepack_core::parallel::lock;

use crate::direct::{ALIGNMENT, is_cached, is_refusal, reopen_direct};
use crate::file_input::{read_at, read_exact_at};

/// For smaller reads, the kernel's reading ahead is worth more than its copy costs.
const MIN_DIRECT: usize = 64 << 10;
/// A range of this size is worth asking about.
const MIN_PLANNED: u64 = 1 << 20;

type Buffers = Mutex<Vec<PageBuffer>>;

#[derive(Default)]
pub(crate) struct DirectReader {
    /// It is open while a plan that has found the file cold lives.
    file: Mutex<Weak<File>>,
    buffers: OnceLock<Arc<Buffers>>,
}

impl DirectReader {
    pub fn plan(&self, file: &File, range: Range<u64>, plan: &mut ReadPlan) {
        if !plan.has_many_readers() || range.end - range.start < MIN_PLANNED {
            return;
        }
        let mut kept = lock(&self.file);
        // At random, since an earlier question may have brought its page in.
        let offset = range.start + RandomState::new().hash_one(()) % (range.end - range.start);
        let direct =
            kept.upgrade().or_else(|| (!is_cached(file, offset)).then(|| reopen_direct(file))?.map(Arc::new));
        if let Some((direct, files)) = direct.zip(plan.state::<Vec<Arc<File>>>()) {
            *kept = Arc::downgrade(&direct);
            files.push(direct);
            plan.note_cold();
        }
    }

    /// `None` if the read should go through the cache.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Option<io::Result<()>> {
        let file = (out.len() >= MIN_DIRECT).then(|| lock(&self.file).upgrade())??;
        let is_aligned =
            offset.is_multiple_of(ALIGNMENT as u64) && out.as_ptr().addr().is_multiple_of(ALIGNMENT);
        let (pages, rest) = out.split_at_mut(if is_aligned { out.len() / ALIGNMENT * ALIGNMENT } else { 0 });
        let read = match read_exact_at(&file, pages, offset) {
            Ok(()) if !rest.is_empty() => {
                let buffers = self.buffers.get_or_init(shared_buffers);
                let spare = lock(buffers).pop();
                let mut buffer = spare.or_else(|| PageBuffer::new(HUGE_PAGE).ok())?;
                let read = read_through(&file, &mut buffer, offset + pages.len() as u64, rest);
                lock(buffers).push(buffer);
                read
            }
            read => read,
        };
        Some(read).filter(|read| !read.as_ref().is_err_and(is_refusal))
    }
}

/// All open files have the same ones, which are freed with the last of those.
fn shared_buffers() -> Arc<Buffers> {
    static SHARED: Mutex<Weak<Buffers>> = Mutex::new(Weak::new());
    // A forked child may find it locked for good.
    let Ok(mut shared) = SHARED.try_lock() else { return Arc::default() };
    let buffers = shared.upgrade().unwrap_or_default();
    *shared = Arc::downgrade(&buffers);
    buffers
}

fn read_through(file: &File, buffer: &mut [u8], mut offset: u64, mut out: &mut [u8]) -> io::Result<()> {
    while !out.is_empty() {
        let lead = (offset % ALIGNMENT as u64) as usize;
        let len = (lead + out.len()).next_multiple_of(ALIGNMENT).min(buffer.len());
        // The file may end inside the last page.
        let found = match read_at(file, &mut buffer[..len], offset - lead as u64) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            found => found?.saturating_sub(lead).min(out.len()),
        };
        if found == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        out.split_off_mut(..found).unwrap_or_default().copy_from_slice(&buffer[lead..lead + found]);
        offset += found as u64;
    }
    Ok(())
}
