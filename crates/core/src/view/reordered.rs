//! An array that is stored in Fortran order, or with its axes in any other, as a source of C-order bytes.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::checked;
use crate::error::{Error, Result};
use crate::io::ReadPlan;
use crate::layout::{Layout, boxes};
use crate::memory::{Buffer, HUGE_PAGE};
use crate::parallel::{in_order, lock};
use crate::shared::{Shared, Word};
use crate::source::{Access, Integrity, Source};

/// How much is reordered ahead for a caller that reads in small chunks, and how much of a slice is read at once.
const BAND: usize = 16 << 20;
const CACHE_LINE: usize = 64;

pub(super) struct Reordered {
    stored: Arc<dyn Source>,
    /// Where each element is in `stored`. All of `stored` is used.
    layout: Layout,
    /// A large slice is read a band at a time. That is slower, but needs no second copy of it.
    is_slice: bool,
    /// Kept from one read to the next, until one reaches the end.
    held: Mutex<Option<Held>>,
}

#[derive(Default)]
struct Held {
    /// `None` if the array is in memory already.
    stored: Option<Buffer>,
    band: Vec<u8>,
    band_range: Range<usize>,
}

impl Reordered {
    pub fn new(stored: Arc<dyn Source>, layout: Layout, is_slice: bool) -> Self {
        Self { stored, layout, is_slice, held: Mutex::default() }
    }

    /// Fills `out` with the whole elements from `offset` on. `copy` has the stored bytes, if they were not in memory.
    fn reorder(&self, copy: Option<&Buffer>, offset: usize, out: &mut [u8]) -> Result<()> {
        let (from, to, range) = (&self.layout, &self.layout.packed(), offset..offset + out.len());
        match self.stored.access() {
            Access::Shared(Shared::U8(words)) => copy_on_threads(range, from, (words, 0), to, (out, offset)),
            Access::Shared(Shared::U16(words)) => copy_on_threads(range, from, (words, 0), to, (out, offset)),
            Access::Shared(Shared::U32(words)) => copy_on_threads(range, from, (words, 0), to, (out, offset)),
            Access::Shared(Shared::Usize(words)) => {
                copy_on_threads(range, from, (words, 0), to, (out, offset))
            }
            _ => {
                let bytes = copy.map(Buffer::bytes).or(self.stored.as_bytes()).unwrap_or_default();
                copy_on_threads(range, from, (bytes, 0), to, (out, offset))
            }
        }
    }

    /// Reads what is stored a band at a time, in order, and puts each band's elements in their places.
    fn read_in_bands(&self, out: &mut [u8]) -> Result<()> {
        let (size, shape, order) = (self.layout.item_size(), self.layout.shape(), self.layout.stored_axes());
        // With one more axis, for an array that repeats a single element.
        let stored_shape = Vec::from_iter(order.iter().map(|&axis| shape[axis]).chain([1]));
        let (band_len, total) = ((BAND / size).max(1), self.stored.len() / size);
        let mut band = Buffer::zeroed(band_len * size, 1)?;
        for first in (0..total).step_by(band_len) {
            let end = total.min(first + band_len);
            let band = &mut band.bytes_mut()[..(end - first) * size];
            self.stored.read_at(first * size, band)?;
            for stored_box in boxes(&stored_shape, first..end) {
                let mut window = Vec::from_iter(shape.iter().map(|&len| 0..len));
                order.iter().zip(stored_box).for_each(|(&axis, range)| window[axis] = range);
                let (from, to) = (self.layout.narrowed(&window), self.layout.packed().narrowed(&window));
                copy_on_threads(0..from.byte_len(), &from, (band, first * size), &to, (out, 0))?;
            }
        }
        Ok(())
    }
}

/// [`Layout::copy`], with some rows for each thread. The positions of `to` ascend.
fn copy_on_threads<W: Word>(
    range: Range<usize>,
    from: &Layout,
    stored: (&[W], usize),
    to: &Layout,
    (mut out, mut out_start): (&mut [u8], usize),
) -> Result<()> {
    let row = from.byte_len() / from.shape().into_iter().find(|&len| len > 1).unwrap_or(1);
    // A job has enough rows to use the whole of each cache line that it reads.
    let job_len = row.saturating_mul((HUGE_PAGE / row).max(CACHE_LINE.div_ceil(from.item_size())));
    let (bytes, end) = (range.len(), range.end);
    let jobs = range.step_by(job_len).map(move |start| {
        let job = start..end.min(start.saturating_add(job_len));
        let stop = to.span(job.clone()).end;
        let part = out.split_off_mut(..stop - out_start).unwrap_or_default();
        (job, (part, std::mem::replace(&mut out_start, stop)))
    });
    in_order(bytes, jobs, |(job, out)| from.copy(job, stored, to, out), Ok)
}

impl Source for Reordered {
    fn len(&self) -> usize {
        self.layout.byte_len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let is_in_memory =
            self.stored.as_bytes().is_some() || matches!(self.stored.access(), Access::Shared(_));
        if self.is_slice && !is_in_memory && out.len() == self.len() && self.stored.len() > BAND {
            return self.read_in_bands(out);
        }
        // No lock is held during the work, since the threads that it waits for may come here too.
        let mut held = lock(&self.held).take().unwrap_or_default();
        if held.stored.is_none() && !is_in_memory {
            held.stored = Some(Buffer::read(&*self.stored, 1)?);
        }
        let (end, size) = (offset + out.len(), self.layout.item_size());
        if out.len() == self.len() {
            self.reorder(held.stored.as_ref(), 0, out)?;
        } else if !out.is_empty() {
            if offset < held.band_range.start || end > held.band_range.end {
                held.band_range =
                    offset - offset % size..end.max(offset + BAND).next_multiple_of(size).min(self.len());
                held.band.reserve_exact(held.band_range.len().saturating_sub(held.band.len()));
                held.band.resize(held.band_range.len(), 0);
                self.reorder(held.stored.as_ref(), held.band_range.start, &mut held.band)?;
            }
            out.copy_from_slice(&held.band[offset - held.band_range.start..][..out.len()]);
        }
        *lock(&self.held) = (end < self.len()).then_some(held);
        Ok(())
    }

    fn integrity(&self) -> Integrity<'_> {
        Integrity::Inner(&*self.stored)
    }

    fn access(&self) -> Access<'_> {
        if self.is_slice { Access::Whole } else { Access::Sequential(self.len()) }
    }

    fn plan(&self, _: Range<usize>, plan: &mut ReadPlan) {
        self.stored.plan(0..self.stored.len(), plan);
    }

    fn slice(&self, shape: &[usize], window: &[Range<usize>]) -> Option<Arc<dyn Source>> {
        (self.layout.shape() == shape).then(|| checked(self.stored.clone(), self.layout.narrowed(window)))
    }

    fn place_error(&self, error: Error) -> Error {
        self.stored.place_error(error)
    }
}
