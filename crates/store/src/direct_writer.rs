//! Writing past the page cache, with several writes in flight.
//!
//! That spares the kernel's copy, and leaves the cache to the training data.

use std::fs::File;
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use treepack_core::memory::PageBuffer;
use treepack_core::parallel::lock;

use crate::direct::{ALIGNMENT, set_direct, write_all_at};

const BUFFER_LEN: usize = 2 << 20;
const MAX_IN_FLIGHT: usize = 4;
/// Aligned bytes of this size are worth a write of their own, which needs no copy.
const MIN_UNCOPIED: usize = 512 << 10;

/// A full buffer, and its place in the file.
type Job = (PageBuffer, u64);

/// Writes a file from its start. Dropping it waits for the writes in flight.
pub(crate) struct DirectWriter {
    file: Arc<File>,
    /// Its first `held` bytes come next in the file, at `offset`.
    buffer: PageBuffer,
    held: usize,
    offset: u64,
    /// `None` only in the drop.
    jobs: Option<Sender<Job>>,
    queue: Arc<Mutex<Receiver<Job>>>,
    report: Sender<io::Result<PageBuffer>>,
    done: Mutex<Receiver<io::Result<PageBuffer>>>,
    threads: Vec<JoinHandle<()>>,
    in_flight: usize,
}

impl DirectWriter {
    /// `None` if the file system has no direct I/O.
    pub fn start(file: &File) -> Option<Self> {
        let (file, buffer) = (Arc::new(file.try_clone().ok()?), PageBuffer::new(BUFFER_LEN).ok()?);
        set_direct(&file, true).ok()?;
        let ((jobs, queue), (report, done)) = (channel(), channel());
        let (jobs, queue, done) = (Some(jobs), Arc::new(Mutex::new(queue)), Mutex::new(done));
        Some(Self {
            file,
            buffer,
            held: 0,
            offset: 0,
            jobs,
            queue,
            report,
            done,
            threads: Vec::new(),
            in_flight: 0,
        })
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let lead = self.held.next_multiple_of(ALIGNMENT) - self.held;
        if bytes.len() >= lead + MIN_UNCOPIED && (bytes.as_ptr().addr() + lead).is_multiple_of(ALIGNMENT) {
            self.copy(&bytes[..lead])?;
            self.write_held()?;
            let (pages, rest) = bytes[lead..].split_at((bytes.len() - lead) / ALIGNMENT * ALIGNMENT);
            // The kernel splits a large write, and has all its parts in flight.
            write_all_at(&self.file, pages, self.offset)?;
            self.offset += pages.len() as u64;
            bytes = rest;
        }
        self.copy(bytes)
    }

    /// Waits for every write, and leaves the file as an ordinary one.
    pub fn finish(mut self) -> io::Result<()> {
        while self.in_flight > 0 {
            self.next_done()?;
        }
        let (pages, rest) = self.buffer[..self.held].split_at(self.held / ALIGNMENT * ALIGNMENT);
        write_all_at(&self.file, pages, self.offset)?;
        set_direct(&self.file, false)?;
        write_all_at(&self.file, rest, self.offset + pages.len() as u64)
    }

    fn copy(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let part = bytes.split_off(..bytes.len().min(BUFFER_LEN - self.held)).unwrap_or_default();
            self.buffer[self.held..][..part.len()].copy_from_slice(part);
            self.held += part.len();
            if self.held == BUFFER_LEN {
                self.send_buffer()?;
            }
        }
        Ok(())
    }

    fn write_held(&mut self) -> io::Result<()> {
        write_all_at(&self.file, &self.buffer[..self.held], self.offset)?;
        self.offset += std::mem::take(&mut self.held) as u64;
        Ok(())
    }

    fn send_buffer(&mut self) -> io::Result<()> {
        let next = match self.add_thread() {
            Some(buffer) => buffer,
            None if self.in_flight == 0 => return self.write_held(),
            None => self.next_done()?,
        };
        let job = (std::mem::replace(&mut self.buffer, next), self.offset);
        self.jobs.iter().zip([job]).try_for_each(|(jobs, job)| jobs.send(job)).map_err(|_| gone())?;
        self.in_flight += 1;
        self.offset += std::mem::take(&mut self.held) as u64;
        Ok(())
    }

    /// With one more buffer. `None` if there are enough, or the process has no room for more.
    fn add_thread(&mut self) -> Option<PageBuffer> {
        let buffer = (self.threads.len() < MAX_IN_FLIGHT).then(|| PageBuffer::new(BUFFER_LEN))?.ok()?;
        let (file, queue, report) = (self.file.clone(), self.queue.clone(), self.report.clone());
        let work = move || {
            let next_job = || lock(&queue).recv();
            while let Ok((buffer, offset)) = next_job() {
                drop(report.send(write_all_at(&file, &buffer, offset).map(|()| buffer)));
            }
        };
        self.threads.push(thread::Builder::new().name("treepack-write".into()).spawn(work).ok()?);
        Some(buffer)
    }

    fn next_done(&mut self) -> io::Result<PageBuffer> {
        self.in_flight -= 1;
        lock(&self.done).recv().map_err(|_| gone())?
    }
}

fn gone() -> io::Error {
    io::Error::other("the thread that writes has ended")
}

impl Drop for DirectWriter {
    fn drop(&mut self) {
        self.jobs = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl std::fmt::Debug for DirectWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DirectWriter").field("offset", &self.offset).finish_non_exhaustive()
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    fn pattern(len: usize) -> PageBuffer {
        let (mut bytes, unit) =
            (PageBuffer::new(len).unwrap(), Vec::from_iter((0..251 * 64).map(|at| (at % 251) as u8)));
        bytes.chunks_mut(unit.len()).for_each(|chunk| chunk.copy_from_slice(&unit[..chunk.len()]));
        bytes
    }

    #[test]
    fn any_mix_of_aligned_and_other_writes_gives_the_same_file() {
        let (bytes, file) = (pattern(13 << 20), tempfile::NamedTempFile::new().unwrap());
        let Some(mut writer) = DirectWriter::start(file.as_file()) else {
            return eprintln!("SKIPPED: the temporary folder has no direct I/O");
        };
        // Straight from memory; the same after a part of a page; more than all the buffers hold; nothing; a tail.
        let writes = [0..1 << 20, 0..100, 100..600_000, 1..13 << 20, 0..0, 0..3 << 20, 7..5000];
        writes.iter().for_each(|range| writer.write(&bytes[range.clone()]).unwrap());
        writer.finish().unwrap();
        assert!(std::fs::read(file).unwrap() == writes.map(|range| &bytes[range]).concat());
    }

    #[test]
    fn a_write_that_the_file_system_refuses_goes_through_the_cache() {
        let (bytes, file) = (pattern(1 << 20), tempfile::NamedTempFile::new().unwrap());
        let _ = set_direct(file.as_file(), true);
        write_all_at(file.as_file(), &bytes[1..1000], 0).unwrap();
        assert_eq!(std::fs::read(file).unwrap(), bytes[1..1000]);
    }
}
