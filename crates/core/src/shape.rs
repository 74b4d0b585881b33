//! Shapes, and the arithmetic on them that a bad file could overflow.

use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Error, Result};

/// The length of each axis.
pub type Shape = SmallVec<[usize; 4]>;

/// The bytes that an array takes. Like NumPy, it refuses a shape that only a zero keeps from overflowing.
#[inline(always)]
pub fn byte_len(shape: &[usize], item_size: usize) -> Result<usize> {
    let bytes = shape.iter().try_fold(item_size.max(1), |bytes, &len| bytes.checked_mul(len.max(1)));
    match bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) {
        Some(_) if item_size == 0 || shape.contains(&0) => Ok(0),
        Some(bytes) => Ok(bytes),
        None => Err(Error::invalid(format_args!("the shape {shape:?} is too large for any array"))),
    }
}

/// The number of elements, or an error if no array can have the shape.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    byte_len(shape, 1)
}

/// Checks what a caller says of `len` bytes that it wants to be an array.
pub fn check_layout(dtype: &DType, shape: &[usize], len: usize) -> Result<()> {
    if let Some((base, _)) = dtype.subarray() {
        let message = format!("only a field can have the dtype {dtype}: use {base} and extend the shape");
        return Err(Error::invalid(message));
    }
    check_length(dtype, shape, len)
}

/// Checks that `len` bytes are an array of this dtype and shape.
#[inline]
pub fn check_length(dtype: &DType, shape: &[usize], len: usize) -> Result<()> {
    let needs = match dtype.item_size() {
        Some(item_size) => match byte_len(shape, item_size)? {
            expected if expected == len => return Ok(()),
            expected => format!("{expected} bytes"),
        },
        None => match element_count(shape)? {
            count if len.is_multiple_of(count) => return Ok(()),
            count => format!("a multiple of {count} bytes"),
        },
    };
    Err(Error::invalid(format_args!(
        "{dtype} of shape {shape:?} needs {needs}, but the data's length is {len}"
    )))
}

/// The strides of an array in C order, in elements.
pub fn c_strides(shape: &[usize]) -> Vec<usize> {
    let after =
        |stride: &mut usize, &len: &usize| Some(std::mem::replace(stride, stride.saturating_mul(len)));
    let mut strides: Vec<_> = shape.iter().rev().scan(1, after).collect();
    strides.reverse();
    strides
}
