//! A CUDA driver with two GPUs that do not exist. The real cudarc runs on it unchanged.
//!
//! It refuses much that a GPU lets pass, and counts each such call as a violation. It runs no kernels.

mod api;
mod control;
mod memory;
mod streams;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use crate::control::{Counts, Live, Report, Settings};
use crate::memory::Memory;
use crate::streams::{Point, Stream, Streams, Work};

const GPUS: usize = 2;

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const STUB_LIBRARY: u32 = 34;
const NO_DEVICE: u32 = 100;
const LAUNCH_FAILED: u32 = 719;

enum Refusal {
    /// A sound call that the driver cannot serve.
    Code(u32),
    Violation(&'static str),
}

type Outcome<T = ()> = Result<T, Refusal>;

#[derive(Default)]
struct Driver {
    settings: Settings,
    counts: Counts,
    threads: HashSet<ThreadId>,
    context_holds: [usize; GPUS],
    memory: Memory,
    work: Streams,
    handles_used: usize,
    /// By handle.
    streams: HashMap<usize, Stream>,
    /// Each with its GPU.
    events: HashMap<usize, (usize, Option<Point>)>,
}

thread_local!(static CURRENT: Cell<Option<usize>> = const { Cell::new(None) });

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs one call of the API, and gives its result code.
fn call(name: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> u32 {
    let mut driver = driver();
    driver.counts.calls += 1;
    driver.threads.insert(thread::current().id());
    let Settings { failing_call, failure_is_sticky, .. } = driver.settings;
    let calls = driver.counts.calls;
    if calls == failing_call {
        driver.counts.failed_call.iter_mut().zip(name.bytes()).for_each(|(place, letter)| *place = letter);
    }
    let fails = failing_call > 0 && (calls == failing_call || (calls > failing_call && failure_is_sticky));
    // A release that fails still releases, since its caller can do nothing about it.
    let is_release = ["Free", "Destroy", "Release", "Unregister"].iter().any(|verb| name.contains(verb));
    match if fails && !is_release { Ok(()) } else { body(&mut driver) } {
        _ if fails => LAUNCH_FAILED,
        Ok(()) => 0,
        Err(Refusal::Code(code)) => code,
        Err(Refusal::Violation(what)) => {
            eprintln!("stand-in driver: {name}: {what}");
            driver.counts.violations += 1;
            INVALID_VALUE
        }
    }
}

impl Driver {
    fn current_gpu(&self) -> Outcome<usize> {
        let gpu = CURRENT.get().filter(|&gpu| self.context_holds[gpu] > 0);
        gpu.ok_or(Refusal::Violation("the thread has no live context"))
    }

    fn new_handle(&mut self) -> usize {
        self.handles_used += 1;
        0x1000 + self.handles_used
    }

    /// A stream of the current context.
    fn stream(&self, handle: usize) -> Outcome<Stream> {
        match (handle, self.current_gpu()?) {
            (0 | 1, gpu) => Ok(Stream::Legacy(gpu)),
            (2, gpu) => Ok(Stream::PerThread(gpu, thread::current().id())),
            (_, gpu) => (self.streams.get(&handle).copied().filter(|stream| stream.gpu() == gpu))
                .ok_or(Refusal::Violation("the stream is not one of the current context")),
        }
    }

    fn queue(&mut self, stream: Stream, work: Work) -> Outcome<Point> {
        let end = self.work.push(stream, work);
        if self.settings.is_eager {
            self.run_until(end)?;
        }
        Ok(end)
    }

    fn run_until(&mut self, point: Point) -> Outcome {
        self.work.run_until(point, &mut self.memory)
    }

    fn run_all(&mut self, gpu: Option<usize>) -> Outcome {
        let ends = self.work.ends().filter(|(stream, _)| gpu.is_none_or(|gpu| gpu == stream.gpu()));
        ends.collect::<Vec<_>>().into_iter().try_for_each(|(_, end)| self.run_until(end))
    }

    /// Whether a copy can use the range while the host goes on.
    fn is_pinned(&mut self, stream: Stream, address: usize, len: usize) -> Outcome<bool> {
        let is_pinned = self.memory.is_pinned(stream.gpu(), address, len)?;
        self.counts.unaligned_copies += usize::from(is_pinned && !address.is_multiple_of(128));
        Ok(is_pinned)
    }

    fn copy_to_host(&mut self, stream: Stream, from: u64, to: usize, len: usize) -> Outcome {
        self.memory.check(stream.gpu(), from, len)?;
        let is_pinned = self.is_pinned(stream, to, len)?;
        let end = self.queue(stream, Work::ToHost { from, to, len })?;
        // As on a GPU, a copy to ordinary memory ends before the call does.
        if is_pinned { Ok(()) } else { self.run_until(end) }
    }

    fn pin<T>(&mut self, pin: impl FnOnce(&mut Memory, usize) -> Outcome<T>) -> Outcome<T> {
        let gpu = self.current_gpu()?;
        if self.settings.refuses_pinning {
            return Err(Refusal::Code(OUT_OF_MEMORY));
        }
        let pinned = pin(&mut self.memory, gpu)?;
        self.counts.pinned_allocations += 1;
        self.counts.peak_pinned_bytes = self.counts.peak_pinned_bytes.max(self.memory.pinned_bytes());
        Ok(pinned)
    }

    fn unpin(&mut self, start: usize, is_own: bool) -> Outcome {
        let pinned = self.memory.pinned.get(&start).filter(|pinned| pinned.own.is_some() == is_own);
        let len = pinned.ok_or(Refusal::Violation("it is not pinned in that way"))?.len;
        if self.work.queued_host_ranges().any(|range| (start..start + len).contains(&range.start)) {
            return Err(Refusal::Violation("a queued copy uses it"));
        }
        self.memory.pinned.remove(&start);
        Ok(())
    }

    fn allocate(&mut self, gpu: usize, len: usize) -> Outcome<u64> {
        let capacity = self.settings.capacity;
        if capacity > 0 && self.memory.device_bytes(Some(gpu)) + len > capacity {
            return Err(Refusal::Code(OUT_OF_MEMORY));
        }
        self.counts.device_allocations += 1;
        Ok(self.memory.allocate(gpu, len))
    }
}

/// Takes new settings, and starts the counts again.
#[unsafe(no_mangle)]
extern "C" fn stand_in_configure(settings: Settings) {
    let mut driver = driver();
    (driver.settings, driver.counts) = (settings, Counts::default());
    driver.memory.shares_host_memory = settings.shares_host_memory;
    driver.threads.clear();
}

/// Turns on one of the settings that a test in Python needs. False if there is none of that name.
///
/// # Safety
///
/// `name` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_turn_on(name: *const c_char) -> bool {
    let mut settings = driver().settings;
    // SAFETY: the caller has vouched for it.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"is_stub" => settings.is_stub = true,
        b"refuses_pinning" => settings.refuses_pinning = true,
        b"shares_host_memory" => settings.shares_host_memory = true,
        _ => return false,
    }
    stand_in_configure(settings);
    true
}

/// With `finishes`, it first runs all queued work, as a GPU would in time.
#[unsafe(no_mangle)]
extern "C" fn stand_in_report(finishes: bool) -> Report {
    let mut driver = driver();
    while let Some(Err(_)) = finishes.then(|| driver.run_all(None)) {
        eprintln!("stand-in driver: queued work uses memory that is not there");
        driver.counts.violations += 1;
    }
    let live = Live {
        device_bytes: driver.memory.device_bytes(None),
        pinned_bytes: driver.memory.pinned_bytes(),
        streams: driver.streams.len(),
        events: driver.events.len(),
        context_holds: driver.context_holds.iter().sum(),
    };
    let counts = Counts { calling_threads: driver.threads.len(), ..driver.counts };
    Report { live, counts, queued_bytes: driver.work.queued_host_ranges().map(|range| range.len()).sum() }
}
