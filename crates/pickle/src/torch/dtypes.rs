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

/// Each class, such as `torch.FloatStorage`, by the start of its name, and its dtype.
const STORAGES: [(&str, &str); 12] = [
    ("Bool", "bool"),
    ("Byte", "uint8"),
    ("Char", "int8"),
    ("Short", "int16"),
    ("Int", "int32"),
    ("Long", "int64"),
    ("Half", "float16"),
    ("BFloat16", "bfloat16"),
    ("Float", "float32"),
    ("Double", "float64"),
    ("ComplexFloat", "complex64"),
    ("ComplexDouble", "complex128"),
];
/// With the dtype of their integers, and whether one byte has several.
const QUANTIZED: [(&str, (&str, &str, bool)); 5] = [
    ("QInt8", ("qint8", "int8", false)),
    ("QUInt8", ("quint8", "uint8", false)),
    ("QInt32", ("qint32", "int32", false)),
    ("QUInt4x2", ("quint4x2", "uint8", true)),
    ("QUInt2x4", ("quint2x4", "uint8", true)),
];

fn kind_of(class: &str) -> &str {
    class.rsplit('.').next().and_then(|name| name.strip_suffix("Storage")).unwrap_or_default()
}

/// From a class such as `torch.FloatStorage`.
pub(crate) fn dtype_of_storage(class: &str) -> Result<(DType, usize)> {
    dtype_named(match STORAGES.iter().find(|(kind, _)| *kind == kind_of(class)) {
        Some((_, dtype)) => dtype,
        None if matches!(kind_of(class), "Untyped" | "_Untyped") => "uint8",
        None => quantized_dtype(class).ok_or_else(|| unknown("storage", class))?.1,
    })
}

/// For a storage of quantized numbers: their dtype, that of its integers, and whether one byte has several.
pub(crate) fn quantized_dtype(class: &str) -> Option<(&'static str, &'static str, bool)> {
    QUANTIZED.iter().find(|(kind, _)| *kind == kind_of(class)).map(|(_, found)| *found)
}

/// The class of a dtype's storages. The newer dtypes have none.
pub(crate) fn storage_of(dtype: &str) -> Option<String> {
    let mut all = STORAGES.into_iter().chain(QUANTIZED.map(|(kind, (name, ..))| (kind, name)));
    all.find(|(_, own)| *own == dtype).map(|(kind, _)| format!("torch.{kind}Storage"))
}

fn unknown(what: &str, name: &str) -> Error {
    unsupported(format_args!("torch's {what} {} cannot be read", Excerpt(name)))
}
