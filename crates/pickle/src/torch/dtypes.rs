//! torch's names for dtypes. Each comes with its size, since some are unknown to the dtype model.

use treepack_codec::internal::Excerpt;
use treepack_codec::{DType, Error, Result};

use crate::unsupported;

/// From a name such as `bfloat16`.
pub(crate) fn dtype_named(name: &str) -> Result<(DType, usize)> {
    let dtype: DType = name.parse()?;
    let size = match name {
        "bits16" => Some(2),
        "bits8" | "bits1x8" | "bits2x4" | "bits4x2" | "float4_e2m1fn_x2" => Some(1),
        _ => dtype.item_size().filter(|&size| size > 0 && dtype.to_string() == name),
    };
    Ok((dtype, size.ok_or_else(|| unknown("dtype", name))?))
}

/// From a class such as `torch.FloatStorage`.
pub(crate) fn dtype_of_storage(class: &str) -> Result<(DType, usize)> {
    dtype_named(
        match class.rsplit('.').next().and_then(|name| name.strip_suffix("Storage")).unwrap_or_default() {
            "Bool" => "bool",
            "Byte" | "Untyped" | "_Untyped" => "uint8",
            "Char" => "int8",
            "Short" => "int16",
            "Int" => "int32",
            "Long" => "int64",
            "Half" => "float16",
            "BFloat16" => "bfloat16",
            "Float" => "float32",
            "Double" => "float64",
            "ComplexFloat" => "complex64",
            "ComplexDouble" => "complex128",
            _ => return Err(unknown("storage", class)),
        },
    )
}

fn unknown(what: &str, name: &str) -> Error {
    unsupported(format_args!("torch's {what} {} cannot be read", Excerpt(name)))
}
