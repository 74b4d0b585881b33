//! candle's dtypes and ours, and its tensors in host memory as bytes.

use candle_core::{CpuStorage, DType as CandleType, Layout};
use treepack_codec::{Array, DType, Error, ErrorKind, Result};

/// Evaluates `$body` with `$element` as the Rust type of a dtype that [`dtype_of`] has accepted.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        with_element!(@arms $dtype, $element, $body, U8 u8, U32 u32, I16 i16, I32 i32, I64 i64,
            BF16 half::bf16, F16 half::f16, F32 f32, F64 f64, F8E4M3 float8::F8E4M3)
    };
    (@arms $dtype:expr, $element:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(candle_core::DType::$variant => {
                type $element = $type;
                $body
            })*
            other => Err($crate::elements::no_such_dtype(other)),
        }
    };
}
#[cfg(feature = "cuda")]
pub(crate) use with_element;

const NAMES: [(CandleType, &str); 10] = [
    (CandleType::F32, "float32"),
    (CandleType::BF16, "bfloat16"),
    (CandleType::F16, "float16"),
    (CandleType::F64, "float64"),
    (CandleType::F8E4M3, "float8_e4m3fn"),
    (CandleType::U8, "uint8"),
    (CandleType::U32, "uint32"),
    (CandleType::I16, "int16"),
    (CandleType::I32, "int32"),
    (CandleType::I64, "int64"),
];

pub(crate) fn no_such_dtype(dtype: CandleType) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("candle's {dtype:?} has no elements that can be saved"))
}

pub(crate) fn dtype_of(dtype: CandleType) -> Result<DType> {
    NAMES.iter().find(|row| row.0 == dtype).ok_or_else(|| no_such_dtype(dtype))?.1.parse()
}

/// The dtype that holds the array's elements, in either byte order.
pub(crate) fn candle_type_of(array: &Array) -> Result<CandleType> {
    let is_it = |name: &str| name.parse().is_ok_and(|own| array.dtype().is_any_order_of(&own));
    let no_match = || Error::new(ErrorKind::Mismatch, format_args!("candle has no dtype {}", array.dtype()));
    NAMES.iter().find(|row| is_it(row.1)).map(|row| row.0).ok_or_else(no_match)
}

/// Where a contiguous tensor is in its storage, in elements.
pub(crate) fn extent(layout: &Layout) -> std::ops::Range<usize> {
    layout.start_offset()..layout.start_offset() + layout.shape().elem_count()
}

pub(crate) fn outside_its_storage() -> Error {
    Error::new(ErrorKind::Invalid, "the tensor reaches outside its storage")
}

/// The bytes of a contiguous tensor.
pub(crate) fn host_bytes<'a>(
    storage: &'a CpuStorage,
    layout: &Layout,
    dtype: CandleType,
) -> Result<&'a [u8]> {
    with_element!(dtype, T => {
        let all = storage.as_slice::<T>().map_err(crate::from_candle)?;
        all.get(extent(layout)).map(bytemuck::cast_slice).ok_or_else(outside_its_storage)
    })
}

pub(crate) fn host_bytes_mut<'a>(storage: &'a mut CpuStorage, layout: &Layout) -> Result<&'a mut [u8]> {
    macro_rules! of_variants {
        ($($variant:ident)*) => {
            match storage {
                $(CpuStorage::$variant(all) => all.get_mut(extent(layout)).map(bytemuck::cast_slice_mut),)*
                _ => None,
            }
        };
    }
    of_variants!(U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3).ok_or_else(outside_its_storage)
}

/// Takes the array's data with no copy, unless a clone shares it.
pub(crate) fn into_storage(array: Array, dtype: CandleType) -> Result<CpuStorage> {
    Ok(match dtype {
        CandleType::U8 => CpuStorage::U8(array.into_vec()?),
        CandleType::U32 => CpuStorage::U32(array.into_vec()?),
        CandleType::I16 => CpuStorage::I16(array.into_vec()?),
        CandleType::I32 => CpuStorage::I32(array.into_vec()?),
        CandleType::I64 => CpuStorage::I64(array.into_vec()?),
        CandleType::BF16 => CpuStorage::BF16(array.into_vec()?),
        CandleType::F16 => CpuStorage::F16(array.into_vec()?),
        CandleType::F32 => CpuStorage::F32(array.into_vec()?),
        CandleType::F64 => CpuStorage::F64(array.into_vec()?),
        CandleType::F8E4M3 => CpuStorage::F8E4M3(bytemuck::cast_vec(array.into_bytes()?)),
        other => return Err(no_such_dtype(other)),
    })
}
