//! The value of one element, for any numeric dtype: read from its bytes, or written to them.

use super::scalar::{Encoding, Scalar, SmallFloat, Specials};
use super::{DType, Repr};

/// One element's value. Every dtype fits exactly except `float128`, which is rounded.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Number {
    Int(i128),
    Real(f64),
    Complex(f64, f64),
}

impl Number {
    /// The real and the imaginary part.
    pub fn parts(self) -> (f64, f64) {
        match self {
            Self::Int(int) => (int as f64, 0.0),
            Self::Real(real) => (real, 0.0),
            Self::Complex(re, im) => (re, im),
        }
    }
}

/// Reads and writes the elements of one numeric dtype.
#[derive(Clone, Copy)]
pub struct Numeric {
    pub(super) encoding: Encoding,
    pub(super) big_endian: bool,
    /// The lowest integer is "not a time", which counts as a NaN.
    is_time: bool,
    /// The bytes of one element.
    pub size: usize,
}

impl DType {
    /// `None` for strings, structures and unknown dtypes. Times count as integers.
    pub fn numeric(&self) -> Option<Numeric> {
        let (scalar, is_time) = match self.repr {
            Repr::Scalar(scalar) => (scalar, false),
            Repr::Time(_) => (Scalar::Int64, true),
            _ => return None,
        };
        Some(Numeric {
            encoding: scalar.encoding(),
            big_endian: self.big_endian,
            is_time,
            size: scalar.size(),
        })
    }
}

impl Numeric {
    pub(super) fn half(self, part: Scalar) -> Self {
        Self { encoding: part.encoding(), size: part.size(), ..self }
    }

    #[inline]
    fn word<const N: usize>(self, bytes: &[u8]) -> [u8; N] {
        let mut word = [0; N];
        word.copy_from_slice(bytes);
        if self.big_endian {
            word.reverse();
        }
        word
    }

    #[inline]
    fn bits(self, bytes: &[u8]) -> u64 {
        match bytes.len() {
            1 => bytes[0].into(),
            2 => u16::from_le_bytes(self.word(bytes)).into(),
            4 => u32::from_le_bytes(self.word(bytes)).into(),
            _ => u64::from_le_bytes(self.word(bytes)),
        }
    }

    /// The value in `bytes`, which are one element long.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> Number {
        match self.encoding {
            Encoding::Bool => Number::Int((bytes[0] != 0).into()),
            Encoding::Signed { bits } => match (self.bits(bytes) << (64 - bits)) as i64 >> (64 - bits) {
                i64::MIN if self.is_time => Number::Real(f64::NAN),
                int => Number::Int(int.into()),
            },
            Encoding::Unsigned { bits } => Number::Int((self.bits(bytes) & (u64::MAX >> (64 - bits))).into()),
            Encoding::Small(format) => Number::Real(format.decode(self.bits(bytes) as u32)),
            Encoding::Single => Number::Real(f32::from_le_bytes(self.word(bytes)).into()),
            Encoding::Double => Number::Real(f64::from_le_bytes(self.word(bytes))),
            Encoding::Extended => Number::Real(decode_extended(u128::from_le_bytes(self.word(bytes)))),
            Encoding::Pair(part) => self.half(part).read_pair(bytes),
        }
    }

    fn read_pair(self, bytes: &[u8]) -> Number {
        let (re, im) = bytes.split_at(self.size);
        Number::Complex(self.read(re).parts().0, self.read(im).parts().0)
    }

    /// Stores `number` in `out`, rounding floats to the nearest. `None` if it is out of range.
    pub fn write(self, number: Number, out: &mut [u8]) -> Option<()> {
        let (real, imaginary) = number.parts();
        let whole = match number {
            Number::Int(int) => Some(int),
            _ => (real.fract() == 0.0).then_some(real as i128),
        };
        let within = |low: i128, bits: u32| whole.filter(|int| (low..low + (1 << bits)).contains(int));
        let code: u128 = match self.encoding {
            Encoding::Bool => within(0, 1)? as u128,
            Encoding::Unsigned { bits } => within(0, bits)? as u128,
            Encoding::Signed { bits } => within(-(1 << (bits - 1)), bits)? as u128 & ((1 << bits) - 1),
            Encoding::Small(format) => format.encode(real)?.into(),
            Encoding::Single => {
                let single = real as f32;
                (single.is_finite() == real.is_finite()).then_some(single.to_bits())?.into()
            }
            Encoding::Double => real.to_bits().into(),
            Encoding::Extended => encode_extended(real),
            Encoding::Pair(part) => {
                let (re, im) = out.split_at_mut(part.size());
                self.half(part).write(Number::Real(real), re)?;
                return self.half(part).write(Number::Real(imaginary), im);
            }
        };
        out.copy_from_slice(&code.to_le_bytes()[..self.size]);
        if self.big_endian {
            out.reverse();
        }
        Some(())
    }
}

/// Exact for exponents from -1022 to 1023.
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl SmallFloat {
    pub(super) fn all_ones(self) -> u32 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    pub(super) fn largest_finite_code(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.all_ones() - (1 << self.mantissa_bits),
            Specials::AllOnesIsNan => self.all_ones() - 1,
            Specials::NegativeZeroIsNan | Specials::None => self.all_ones(),
        }
    }

    /// The value of a code with no sign, as if no code were special.
    fn magnitude(self, code: u32) -> f64 {
        let (exponent, mantissa) = (code >> self.mantissa_bits, code & ((1 << self.mantissa_bits) - 1));
        // A format with no mantissa has no zero and no subnormals.
        let (exponent, significand) = if exponent == 0 && self.mantissa_bits > 0 {
            (1, mantissa)
        } else {
            (exponent, mantissa | 1 << self.mantissa_bits)
        };
        f64::from(significand) * power_of_two(exponent as i32 - self.bias - self.mantissa_bits as i32)
    }

    fn decode(self, bits: u32) -> f64 {
        let (code, negative) = (bits & self.all_ones(), bits > self.all_ones());
        let magnitude = match self.specials {
            Specials::NegativeZeroIsNan if negative && code == 0 => f64::NAN,
            Specials::Ieee if code == self.largest_finite_code() + 1 => f64::INFINITY,
            _ if code > self.largest_finite_code() => f64::NAN,
            _ => self.magnitude(code),
        };
        if negative { -magnitude } else { magnitude }
    }

    fn encode(self, value: f64) -> Option<u32> {
        let (sign_bit, top) = (self.all_ones() + 1, self.largest_finite_code());
        let code = match self.specials {
            Specials::Ieee if value.is_nan() => return Some((top + 1) | 1 << (self.mantissa_bits - 1)),
            Specials::AllOnesIsNan if value.is_nan() => return Some(self.all_ones()),
            Specials::NegativeZeroIsNan if value.is_nan() => return Some(sign_bit),
            Specials::Ieee if value.is_infinite() => top + 1,
            _ if !value.is_finite() || (!self.signed && value < 0.0) => return None,
            _ if self.mantissa_bits == 0 && value == 0.0 => return None,
            _ => Some(self.nearest_code(value.abs())).filter(|&code| code <= top)?,
        };
        let has_sign = self.signed && (code != 0 || self.specials != Specials::NegativeZeroIsNan);
        Some(if has_sign && value.is_sign_negative() { code | sign_bit } else { code })
    }

    /// Codes grow with their values, so halving finds the neighbours. Ties go to the even one.
    fn nearest_code(self, magnitude: f64) -> u32 {
        let (mut low, mut high) = (0, self.largest_finite_code() + 1);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.magnitude(middle) <= magnitude { low = middle } else { high = middle }
        }
        let tie = self.magnitude(low).midpoint(self.magnitude(high));
        if magnitude < tie || (magnitude == tie && low % 2 == 0) { low } else { high }
    }
}

const EXTENDED_BIAS: i32 = 16383;

/// A finite value beyond the range of `f64` becomes the largest finite one, not an infinity.
fn decode_extended(bits: u128) -> f64 {
    let (significand, exponent) = (bits as u64, (bits >> 64) as i32 & 0x7fff);
    let magnitude = match exponent {
        0x7fff if significand << 1 == 0 => f64::INFINITY,
        0x7fff => f64::NAN,
        _ => {
            let scale = (exponent - EXTENDED_BIAS - 63).clamp(-2000, 2000);
            (significand as f64 * power_of_two(scale / 2) * power_of_two(scale - scale / 2)).min(f64::MAX)
        }
    };
    if bits >> 79 & 1 == 1 { -magnitude } else { magnitude }
}

fn encode_extended(value: f64) -> u128 {
    let (fraction, exponent) = (value.to_bits() << 12 >> 1, (value.to_bits() >> 52) as i32 & 0x7ff);
    let (significand, exponent) = match exponent {
        0 if fraction == 0 => (0, 0),
        0 => (fraction << fraction.leading_zeros(), EXTENDED_BIAS - 1022 - fraction.leading_zeros() as i32),
        0x7ff => (1 << 63 | fraction, 0x7fff),
        _ => (1 << 63 | fraction, exponent - 1023 + EXTENDED_BIAS),
    };
    u128::from(value.is_sign_negative()) << 79 | (exponent as u128) << 64 | u128::from(significand)
}
