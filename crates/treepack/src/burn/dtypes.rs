//! burn's dtypes and ours.

use burn_core::tensor::{BoolStore, Bytes, DType as BurnType};

use crate::{Array, DType, Element, Result, bf16, f16};

/// A dtype that both sides have, and how to read an array of it, aligned and in the host's byte order.
type Row = (BurnType, DType, fn(&Array) -> Result<Bytes>);

macro_rules! row {
    ($dtype:expr, $element:ty) => {
        ($dtype, <$element>::DTYPE, |array| array.to_vec::<$element>().map(Bytes::from_elems))
    };
}

static ROWS: [Row; 13] = [
    row!(BurnType::F32, f32),
    row!(BurnType::BF16, bf16),
    row!(BurnType::F16, f16),
    row!(BurnType::F64, f64),
    row!(BurnType::I8, i8),
    row!(BurnType::I16, i16),
    row!(BurnType::I32, i32),
    row!(BurnType::I64, i64),
    row!(BurnType::U8, u8),
    row!(BurnType::U16, u16),
    row!(BurnType::U32, u32),
    row!(BurnType::U64, u64),
    row!(BurnType::Bool(BoolStore::Native), bool),
];

/// Each back end has its own width for a bool, and burn converts to it when it loads one.
pub(super) fn canonical(dtype: BurnType) -> BurnType {
    if dtype.is_bool() { BurnType::Bool(BoolStore::Native) } else { dtype }
}

/// `None` for the dtypes that only burn has: the quantized ones and `Flex32`.
pub(super) fn from_burn(dtype: BurnType) -> Option<DType> {
    ROWS.iter().find(|row| row.0 == canonical(dtype)).map(|row| row.1.clone())
}

pub(super) fn row_of(array: &Array) -> Option<&'static Row> {
    ROWS.iter().find(|row| array.dtype().is_any_order_of(&row.1))
}

/// As an array is shown in other errors: `float32[2, 3]`.
pub(super) fn describe(dtype: BurnType, shape: &[usize]) -> String {
    from_burn(dtype).map_or_else(|| format!("{dtype:?}{shape:?}"), |dtype| format!("{dtype}{shape:?}"))
}
