//! The way to the data of a tree's arrays, some of which only `Serialize` can lend.

use treepack_core::io::{Sink, WriterSink};
use treepack_core::progress::{Meter, ProgressFn};
use treepack_core::remote::Barrier;
use treepack_core::{Error, Limits, Result};

use super::raw::{Framing, Raw};
use super::stream::{Output, Stream};
use super::template::Hole;
use crate::loan::ArrayRef;
use crate::tree::Array;

/// Takes the next array that the tree awaits.
pub(crate) type Lend<'a> = &'a mut dyn FnMut(&ArrayRef<'_>) -> Result<()>;
/// Lends each awaited array in turn. Fails if the value is no longer the same tree.
pub(crate) type Replay<'a> = &'a dyn Fn(Lend<'_>) -> Result<()>;

/// Brings the data of a tree's arrays to a sink: from memory, from a file, from a device, or from `Serialize`.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Feed<'a> {
    pub(crate) replay: Option<Replay<'a>>,
    pub(crate) barrier: &'a Barrier,
    pub(crate) progress: Option<&'a ProgressFn>,
    /// What the writer must check, so that what it writes can be loaded.
    pub limits: &'a Limits,
}

impl Feed<'_> {
    /// Writes these arrays of the tree, and returns their size. Each move back in the tree's order costs one
    /// more run of `Serialize`.
    pub fn send(&self, arrays: &[&Array], framing: &mut dyn Framing, sink: &mut dyn Sink) -> Result<u64> {
        let total = arrays.iter().fold(0u64, |total, array| total.saturating_add(array.byte_len() as u64));
        let meter = self.meter(total);
        let mut output = Raw::new(framing, sink, meter.as_ref());
        let holes: Vec<_> = arrays.iter().enumerate().map(|(at, array)| Hole { at, array }).collect();
        self.fill(&holes, &mut output).map(|()| total)
    }

    /// For holes that may be any of the tree's arrays, in any order.
    pub(super) fn fill(&self, holes: &[Hole<'_>], output: &mut dyn Output) -> Result<()> {
        let mut stream = Stream::new(holes, output, self.barrier);
        let mut turns = holes.iter().filter_map(|hole| hole.array.awaited_turn()).peekable();
        while let Some(&first) = turns.peek() {
            let mut offered = 0..;
            self.replay(&mut |array| match offered.next().and_then(|turn| turns.next_if_eq(&turn)) {
                Some(_) => array.with_source(|source| stream.lend(source)),
                None => Ok(()),
            })?;
            if offered.start <= first {
                return Err(Error::invalid("an array of the document was never lent"));
            }
        }
        stream.finish()
    }

    /// Like [`send`](Self::send), but only the framing sees the arrays, and no progress is reported.
    pub fn scan(&self, arrays: &[&Array], framing: &mut dyn Framing) -> Result<()> {
        self.quiet().send(arrays, framing, &mut WriterSink(std::io::sink())).map(drop)
    }

    /// The same feed, which reports no progress.
    #[must_use]
    pub fn quiet(self) -> Self {
        Self { progress: None, ..self }
    }

    fn replay(&self, lend: Lend<'_>) -> Result<()> {
        self.replay.map_or(Ok(()), |replay| replay(lend))
    }

    #[inline]
    pub(super) fn meter(&self, total: u64) -> Option<Meter> {
        self.progress.cloned().map(Meter::new).inspect(|meter| meter.start(0, total))
    }
}
