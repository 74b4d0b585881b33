//! Fetching the ranges of a plan in parallel, a bounded way ahead of their reader.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use treepack_core::parallel::lock;

use super::download::{Fetched, Version};
use super::failure::Failure;
use super::runtime::Task;

const CHUNK: u64 = 8 << 20;
/// Ranges that are this near share a request.
const GAP: u64 = 4 << 10;
/// How many bytes may be fetched and not read yet.
const MAX_AHEAD: u64 = 96 << 20;
const MAX_REQUESTS: usize = 96;
/// Past this, chunks that were planned and then passed over are given up.
const MAX_HELD: u64 = 160 << 20;

/// A chunk that is on its way or has come, which several threads may wait for.
pub(super) struct Request(Mutex<Result<Arrival, Failure>>);

enum Arrival {
    Awaited(Task<Fetched>),
    Here(Arc<Fetched>),
}

impl Request {
    fn start(chunk: &Chunk) -> Self {
        let unstarted = |cause: io::Error| Failure::new(cause.kind(), &cause.to_string());
        Self(Mutex::new(chunk.version.fetch(chunk.range.clone()).map(Arrival::Awaited).map_err(unstarted)))
    }

    pub fn wait(&self) -> Result<Arc<Fetched>, Failure> {
        let mut arrival = lock(&self.0);
        let outcome = match &*arrival {
            Ok(Arrival::Awaited(task)) => task.wait().map(Arc::new),
            Ok(Arrival::Here(fetched)) => Ok(fetched.clone()),
            Err(failure) => Err(failure.clone()),
        };
        *arrival = outcome.clone().map(Arrival::Here);
        outcome
    }
}

struct Chunk {
    version: Arc<Version>,
    range: Range<u64>,
    /// How many of its planned bytes have not been read.
    unread: u64,
    request: Option<Arc<Request>>,
}

#[derive(Default)]
pub(super) struct Queue(Mutex<Chunks>);

#[derive(Default)]
struct Chunks {
    /// In the plan's order.
    all: Vec<Chunk>,
    /// The numbers of those that are still wanted, by their object and start.
    wanted: BTreeMap<(usize, u64), usize>,
    started: BTreeSet<usize>,
    held: u64,
    is_frugal: bool,
}

fn key(version: &Arc<Version>, offset: u64) -> (usize, u64) {
    (Arc::as_ptr(version).addr(), offset)
}

impl Queue {
    pub fn push(&self, version: &Arc<Version>, range: Range<u64>, is_frugal: bool) {
        let mut chunks = lock(&self.0);
        chunks.is_frugal = is_frugal;
        chunks.push(version, range, 1);
    }

    /// For a reader that may go back a little, as a parser does: the chunks stay until they are pushed out.
    pub fn push_guess(&self, version: &Arc<Version>, range: Range<u64>) {
        lock(&self.0).push(version, range, 2);
    }

    pub fn has(&self, version: &Arc<Version>, range: &Range<u64>) -> bool {
        let chunks = lock(&self.0);
        range.is_empty()
            || [range.start, range.end - 1].iter().all(|&offset| chunks.find(version, offset).is_some())
    }

    /// The request for the first of these bytes, which count as read from now on.
    pub fn take(&self, version: &Arc<Version>, read: &Range<u64>) -> Option<Arc<Request>> {
        let mut chunks = lock(&self.0);
        let index = chunks.find(version, read.start)?;
        chunks.start_from(index);
        let chunk = &mut chunks.all[index];
        chunk.unread = chunk.unread.saturating_sub(read.end.min(chunk.range.end) - read.start);
        let request = chunk.request.clone();
        if chunk.unread == 0 {
            chunks.release(index);
        }
        request
    }
}

impl Chunks {
    /// A frugal plan has as many requests under way, each a quarter of the size.
    fn scaled(&self, bytes: u64) -> u64 {
        if self.is_frugal { bytes / 4 } else { bytes }
    }

    fn push(&mut self, version: &Arc<Version>, mut range: Range<u64>, times_read: u64) {
        let chunk_len = self.scaled(CHUNK);
        while !range.is_empty() {
            let is_joinable = |last: &&mut Chunk| {
                let is_near = (last.range.end..=last.range.end + GAP).contains(&range.start);
                Arc::ptr_eq(&last.version, version)
                    && is_near
                    && range.start < last.range.start + chunk_len
                    && last.request.is_none()
            };
            let last =
                self.all.len().checked_sub(1).filter(|&last| {
                    self.wanted.get(&key(version, self.all[last].range.start)) == Some(&last)
                });
            let Some(last) = last.and(self.all.last_mut()).filter(is_joinable) else {
                self.wanted.insert(key(version, range.start), self.all.len());
                self.all.push(Chunk {
                    version: version.clone(),
                    range: range.start..range.start,
                    unread: 0,
                    request: None,
                });
                continue;
            };
            last.range.end = range.end.min(last.range.start + chunk_len);
            last.unread += (last.range.end - range.start) * times_read;
            range.start = last.range.end;
        }
    }

    fn find(&self, version: &Arc<Version>, offset: u64) -> Option<usize> {
        let (_, &index) = self.wanted.range(key(version, 0)..=key(version, offset)).next_back()?;
        self.all[index].range.contains(&offset).then_some(index)
    }

    /// Starts this chunk, and as many of those after it as there is room for.
    fn start_from(&mut self, first: usize) {
        let behind = self
            .started
            .range(..first)
            .map(|&index| self.all[index].range.end - self.all[index].range.start)
            .sum::<u64>();
        let (max_ahead, max_held) = (self.scaled(MAX_AHEAD), self.scaled(MAX_HELD));
        for index in (first..self.all.len()).take(MAX_REQUESTS) {
            let chunk = &mut self.all[index];
            let len = chunk.range.end - chunk.range.start;
            if chunk.request.is_some() || chunk.unread == 0 {
                continue;
            } else if index > first && self.held - behind + len > max_ahead {
                break;
            }
            chunk.request = Some(Arc::new(Request::start(chunk)));
            self.started.insert(index);
            self.held += len;
        }
        while (self.held > max_held || self.started.len() > 4 * MAX_REQUESTS)
            && let Some(furthest) =
                self.started.first().filter(|&&oldest| oldest != first).or(self.started.last()).copied()
            && furthest != first
        {
            self.release(furthest);
        }
    }

    fn release(&mut self, index: usize) {
        let chunk = &mut self.all[index];
        self.wanted.remove(&key(&chunk.version, chunk.range.start));
        self.started.remove(&index);
        self.held -= chunk.range.end - chunk.range.start;
        (chunk.request, chunk.unread) = (None, 0);
    }
}
