//! Summary statistics of a numeric array.

use treepack_core::Result;
use treepack_core::dtype::{Number, Numeric};
use treepack_core::source::scan;

use crate::tree::{Array, Value};

/// What [`Array::stats`] found. The minimum, maximum and mean are those of the finite elements.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    ints: (i128, i128),
    reals: (f64, f64),
    /// Exact, and too wide to overflow.
    int_sum: i128,
    real_sum: f64,
    /// The real sum times [`SHRINK`], for when the sum itself overflows.
    shrunk_sum: f64,
    finite: u64,
    nan: u64,
    infinite: u64,
}

const SHRINK: f64 = 1.0 / (1u128 << 64) as f64;

impl Stats {
    const EMPTY: Self = Self {
        ints: (i128::MAX, i128::MIN),
        reals: (f64::INFINITY, f64::NEG_INFINITY),
        int_sum: 0,
        real_sum: 0.0,
        shrunk_sum: 0.0,
        finite: 0,
        nan: 0,
        infinite: 0,
    };

    /// The least finite element: an exact [`Value::Int`] for integers, else a [`Value::Float`].
    pub fn min(&self) -> Option<Value> {
        self.bound(self.ints.0, self.reals.0)
    }

    /// The greatest finite element, as for [`min`](Self::min).
    pub fn max(&self) -> Option<Value> {
        self.bound(self.ints.1, self.reals.1)
    }

    /// The mean of the finite elements.
    pub fn mean(&self) -> Option<f64> {
        let count = (self.finite > 0).then_some(self.finite as f64)?;
        let sum = self.int_sum as f64 + self.real_sum;
        Some(if sum.is_finite() { sum / count } else { self.shrunk_sum / count / SHRINK })
    }

    /// How many elements are NaN, or NaT for times.
    pub fn nan_count(&self) -> u64 {
        self.nan
    }

    /// How many elements are infinite.
    pub fn infinity_count(&self) -> u64 {
        self.infinite
    }

    fn bound(&self, int: i128, real: f64) -> Option<Value> {
        (self.finite > 0).then(|| if real.is_finite() { real.into() } else { int.into() })
    }

    fn of(numeric: Numeric, bytes: &[u8]) -> Self {
        let mut stats = Self::EMPTY;
        for element in bytes.chunks_exact(numeric.size) {
            match numeric.read(element) {
                Number::Int(int) => {
                    stats.ints = (stats.ints.0.min(int), stats.ints.1.max(int));
                    stats.int_sum += int;
                    stats.finite += 1;
                }
                Number::Real(real) => stats.add_real(real),
                Number::Complex(re, im) if re.is_nan() || im.is_nan() => stats.nan += 1,
                Number::Complex(re, im) if re.is_infinite() || im.is_infinite() => stats.infinite += 1,
                Number::Complex(re, im) => stats.add_real(re.hypot(im).min(f64::MAX)),
            }
        }
        stats
    }

    #[inline]
    fn add_real(&mut self, real: f64) {
        if real.is_finite() {
            self.reals = (self.reals.0.min(real), self.reals.1.max(real));
            self.real_sum += real;
            self.shrunk_sum += real * SHRINK;
            self.finite += 1;
        } else if real.is_nan() {
            self.nan += 1;
        } else {
            self.infinite += 1;
        }
    }

    fn merge(&mut self, other: &Self) {
        self.ints = (self.ints.0.min(other.ints.0), self.ints.1.max(other.ints.1));
        self.reals = (self.reals.0.min(other.reals.0), self.reals.1.max(other.reals.1));
        self.int_sum += other.int_sum;
        self.real_sum += other.real_sum;
        self.shrunk_sum += other.shrunk_sum;
        self.finite += other.finite;
        self.nan += other.nan;
        self.infinite += other.infinite;
    }
}

impl Array {
    /// Reads the array a chunk at a time and sums it up. `None` if its elements are not numbers.
    ///
    /// Bools count as 0 and 1, times as their integers, and complex numbers as their magnitudes.
    pub fn stats(&self) -> Result<Option<Stats>> {
        let Some(numeric) = self.dtype().numeric() else { return Ok(None) };
        let mut stats = Stats::EMPTY;
        let merge = |chunk| {
            stats.merge(&chunk);
            Ok(())
        };
        scan(&[self.source()], None, |_, bytes| Stats::of(numeric, bytes), merge)?;
        Ok(Some(stats))
    }
}
