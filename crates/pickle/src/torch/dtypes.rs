//! torch's names for dtypes. Each comes with its size, since some are unknown to the dtype model.

use treepack_codec::{DType, Error, Result};
use treepack_core::text::Excerpt;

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
            _ => quantized_dtype(class).ok_or_else(|| unknown("storage", class))?.1,
        },
    )
}

/// For a storage of quantized numbers: their dtype, that of its integers, and whether one byte has several.
pub(crate) fn quantized_dtype(class: &str) -> Option<(&'static str, &'static str, bool)> {
    Some(match class.rsplit('.').next()? {
        "QInt8Storage" => ("qint8", "int8", false),
        "QUInt8Storage" => ("quint8", "uint8", false),
        "QInt32Storage" => ("qint32", "int32", false),
        "QUInt4x2Storage" => ("quint4x2", "uint8", true),
        "QUInt2x4Storage" => ("quint2x4", "uint8", true),
        _ => return None,
    })
}

fn unknown(what: &str, name: &str) -> Error {
    unsupported(format_args!("torch's {what} {} cannot be read", Excerpt(name)))
}
