//! An array of floats as one of another float dtype, converted as it is read.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crc32fast::Hasher;
use half::f16;
use half::slice::HalfFloatSliceExt;
use treepack_core::dtype::{Number, Numeric};
use treepack_core::io::ReadPlan;
use treepack_core::memory::with_scratch;
use treepack_core::parallel::lock;
use treepack_core::path::{Place, Trail};
use treepack_core::shape::{Shape, byte_len};
use treepack_core::source::{Access, Checksum, Integrity, Source, verify_all};
use treepack_core::{DType, DTypeKind, Error, Result};

use crate::tree::{Array, Data, Value, hint};

/// The elements that are converted at once, on the stack.
const BLOCK: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    /// To the nearest, with ties to even.
    Nearest,
    /// The same, but to float32 first. For float8_e8m0fnu, ties go up.
    Torch,
}

impl Array {
    /// Rounds to the nearest, with ties to even. `None` unless both dtypes are real floats.
    pub(crate) fn cast_floats(&self, dtype: &DType) -> Option<Array> {
        self.cast(dtype, Rounding::Nearest, None)
    }

    fn cast(&self, dtype: &DType, rounding: Rounding, place: Option<Place>) -> Option<Array> {
        let numeric = |dtype: &DType| dtype.numeric().filter(|_| dtype.kind() == DTypeKind::Float);
        let (from, to) = (numeric(self.dtype())?, numeric(dtype)?);
        let cast = Cast {
            array: self.clone(),
            dtype: dtype.clone(),
            from,
            to,
            len: byte_len(self.shape(), to.size).ok()?,
            through_single: rounding == Rounding::Torch && to.size < 4,
            ties_go_up: rounding == Rounding::Torch && dtype.to_string() == "float8_e8m0fnu",
            common: Common::of(self.dtype()).zip(Common::of(dtype)),
            place,
            crcs: Mutex::default(),
        };
        Some(Array::new(dtype.clone(), Shape::from_slice(self.shape()), Data::Lazy(Arc::new(cast))))
    }
}

impl Value {
    /// Gives every array of real floats this dtype, rounding as torch's `Tensor.to` does. Nothing is read yet.
    ///
    /// Fails unless `dtype` is a real float. Reading a value that is out of its range is an error, and never an
    /// infinity. NumPy's scalars and the scales of a quantized tensor stay as they are.
    ///
    /// ```
    /// use treepack_codec::{Array, DType, Value};
    ///
    /// let mut tree = Value::dict([("w", Array::from(vec![0.5f32])), ("ids", Array::from(vec![7u8]))]);
    /// tree.cast_floats(&DType::BFLOAT16)?;
    /// assert_eq!(format!("{tree:?}"), r#"{"w": bfloat16[1], "ids": uint8[1]}"#);
    /// # Ok::<(), treepack_codec::Error>(())
    /// ```
    pub fn cast_floats(&mut self, dtype: &DType) -> Result<()> {
        if dtype.kind() != DTypeKind::Float {
            return Err(Error::invalid(format_args!("{dtype} is not a float dtype, such as bfloat16")));
        }
        self.cast_below(dtype, &Trail::root());
        Ok(())
    }

    fn cast_below(&mut self, dtype: &DType, trail: &Trail<'_>) {
        match self {
            Self::Array(array) if !matches!(array.hint(), Some(hint::SCALAR | hint::SEQUENCE)) => {
                if array.dtype() != dtype
                    && let Some(cast) = array.cast(dtype, Rounding::Torch, Some(trail.place()))
                {
                    let marks = array.marks().clone();
                    *array = cast.marked_like(array);
                    array.set_marks(marks);
                }
            }
            Self::Record(record) if record.hint() == Some("quantized") => {}
            _ => self
                .children_mut()
                .for_each(|(segment, child)| child.cast_below(dtype, &trail.child(segment))),
        }
    }
}

/// The dtypes that are converted a block at a time. float32 holds each exactly, so nothing is rounded twice.
#[derive(Clone, Copy)]
enum Common {
    Single,
    Brain,
    Half,
}

impl Common {
    fn of(dtype: &DType) -> Option<Self> {
        [(DType::FLOAT32, Self::Single), (DType::BFLOAT16, Self::Brain), (DType::FLOAT16, Self::Half)]
            .into_iter()
            .find_map(|(own, common)| (own == *dtype && cfg!(target_endian = "little")).then_some(common))
    }

    fn widen(self, bytes: &[u8], singles: &mut [f32], halves: &mut [f16]) {
        match self {
            Self::Single => bytemuck::cast_slice_mut(singles).copy_from_slice(bytes),
            Self::Brain => {
                for (single, &pair) in singles.iter_mut().zip(bytes.as_chunks().0) {
                    *single = f32::from_bits(u32::from(u16::from_le_bytes(pair)) << 16);
                }
            }
            Self::Half => {
                bytemuck::cast_slice_mut(halves.reinterpret_cast_mut()).copy_from_slice(bytes);
                halves.convert_to_f32_slice(singles);
            }
        }
    }

    fn narrow(self, singles: &[f32], halves: &mut [f16], out: &mut [u8]) {
        match self {
            Self::Single => out.copy_from_slice(bytemuck::cast_slice(singles)),
            Self::Brain => {
                for (pair, single) in out.as_chunks_mut().0.iter_mut().zip(singles) {
                    let bits = single.to_bits();
                    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
                    // Rounding a NaN's bits could make an infinity or a zero.
                    *pair =
                        ((if single.is_nan() { bits | 1 << 22 } else { rounded } >> 16) as u16).to_le_bytes();
                }
            }
            Self::Half => {
                halves.convert_from_f32_slice(singles);
                out.copy_from_slice(bytemuck::cast_slice(halves.reinterpret_cast()));
            }
        }
    }

    /// The finite magnitudes that would round to infinity.
    fn overflows(self) -> Range<f32> {
        match self {
            Self::Single => f32::INFINITY..f32::INFINITY,
            Self::Brain => f32::from_bits(0x7f7f_8000)..f32::INFINITY,
            Self::Half => 65520.0..f32::INFINITY,
        }
    }
}

struct Cast {
    array: Array,
    dtype: DType,
    from: Numeric,
    to: Numeric,
    len: usize,
    through_single: bool,
    ties_go_up: bool,
    common: Option<(Common, Common)>,
    /// For the errors of an array that is in no file.
    place: Option<Place>,
    /// The end and the checksum of each stored range that has been read, by its start.
    crcs: Mutex<HashMap<usize, (usize, Hasher)>>,
}

impl Cast {
    /// The error is the first value that the new dtype does not have.
    fn convert(&self, stored: &[u8], out: &mut [u8]) -> Result<(), f64> {
        let Some((from, to)) = self.common else {
            let mut pairs = stored.chunks_exact(self.from.size).zip(out.chunks_exact_mut(self.to.size));
            return pairs.try_for_each(|(element, place)| {
                let (value, _) = self.from.read(element).parts();
                self.write(value, place).ok_or(value)
            });
        };
        let (mut singles, mut halves, Range { start, end }) =
            ([0.0; BLOCK], [f16::ZERO; BLOCK], to.overflows());
        let is_out = |single: &f32| (single.abs() >= start) & (single.abs() < end);
        for (stored, out) in stored.chunks(BLOCK * self.from.size).zip(out.chunks_mut(BLOCK * self.to.size)) {
            let count = out.len() / self.to.size;
            let (singles, halves) = (&mut singles[..count], &mut halves[..count]);
            from.widen(stored, singles, halves);
            // With no early exit, the usual case is vectorised.
            if singles.iter().fold(false, |any, single| any | is_out(single)) {
                return Err(singles.iter().copied().find(is_out).unwrap_or(start).into());
            }
            to.narrow(singles, halves, out);
        }
        Ok(())
    }

    /// `None` if the new dtype has no such value.
    #[inline]
    fn write(&self, mut value: f64, out: &mut [u8]) -> Option<()> {
        if self.through_single && value.is_finite() {
            value = Some(f64::from(value as f32)).filter(|single| single.is_finite())?;
        }
        if self.ties_go_up && value > 0.0 && value.is_finite() {
            // torch adds half a step to the bits of the float32, and so a subnormal's tie is at 2^-127.
            let bits = (value as f32).to_bits();
            out[0] = ((bits + (1 << 22) - u32::from(bits < 1 << 23)) >> 23) as u8;
            return (out[0] != u8::MAX).then_some(());
        }
        self.to.write(Number::Real(value), out)
    }

    /// `out` holds whole elements, from this one on.
    fn read_elements(&self, first: usize, out: &mut [u8]) -> Result<()> {
        thread_local!(static STORED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (source, start) = (self.array.source(), first * self.from.size);
        let range = start..start + out.len() / self.to.size * self.from.size;
        let mut convert = |stored: &[u8]| {
            if source.needs_crc() && !stored.is_empty() {
                let mut crc = Hasher::new();
                crc.update(stored);
                lock(&self.crcs).insert(start, (range.end, crc));
            }
            self.convert(stored, out)
        };
        let converted = match source.in_memory(range.clone()) {
            Some(stored) => convert(stored),
            None => with_scratch(&STORED, range.len(), |stored| {
                source.read_at(start, stored).map(|()| convert(stored))
            })?,
        };
        converted.map_err(|value| {
            let error = Error::mismatch(format_args!("{value:e} is out of the range of {}", self.dtype));
            self.place_error(error.with_advice("use a wider dtype"))
        })
    }
}

impl Source for Cast {
    fn len(&self) -> usize {
        self.len
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let (first, skipped) = (offset / self.to.size, offset % self.to.size);
        if skipped == 0 && out.len().is_multiple_of(self.to.size) {
            return self.read_elements(first, out);
        }
        let mut whole = vec![0; (skipped + out.len()).next_multiple_of(self.to.size)];
        self.read_elements(first, &mut whole)?;
        out.copy_from_slice(&whole[skipped..][..out.len()]);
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
        self.place.iter().fold(self.array.source().place_error(error), Error::at)
    }
}

impl Checksum for Cast {
    /// The checksum is of the stored bytes. They are read once more only if the reads did not follow each other.
    fn check(&self, _: u32) -> Result<()> {
        let (source, mut crcs) = (self.array.source(), std::mem::take(&mut *lock(&self.crcs)));
        let (mut whole, mut covered) = (Hasher::new(), 0);
        while let Some((end, crc)) = crcs.remove(&covered) {
            whole.combine(&crc);
            covered = end;
        }
        if covered == source.len() { source.check(whole.finalize()) } else { verify_all(&[source]) }
    }
}
