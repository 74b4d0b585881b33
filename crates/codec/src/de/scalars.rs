//! Numbers on their way into Rust's scalar types, with no digit lost in silence.

use treepack_core::dtype::Number;
use treepack_core::{DType, DTypeKind, Error, Result};

use crate::tree::{Array, Summary, Value};

const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;

/// Like `f64::from`, which is free to change a NaN's bits.
#[inline]
pub(crate) fn widen(single: f32) -> f64 {
    if !single.is_nan() {
        return single.into();
    }
    let bits = u64::from(single.to_bits());
    f64::from_bits(bits >> 31 << 63 | 0x7ff << 52 | (bits & 0x7f_ffff) << EXTRA_BITS)
}

/// Takes a float that is an `f32`, or one from text that is how an `f32` is spelled, such as `0.1`.
#[inline]
pub(super) fn narrow(double: f64, is_text: bool) -> Result<f32> {
    if double.is_nan() {
        let payload = (double.to_bits() >> EXTRA_BITS) as u32 & 0x7f_ffff;
        let payload = if payload == 0 { 0x40_0000 } else { payload };
        return Ok(f32::from_bits(u32::from(double.is_sign_negative()) << 31 | 0xff << 23 | payload));
    }
    let single = double as f32;
    if f64::from(single) == double || (is_text && single.to_string().parse() == Ok(double)) {
        return Ok(single);
    }
    Err(Error::mismatch(format_args!(
        "{double:?} does not fit an f32 without losing digits; load it as an f64"
    )))
}

/// The float for a number that a float target is given, or `None` if `value` is no number.
#[inline]
pub(super) fn exact_float(value: &Value) -> Result<Option<f64>> {
    match value {
        Value::Float(float) => Ok(Some(*float)),
        Value::Int(int) => int
            .to_exact_f64()
            .map(Some)
            .ok_or_else(|| Error::mismatch(format_args!("{} does not fit a float exactly", Summary(value)))),
        _ => Ok(None),
    }
}

/// A 0-d array as the plain value of its element, such as optax's `count`. `None` if that would change it.
pub(super) fn plain_element(array: &Array) -> Result<Option<Value>> {
    if !array.shape().is_empty() || !has_plain_numbers(array.dtype()) {
        return Ok(None);
    }
    Ok(plain_number(array.dtype(), &array.bytes()?))
}

/// Whether a bool, an integer, a float or two hold each element exactly.
pub(super) fn has_plain_numbers(dtype: &DType) -> bool {
    let is_time = matches!(dtype.kind(), DTypeKind::DateTime | DTypeKind::TimeDelta);
    !is_time && dtype.word_size() <= 8 && dtype.numeric().is_some()
}

pub(super) fn plain_number(dtype: &DType, element: &[u8]) -> Option<Value> {
    Some(match dtype.numeric()?.read(element) {
        Number::Int(int) if dtype.kind() == DTypeKind::Bool => Value::Bool(int != 0),
        Number::Int(int) => int.into(),
        Number::Real(real) => real.into(),
        Number::Complex(re, im) => Value::list([re, im]),
    })
}
