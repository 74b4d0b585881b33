//! The threads that write or link a step's files of arrays, several at once.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use treepack_core::parallel::{lock, work_alone};
use treepack_core::progress::Meter;
use treepack_step::{ArrayFile, Encoding, Entry, Reader, Summary, write_file};
use treepack_store::{Location, Unsynced};

use super::files::is_damage;
use super::manifest::ArrayFileEntry;
use super::sharing::Link;
use super::step::Step;
use super::step_store::Staging;
use crate::{Error, Result};

/// They mostly wait for the disk. A bucket gets half as many, since each upload holds its parts in memory.
const THREADS: usize = 4;

/// Where the files go, and what they are like.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub staging: &'a Staging,
    pub step: u64,
    /// `None` outside a job.
    pub rank: Option<usize>,
    pub encoding: Encoding,
}

struct Job<'a> {
    name: String,
    entries: Vec<Entry<'a>>,
    link: Option<Link>,
}

pub(super) struct Done<'a> {
    pub file: ArrayFileEntry,
    pub entries: Vec<Entry<'a>>,
    /// Whether it was read back.
    pub was_read: bool,
    /// The step whose file turned out to be damaged, and was not shared.
    pub damage: Option<(Step, Error)>,
}

/// What the threads share.
struct Work<'w, 'a> {
    destination: Destination<'w>,
    meter: Option<&'w Meter>,
    queue: Mutex<Receiver<Job<'a>>>,
    /// `None` after a failure, which stops the jobs that have not begun.
    done: Mutex<Option<Vec<Done<'a>>>>,
    failure: Mutex<Option<Error>>,
    unsynced: Mutex<Vec<(Location, Unsynced)>>,
}

pub(super) struct FileJobs<'j, 'a> {
    work: &'j Work<'j, 'a>,
    sender: Sender<Job<'a>>,
    add_thread: &'j dyn Fn(usize),
    names: Vec<String>,
    /// The number of each array's file, by the array's name.
    numbers: HashMap<&'a str, usize>,
}

/// Runs `plan`, which starts the jobs, waits for them, and syncs their files. They come back in the order of their files' names.
pub(super) fn with_file_jobs<'a, R>(
    destination: Destination<'_>,
    reader: Reader<'_>,
    meter: Option<&Meter>,
    plan: impl FnOnce(&mut FileJobs<'_, 'a>) -> Result<R>,
) -> Result<(R, Vec<Done<'a>>)> {
    let ((sender, queue), done) = (channel(), Mutex::new(Some(Vec::new())));
    let work = Work {
        destination,
        meter,
        queue: Mutex::new(queue),
        done,
        failure: Mutex::default(),
        unsynced: Mutex::default(),
    };
    let max_threads = match reader {
        Reader::Live(_) => 0,
        Reader::Fixed if destination.staging.folder.is_remote() => THREADS / 2,
        Reader::Fixed => THREADS,
    };
    let planned = thread::scope(|scope| {
        let has_thread = std::cell::Cell::new(false);
        let run = || {
            work_alone();
            work.run_all(Reader::Fixed);
        };
        let add_thread = |count: usize| {
            let builder = thread::Builder::new().name("treepack-files".into());
            if count < max_threads && builder.spawn_scoped(scope, run).is_ok() {
                has_thread.set(true);
            }
        };
        let (names, numbers) = Default::default();
        let planned = plan(&mut FileJobs { work: &work, sender, add_thread: &add_thread, names, numbers });
        let planned = planned.map_err(|error| work.fail(error));
        if !has_thread.get() {
            work.run_all(reader);
        }
        planned
    });
    let outcome = planned.ok().zip(lock(&work.done).take());
    let (planned, mut done) = outcome.ok_or_else(|| lock(&work.failure).take().unwrap_or_else(stopped))?;
    for (location, written) in lock(&work.unsynced).drain(..) {
        written.sync().map_err(|error| error.in_file(Some(location.path())))?;
    }
    done.sort_by(|a, b| a.file.name.cmp(&b.file.name));
    Ok((planned, done))
}

fn stopped() -> Error {
    Error::invalid("the save was stopped")
}

impl<'a> FileJobs<'_, 'a> {
    /// Links the next file if it can, and otherwise writes it.
    pub fn start(&mut self, entries: Vec<Entry<'a>>, link: Option<Link>) {
        let (number, Destination { staging, rank, encoding, .. }) = (self.names.len(), self.work.destination);
        let rank = rank.map_or(String::new(), |rank| format!("-{rank:05}"));
        let name = format!("arrays{}{rank}-{number:05}.{}", staging.suffix, encoding.extension());
        self.numbers.extend(entries.iter().map(|entry| (entry.name, number)));
        self.names.push(name.clone());
        // The queue outlives the sender.
        let _ = self.sender.send(Job { name, entries, link });
        (self.add_thread)(number);
    }

    /// Fails if a job has. That job's error is the one that is returned in the end.
    pub fn check(&self) -> Result<()> {
        lock(&self.work.done).as_ref().map(drop).ok_or_else(stopped)
    }

    pub fn file_of(&self, array: &str) -> Option<&str> {
        self.numbers.get(array).map(|&number| &*self.names[number])
    }
}

impl<'a> Work<'_, 'a> {
    fn fail(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
        *lock(&self.done) = None;
    }

    fn run_all(&self, reader: Reader<'_>) {
        let next_job = || lock(&self.queue).recv().ok().filter(|_| lock(&self.done).is_some());
        while let Some(job) = next_job() {
            match self.run(job, reader) {
                Ok(done) => lock(&self.done).iter_mut().zip([done]).for_each(|(all, done)| all.push(done)),
                Err(error) => self.fail(error),
            }
        }
    }

    fn run(&self, Job { name, entries, link }: Job<'a>, reader: Reader<'_>) -> Result<Done<'a>> {
        let Destination { staging, step, rank, encoding } = self.destination;
        let (location, mut shared, mut damage) = (staging.folder.join(&name), None, None);
        if let Some(link) = link {
            let checked = link.source().link_to(&location).map(|()| check_link(&location, &link));
            match checked {
                Ok(Ok(())) => shared = Some(link),
                Ok(Err(cause)) if is_damage(&cause) => {
                    let cause = Error::new(cause.kind(), cause.message()).in_file(Some(link.source().path()));
                    damage = Some((link.donor, cause));
                }
                Err(cause) if is_damage(&cause) => damage = Some((link.donor, cause)),
                Ok(Err(cause)) | Err(cause) => {
                    tracing::debug!(cause = %format_args!("{cause:#}"), "a file is written, since it cannot be shared");
                }
            }
            shared.is_none().then(|| location.remove_file()).transpose()?;
        }
        let (file, was_read) = match shared {
            Some(link) => (ArrayFileEntry { name, rank, ..link.file }, link.reads_back),
            None => {
                let (Summary { bytes, hash }, written) = write_file(&location, &entries, encoding, reader)?;
                lock(&self.unsynced).push((location, written));
                (ArrayFileEntry { name, bytes, hash, written_at: step, rank }, false)
            }
        };
        self.meter
            .inspect(|meter| meter.advance(entries.iter().map(|entry| entry.array.byte_len() as u64).sum()));
        Ok(Done { file, entries, was_read, damage })
    }
}

/// Through the new name, so that a bucket's copy is checked too. The size and the header always are.
fn check_link(location: &Location, link: &Link) -> Result<()> {
    let file = ArrayFile::open(location, Some(link.file.summary()), true)?;
    if link.reads_back { file.verify_past_cache() } else { Ok(()) }
}
