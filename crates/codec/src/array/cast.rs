//! An array of floats as one of another float dtype, converted as it is read.

use std::ops::Range;
use std::sync::Arc;

use half::{bf16, f16};
use treepack_core::dtype::{Number, Numeric};
use treepack_core::io::ReadPlan;
use treepack_core::shape::{Shape, byte_len};
use treepack_core::source::{Access, Checksum, Integrity, Source, verify_all};
use treepack_core::{DType, DTypeKind, Error, Result};

use crate::tree::{Array, Data};

impl Array {
    /// Rounds to the nearest, with ties to even. `None` unless both dtypes are real floats.
    pub(crate) fn cast_floats(&self, dtype: &DType) -> Option<Array> {
        let numeric = |dtype: &DType| dtype.numeric().filter(|_| dtype.kind() == DTypeKind::Float);
        let (from, to) = (numeric(self.dtype())?, numeric(dtype)?);
        let len = byte_len(self.shape(), to.size).ok()?;
        let cast = Cast { array: self.clone(), dtype: dtype.clone(), from, to, len };
        Some(Array::new(dtype.clone(), Shape::from_slice(self.shape()), Data::Lazy(Arc::new(cast))))
    }
}

struct Cast {
    array: Array,
    dtype: DType,
    from: Numeric,
    to: Numeric,
    len: usize,
}

impl Cast {
    /// `None` if the new dtype has no such value.
    #[inline]
    fn write(&self, value: f64, out: &mut [u8]) -> Option<()> {
        // The general way searches among the codes. Through `f32`, nothing up to that size is rounded twice.
        let (bits, infinity) = match self.from.size {
            ..=4 if self.dtype == DType::BFLOAT16 => {
                (bf16::from_f32(value as f32).to_bits(), bf16::INFINITY.to_bits())
            }
            ..=4 if self.dtype == DType::FLOAT16 => {
                (f16::from_f32(value as f32).to_bits(), f16::INFINITY.to_bits())
            }
            _ => return self.to.write(Number::Real(value), out),
        };
        out.copy_from_slice(&bits.to_le_bytes());
        (bits & 0x7fff != infinity || value.is_infinite()).then_some(())
    }
}

impl Source for Cast {
    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let (first, end) = (offset / self.to.size, (offset + out.len()).div_ceil(self.to.size));
        let (mut stored, mut cast) =
            (vec![0; (end - first) * self.from.size], vec![0; (end - first) * self.to.size]);
        self.array.source().read_at(first * self.from.size, &mut stored)?;
        for (element, place) in stored.chunks_exact(self.from.size).zip(cast.chunks_exact_mut(self.to.size)) {
            let (value, _) = self.from.read(element).parts();
            let out_of_range = || {
                self.place_error(Error::mismatch(format_args!(
                    "{value:e} is out of the range of {}",
                    self.dtype
                )))
            };
            self.write(value, place).ok_or_else(out_of_range)?;
        }
        out.copy_from_slice(&cast[offset % self.to.size..][..out.len()]);
        Ok(())
    }

    fn plan(&self, range: Range<usize>, plan: &mut ReadPlan) {
        let [start, end] = [range.start, range.end].map(|offset| offset / self.to.size * self.from.size);
        self.array.source().plan(start..end, plan);
    }

    fn access(&self) -> Access<'_> {
        self.array.source().access().derived()
    }

    fn integrity(&self) -> Integrity<'_> {
        match self.array.source().integrity() {
            Integrity::Checksum(_) => Integrity::Checksum(self),
            other => other,
        }
    }

    fn place_error(&self, error: Error) -> Error {
        self.array.source().place_error(error)
    }
}

impl Checksum for Cast {
    /// The checksum is of the stored bytes, so they are read once more.
    fn check(&self, _: u32) -> Result<()> {
        verify_all(&[self.array.source()])
    }
}
