//! Putting arrays in a step's files, for a single process or for one rank.
//!
//! Each file of changed arrays goes to the writers as soon as it is full. The unchanged ones wait for the end, when
//! the step's health says which steps will be kept and so may be shared.

use std::cmp::Reverse;

use treepack_core::progress::{Meter, ProgressFn};
use treepack_step::{Encoding, Entry, Reader, sort_for_writing};

use super::file_jobs::{Destination, Done, FileJobs, with_file_jobs};
use super::manifest::ArrayFileEntry;
use super::sharing::Sharing;
use super::step::Step;
use crate::{Error, Result};

/// A file is full at this size. A larger array has one to itself.
const MIN_FILE_LEN: usize = 32 << 20;
/// Files grow with the state, to about this many, since a reader keeps them all open.
const FILES: usize = 96;
/// However many ranks there are, each may write as many files as it has threads for that.
const MIN_FILES_OF_A_RANK: usize = 4;

/// Gathers arrays into files.
struct Grouper<'a> {
    file_len: usize,
    entries: Vec<Entry<'a>>,
    len: usize,
}

impl<'a> Grouper<'a> {
    fn add(&mut self, entry: Entry<'a>, jobs: &mut FileJobs<'_, 'a>) {
        if entry.array.byte_len() >= self.file_len {
            return jobs.start(vec![entry], None);
        }
        self.len += entry.array.byte_len();
        self.entries.push(entry);
        if self.len >= self.file_len {
            self.close(jobs);
        }
    }

    fn close(&mut self, jobs: &mut FileJobs<'_, 'a>) {
        if std::mem::take(&mut self.len) > 0 {
            sort_for_writing(&mut self.entries);
            jobs.start(std::mem::take(&mut self.entries), None);
        }
    }
}

/// One try at a step's files of arrays.
pub(super) struct Packing<'a> {
    pub destination: Destination<'a>,
    pub ranks: usize,
    /// The newest steps in the folder, in order.
    pub steps: &'a [Step],
    pub reader: Reader<'a>,
    pub progress: Option<ProgressFn>,
}

/// The files that have been written or linked.
pub(super) struct Packed {
    pub files: Vec<ArrayFileEntry>,
    /// What was found in the files of earlier steps.
    pub damage: Vec<(Step, Error)>,
}

pub(super) struct Packer<'p, 'j, 'a> {
    jobs: &'p mut FileJobs<'j, 'a>,
    sharing: &'p mut Sharing,
    age_of: &'p dyn Fn(&Entry<'_>) -> u32,
    steps: &'p [Step],
    encoding: Encoding,
    grouper: Grouper<'a>,
    unchanged: Vec<Entry<'a>>,
}

impl Packing<'_> {
    /// Runs `pack`, which adds arrays of `total` bytes, and returns when their files are durable.
    pub fn run<'a, R>(
        self,
        total: usize,
        sharing: &mut Sharing,
        pack: impl FnOnce(&mut Packer<'_, '_, 'a>) -> Result<R>,
    ) -> Result<(R, Packed)> {
        let Self { destination, ranks, steps, reader, progress } = self;
        let (meter, age_of) = (progress.map(Meter::new), sharing.ages(steps));
        meter.iter().for_each(|meter| meter.start(0, total as u64));
        let file_len = MIN_FILE_LEN.max(total / MIN_FILES_OF_A_RANK.max(FILES / ranks));
        let (result, done) = with_file_jobs(destination, reader, meter.as_ref(), |jobs| {
            let (grouper, unchanged) = (Grouper { file_len, entries: Vec::new(), len: 0 }, Vec::new());
            let encoding = destination.encoding;
            pack(&mut Packer { jobs, sharing, age_of: &age_of, steps, encoding, grouper, unchanged })
        })?;
        let mut packed = Packed { files: Vec::new(), damage: Vec::new() };
        for Done { file, entries, was_read, damage } in done {
            sharing.note(destination.step, &file, &entries, was_read);
            packed.damage.extend(damage);
            packed.files.push(file);
        }
        meter.iter().for_each(Meter::finish);
        Ok((result, packed))
    }
}

impl<'a> Packer<'_, '_, 'a> {
    /// Fails if a file has.
    pub fn add(&mut self, entry: Entry<'a>) -> Result<()> {
        let age = (self.age_of)(&entry);
        self.sharing.note_age(&entry, age);
        if age > 0 {
            self.unchanged.push(entry)
        } else {
            self.grouper.add(entry, self.jobs)
        }
        self.jobs.check()
    }

    /// Starts the last files. `fallback` is the newest step that stays beside this one, and `may_share` says whether
    /// it still is as it was.
    pub fn finish(&mut self, fallback: Option<&Step>, may_share: impl FnOnce() -> bool) {
        let Self { jobs, sharing, age_of, steps, encoding, grouper, unchanged } = self;
        grouper.close(jobs);
        if !unchanged.is_empty() && may_share() {
            for (link, entries) in sharing.links(unchanged, *encoding, steps, fallback) {
                jobs.start(entries, Some(link));
            }
        }
        // An array that only rests between changes must not spoil a file of frozen ones.
        let class = |entry: &Entry<'_>| Reverse(age_of(entry).ilog2());
        unchanged.sort_by_cached_key(class);
        for alike in unchanged.chunk_by(|a, b| class(a) == class(b)) {
            alike.iter().for_each(|entry| grouper.add(entry.clone(), jobs));
            grouper.close(jobs);
        }
    }

    /// After [`finish`](Self::finish), every array has one.
    pub fn file_of(&self, array: &str) -> Option<&str> {
        self.jobs.file_of(array)
    }
}
