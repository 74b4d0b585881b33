//! Streams: queues of work that runs only when it is told to.

use std::collections::{HashMap, VecDeque};
use std::thread::ThreadId;

use crate::memory::Memory;
use crate::{Outcome, Refusal};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stream {
    /// A GPU's null stream, which takes turns with its blocking streams, the per-thread ones among them.
    Legacy(usize),
    PerThread(usize, ThreadId),
    /// A GPU and a handle. These take no turns with the null stream.
    NonBlocking(usize, usize),
    Blocking(usize, usize),
}

impl Stream {
    pub fn gpu(self) -> usize {
        let (Self::Legacy(gpu)
        | Self::PerThread(gpu, _)
        | Self::NonBlocking(gpu, _)
        | Self::Blocking(gpu, _)) = self;
        gpu
    }

    fn takes_turns_with(self, other: Self) -> bool {
        let pair = matches!(
            (self, other),
            (Self::Legacy(_), Self::PerThread(..) | Self::Blocking(..))
                | (Self::PerThread(..) | Self::Blocking(..), Self::Legacy(_))
        );
        pair && self.gpu() == other.gpu()
    }
}

/// A stream, after this many pieces of work.
#[derive(Clone, Copy)]
pub struct Point(Stream, usize);

pub enum Work {
    ToHost { from: u64, to: usize, len: usize },
    ToDevice { from: usize, to: u64, len: usize },
    Within { from: u64, to: u64, len: usize },
    Put { bytes: Vec<u8>, to: u64 },
    Fill { byte: u8, to: u64, len: usize },
    Allocate(u64),
    Free(u64),
    Wait(Point),
    Nothing,
}

impl Work {
    fn host_range(&self) -> std::ops::Range<usize> {
        match *self {
            Self::ToHost { to: start, len, .. } | Self::ToDevice { from: start, len, .. } => {
                start..start + len
            }
            _ => 0..0,
        }
    }
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Work>,
    done: usize,
}

#[derive(Default)]
pub struct Streams(HashMap<Stream, Queue>);

impl Streams {
    pub fn ends(&self) -> impl Iterator<Item = (Stream, Point)> {
        let busy = self.0.iter().filter(|(_, queue)| !queue.waiting.is_empty());
        busy.map(|(&stream, queue)| (stream, Point(stream, queue.done + queue.waiting.len())))
    }

    pub fn push(&mut self, stream: Stream, work: Work) -> Point {
        let turns = self.ends().filter(|(other, _)| stream.takes_turns_with(*other));
        let waits: Vec<_> = turns.map(|(_, end)| Work::Wait(end)).collect();
        let queue = self.0.entry(stream).or_default();
        queue.waiting.extend(waits.into_iter().chain([work]));
        Point(stream, queue.done + queue.waiting.len())
    }

    pub fn queued_host_ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.0.values().flat_map(|queue| &queue.waiting).map(Work::host_range)
    }

    /// Runs what `point` depends on, and nothing else.
    pub fn run_until(&mut self, Point(stream, count): Point, memory: &mut Memory) -> Outcome {
        while let Some(queue) = self.0.get_mut(&stream).filter(|queue| queue.done < count) {
            queue.done += 1;
            match queue.waiting.pop_front().ok_or(Refusal::Violation("it waits for work that never comes"))? {
                // SAFETY (both): the range was the caller's when it was queued, and the driver refuses to
                // free pinned memory that queued work uses.
                Work::ToHost { from, to, len } => unsafe {
                    memory.range(from, len)?.as_ptr().copy_to_nonoverlapping(to as *mut u8, len);
                },
                Work::ToDevice { from, to, len } => unsafe {
                    memory.range(to, len)?.as_mut_ptr().copy_from_nonoverlapping(from as *const u8, len);
                },
                Work::Within { from, to, len } => {
                    let bytes = memory.range(from, len)?.to_vec();
                    memory.range(to, len)?.copy_from_slice(&bytes);
                }
                Work::Put { bytes, to } => memory.range(to, bytes.len())?.copy_from_slice(&bytes),
                Work::Fill { byte, to, len } => memory.range(to, len)?.fill(byte),
                Work::Allocate(address) => memory.set_ready(address, true),
                Work::Free(address) => memory.free(address),
                Work::Wait(point) => self.run_until(point, memory)?,
                Work::Nothing => {}
            }
        }
        Ok(())
    }
}
