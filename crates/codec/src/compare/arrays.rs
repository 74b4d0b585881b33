//! Comparing the data of two arrays of one dtype and shape, a chunk at a time.

use std::fmt::{self, Display};

use crc32fast::Hasher;
use treepack_core::Result;
use treepack_core::dtype::{Number, Numeric};
use treepack_core::shape::Shape;
use treepack_core::source::{RunningChecksum, scan};

use crate::tree::Array;

#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

impl Tolerance {
    /// The distance between two numbers whose bits differ, and whether it is tolerated.
    #[inline]
    pub fn judge(tolerance: Option<Self>, a: Number, b: Number) -> (f64, bool) {
        let gap = |a: f64, b: f64| if a == b || (a.is_nan() && b.is_nan()) { 0.0 } else { (a - b).abs() };
        let (error, size) = match (a, b) {
            (Number::Int(a), Number::Int(b)) => (a.abs_diff(b) as f64, b.unsigned_abs() as f64),
            (Number::Complex(a_re, a_im), Number::Complex(b_re, b_im)) => {
                (gap(a_re, b_re).hypot(gap(a_im, b_im)), b_re.hypot(b_im))
            }
            _ => (gap(a.parts().0, b.parts().0), b.parts().0.abs()),
        };
        let within =
            |bound: Self| error == 0.0 || (error.is_finite() && error <= bound.atol + bound.rtol * size);
        (error, tolerance.is_some_and(within))
    }
}

/// The elements that differ, in one chunk or in the whole array.
#[derive(Default)]
struct Tally {
    differing: usize,
    tolerated: usize,
    first_and_last: Option<(usize, usize)>,
    /// The error and the element. NaN is the largest of all.
    largest: Option<(f64, usize)>,
}

impl Tally {
    fn of_numbers(numeric: Numeric, tolerance: Option<Tolerance>, offset: usize, a: &[u8], b: &[u8]) -> Self {
        let mut tally = Self::default();
        let pairs = a.chunks_exact(numeric.size).zip(b.chunks_exact(numeric.size));
        for (element, (a, b)) in (offset / numeric.size..).zip(pairs).filter(|(_, (a, b))| a != b) {
            let (error, tolerated) = Tolerance::judge(tolerance, numeric.read(a), numeric.read(b));
            tally.merge(&Self {
                tolerated: tolerated.into(),
                largest: Some((error.abs(), element)),
                ..Self::one(element)
            });
        }
        tally
    }

    fn of_bytes(item_size: usize, offset: usize, a: &[u8], b: &[u8]) -> Self {
        let mut tally = Self::default();
        for (at, _) in (offset..).zip(a.iter().zip(b)).filter(|(_, (a, b))| a != b) {
            tally.merge(&Self::one(at / item_size));
        }
        tally
    }

    fn one(element: usize) -> Self {
        Self { differing: 1, first_and_last: Some((element, element)), ..Self::default() }
    }

    #[inline]
    fn merge(&mut self, later: &Self) {
        let Some((next, last)) = later.first_and_last else { return };
        let (first, previous) = self.first_and_last.unzip();
        // A string or a structure can differ in several bytes, and in two chunks.
        self.differing += later.differing - usize::from(previous == Some(next));
        self.tolerated += later.tolerated;
        self.first_and_last = Some((first.unwrap_or(next), last));
        if later.largest.is_some_and(|new| self.largest.is_none_or(|old| new.0.total_cmp(&old.0).is_gt())) {
            self.largest = later.largest;
        }
    }
}

/// How the data of two arrays differs.
pub(super) struct DataDifference<'a> {
    tally: Tally,
    array: &'a Array,
}

impl DataDifference<'_> {
    pub fn largest_error(&self) -> Option<f64> {
        self.tally.largest.map(|(error, _)| error)
    }

    pub fn is_tolerated(&self) -> bool {
        self.tally.tolerated == self.tally.differing
    }

    fn index_of(&self, mut element: usize) -> Shape {
        let mut index = Shape::from_slice(self.array.shape());
        for len in index.iter_mut().rev() {
            (*len, element) = (element % *len, element / *len);
        }
        index
    }
}

impl Display for DataDifference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { differing, tolerated, first_and_last, largest } = self.tally;
        write!(f, "{differing} of {} elements differ", self.array.len())?;
        if (1..differing).contains(&tolerated) {
            write!(f, " ({} beyond the tolerance)", differing - tolerated)?;
        }
        match (largest, first_and_last) {
            (Some((error, element)), _) => {
                write!(f, ", largest error {error:?} at {:?}", self.index_of(element))
            }
            (None, Some((first, _))) => write!(f, ", the first at {:?}", self.index_of(first)),
            (None, None) => Ok(()),
        }
    }
}

/// `None` if the bytes are the same. Both checksums are checked, unless the stored hashes are equal.
pub(super) fn compare_data<'a>(
    a: &'a Array,
    b: &Array,
    tolerance: Option<Tolerance>,
) -> Result<Option<DataDifference<'a>>> {
    let both_in_memory = a.in_memory().zip(b.in_memory());
    let has_same_hash = a.source().stored_hash().is_some_and(|hash| b.source().stored_hash() == Some(hash));
    if a.identity() == b.identity() || has_same_hash || both_in_memory.is_some_and(|(a, b)| a == b) {
        return Ok(None);
    }
    let (numeric, item_size) = (a.dtype().numeric(), a.byte_len() / a.len().max(1));
    let compare_chunk = |offset: usize, of_a: &[u8]| {
        b.source().with_bytes(offset..offset + of_a.len(), |of_b| {
            let mut crc = Hasher::new();
            crc.update(of_b);
            let tally = match numeric {
                _ if of_a == of_b => Tally::default(),
                Some(numeric) => Tally::of_numbers(numeric, tolerance, offset, of_a, of_b),
                None => Tally::of_bytes(item_size, offset, of_a, of_b),
            };
            (tally, crc, offset + of_b.len())
        })
    };
    let (mut tally, mut checksum) = (Tally::default(), RunningChecksum::default());
    scan(&[a.source()], Some(b.source()), compare_chunk, |chunk| {
        let (found, crc, end) = chunk?;
        tally.merge(&found);
        checksum.add(crc, b.source(), end).map(drop)
    })?;
    Ok((tally.differing > 0).then_some(DataDifference { tally, array: a }))
}
