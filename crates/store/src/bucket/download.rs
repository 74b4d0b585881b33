//! Reading ranges of one version of an object.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use object_store::{GetOptions, ObjectStoreExt, PutPayload};
use treepack_core::io::{Input, ReadPlan};
use treepack_core::parallel::lock;
use treepack_core::{Error, Result};

use super::client::Object;
use super::failure::Failure;
use super::read_ahead::Queue;
use super::retry::{Attempt, Pace};
use super::runtime::{Task, run};

/// A request costs more than this many bytes do, and a header is read in several small reads.
const MIN_READ: u64 = 8 << 10;
const RECENT_READS: usize = 4;
/// After this many bytes have been read in order with no plan, reading ahead starts.
const STREAK: u64 = 512 << 10;
/// With a round trip this long, short jumps are read through: those that parallel requests cover in one.
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(10);
const BYTES_PER_MILLISECOND: u64 = 400 << 10;
/// That starts after this many requests in a row, since a header and its data take a few too.
const JUMPS: usize = 4;

/// The object as it was when it was opened. Reading fails once it has been replaced.
pub(super) struct Version {
    object: Object,
    e_tag: Option<String>,
}

/// Bytes from `start` on, in the frames in which they arrived.
pub(super) struct Fetched {
    start: u64,
    frames: PutPayload,
}

impl Fetched {
    fn range(&self) -> Range<u64> {
        self.start..self.start + self.frames.content_length() as u64
    }

    /// Fills as much of `out` as it has from `offset` on, and says how much that is.
    fn copy(&self, offset: u64, mut out: &mut [u8]) -> usize {
        let (mut skip, wanted) = ((offset - self.start) as usize, out.len());
        for frame in &self.frames {
            let bytes = frame.get(skip..).unwrap_or_default();
            skip = skip.saturating_sub(frame.len());
            let part = out.split_off_mut(..bytes.len().min(out.len())).unwrap_or_default();
            part.copy_from_slice(&bytes[..part.len()]);
        }
        wanted - out.len()
    }
}

impl Version {
    pub fn fetch(self: &Arc<Self>, range: Range<u64>) -> io::Result<Task<Fetched>> {
        let e_tag = self.e_tag.clone();
        Task::start(self.object.clone().request(Pace::Download, move |attempt| {
            let (e_tag, range) = (e_tag.clone(), range.clone());
            async move {
                let options =
                    GetOptions::default().with_if_match(e_tag.clone()).with_range(Some(range.clone()));
                let response =
                    within(attempt.timeout, attempt.store.get_opts(&attempt.key, options)).await??;
                // Not every server heeds the condition.
                let is_same = response.meta.e_tag == e_tag;
                let fetched =
                    Fetched { start: range.start, frames: collect(response, attempt.timeout).await? };
                if is_same && fetched.range() == range { Ok(fetched) } else { Err(Failure::replaced()) }
            }
        }))
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = T>) -> Result<T, Failure> {
    tokio::time::timeout(timeout, work).await.map_err(|_| Failure::timed_out(timeout))
}

/// It may take any time, as long as bytes keep coming.
async fn collect(response: object_store::GetResult, timeout: Duration) -> Result<PutPayload, Failure> {
    let (mut stream, mut frames) = (response.into_stream(), Vec::new());
    while let Some(frame) = within(timeout, stream.try_next()).await?? {
        frames.push(frame);
    }
    Ok(frames.into_iter().collect())
}

pub(super) struct Download {
    version: Arc<Version>,
    size: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    plans: Vec<Weak<Queue>>,
    recent: VecDeque<Arc<Fetched>>,
    streak: Streak,
    /// The shortest that has been seen.
    round_trip: Duration,
}

/// Unplanned reads that follow each other, as in a search for the end of a string.
#[derive(Default)]
struct Streak {
    span: Range<u64>,
    requests: usize,
    planned_until: u64,
    queue: Arc<Queue>,
}

impl Download {
    pub fn open(object: Object) -> io::Result<Self> {
        if object.key.as_ref().is_empty() {
            return Err(ErrorKind::IsADirectory.into());
        }
        let start = Instant::now();
        let (meta, frames) =
            run(object.clone().request(Pace::Download, async |Attempt { store, key, timeout, .. }| {
                match within(
                    timeout,
                    store.get_opts(&key, GetOptions::default().with_range(Some(0..MIN_READ))),
                )
                .await?
                {
                    Ok(response) => Ok((response.meta.clone(), collect(response, timeout).await?)),
                    // An empty object has no range.
                    Err(error) if is_range_error(&error) => {
                        Ok((within(timeout, store.head(&key)).await??, PutPayload::new()))
                    }
                    Err(error) => Err(error.into()),
                }
            }))?;
        let recent = [Arc::new(Fetched { start: 0, frames })].into();
        let state = State { recent, round_trip: start.elapsed(), ..State::default() };
        Ok(Self {
            version: Arc::new(Version { object, e_tag: meta.e_tag }),
            size: meta.size,
            state: state.into(),
        })
    }

    /// Returns bytes that include the start of `wanted`: from a plan, from a recent read, or from a new request.
    fn fetch(&self, wanted: Range<u64>) -> io::Result<Arc<Fetched>> {
        let plans: Vec<_> = lock(&self.state).plans.iter().filter_map(Weak::upgrade).collect();
        let mut planned = plans.iter().find_map(|queue| queue.take(&self.version, &wanted));
        if planned.is_none() {
            let mut state = lock(&self.state);
            if let Some(fetched) = state.recent.iter().find(|fetched| fetched.range().contains(&wanted.start))
            {
                return Ok(fetched.clone());
            }
            let round_trip =
                Some(state.round_trip).filter(|&time| time >= SLOW_ROUND_TRIP).unwrap_or_default();
            let reach = round_trip.as_millis().min(100) as u64 * BYTES_PER_MILLISECOND;
            planned = state.streak.extend(self, &wanted, reach).take(&self.version, &wanted);
        }
        if let Some(request) = planned {
            return Ok(request.wait()?);
        }
        let range = wanted.start..wanted.end.max(wanted.start + MIN_READ).min(self.size);
        let start = Instant::now();
        let fetched = Arc::new(self.version.fetch(range.clone())?.wait()?);
        let mut state = lock(&self.state);
        state.round_trip = state.round_trip.min(start.elapsed());
        state.streak.requests += 1;
        if range.end > wanted.end {
            state.recent.push_front(fetched.clone());
            state.recent.truncate(RECENT_READS);
        }
        Ok(fetched)
    }
}

fn is_range_error(error: &object_store::Error) -> bool {
    let text = error.to_string();
    ["status code: 416", "non-partial response", "Content-Range", "Requested range"]
        .iter()
        .any(|mark| text.contains(mark))
}

impl Streak {
    /// Keeps half the streak's length planned ahead, so that little is wasted when it ends.
    ///
    /// A jump of up to `reach` bytes does not end it.
    fn extend(&mut self, download: &Download, read: &Range<u64>, reach: u64) -> &Queue {
        let len = self.span.end - self.span.start;
        let is_jumping = reach > 0 && self.requests >= JUMPS;
        let ahead = (len / 2).max(if is_jumping { 8 * reach } else { 0 });
        // Several threads take their turns a little out of order.
        let slack = (len / 8).max(MIN_READ).max(reach);
        if read.start < self.span.start || read.start > self.span.end + slack {
            *self = Self { span: read.clone(), ..Self::default() };
        } else if (is_jumping || (reach == 0 && len >= STREAK)) && read.end + ahead / 2 > self.planned_until {
            let from = self.planned_until.max(read.start);
            self.planned_until = (read.end + ahead).min(download.size).max(from);
            self.queue.push_guess(&download.version, from..self.planned_until);
        }
        self.span.end = self.span.end.max(read.end);
        &self.queue
    }
}

impl Input for Download {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        if offset.checked_add(out.len() as u64).is_none_or(|end| end > self.size) {
            return Err(Error::new(treepack_core::ErrorKind::Truncated, "a read went past the end"));
        }
        while !out.is_empty() {
            let fetched = self.fetch(offset..offset + out.len() as u64).map_err(|cause| match cause.kind() {
                ErrorKind::NotFound => {
                    Failure::new(ErrorKind::NotFound, "the object was removed while it was open").into()
                }
                _ => cause,
            });
            let copied = fetched.map_err(|cause| Error::io("cannot read", cause))?.copy(offset, out);
            (offset, out) = (offset + copied as u64, &mut out[copied..]);
        }
        Ok(())
    }

    fn plan(&self, range: Range<u64>, plan: &mut ReadPlan) {
        let mut state = lock(&self.state);
        state.streak = Streak::default();
        state.plans.retain(|queue| queue.strong_count() > 0);
        // A plan that is made inside another adds nothing.
        let is_planned =
            state.plans.iter().filter_map(Weak::upgrade).any(|queue| queue.has(&self.version, &range));
        let is_cached = state
            .recent
            .iter()
            .any(|fetched| fetched.start <= range.start && range.end <= fetched.range().end);
        let is_frugal = plan.is_frugal();
        let Some(queue) = plan.state::<Arc<Queue>>().filter(|_| !is_planned && !is_cached) else { return };
        if !state.plans.iter().any(|known| known.as_ptr() == Arc::as_ptr(queue)) {
            state.plans.push(Arc::downgrade(queue));
        }
        queue.push(&self.version, range, is_frugal);
    }

    fn is_remote(&self) -> bool {
        true
    }
}
