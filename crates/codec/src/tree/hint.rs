//! The hints that the format knows, and the arrays that they may be put on.

use treepack_core::text::Excerpt;
use treepack_core::{DType, Error, Result};

pub const FLOAT: &str = "float";
pub const COMPLEX: &str = "complex";
pub const BYTES: &str = "bytes";
pub const SCALAR: &str = "scalar";
pub const PICKLE: &str = "pickle";
/// A Rust sequence of `f16` or `bf16` scalars.
pub const SEQUENCE: &str = "sequence";

pub fn check(hint: &str, dtype: &DType, shape: &[usize]) -> Result<()> {
    let (suits, needs) = match hint {
        FLOAT => (*dtype == DType::FLOAT64 && shape.is_empty(), "a 0-d float64"),
        COMPLEX => (*dtype == DType::COMPLEX128 && shape.is_empty(), "a 0-d complex128"),
        BYTES | PICKLE => (*dtype == DType::UINT8 && shape.len() == 1, "a 1-d uint8"),
        SCALAR => (shape.is_empty(), "a 0-d"),
        _ if hint.starts_with("prng:") => (*dtype == DType::UINT32 && !shape.is_empty(), "a uint32 key"),
        _ => return Ok(()),
    };
    if suits {
        return Ok(());
    }
    let hint = Excerpt(hint);
    Err(Error::invalid(format_args!("the hint {hint} needs {needs} array, not {dtype} of shape {shape:?}")))
}
