//! Typed elements from a 1-d array, or from the list that a field with no attribute was saved as.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;
use serde::de::{Deserialize, Deserializer, Visitor};
use treepack_core::{DType, Error, Result};

use super::from_value;
use super::halves::Half;
use crate::tree::{Array, Element, Value};

pub(crate) fn into_elements<T: Element>(node: Value) -> Result<Vec<T>> {
    let array = if let Value::Array(array) = node { array } else { array_of_list(&T::DTYPE, node)? };
    array.check_rank(1)?;
    array.into_vec()
}

/// Each item loads as it would into a plain field of the element's type.
fn array_of_list(dtype: &DType, list: Value) -> Result<Array> {
    macro_rules! by_dtype {
        ($($element:ty: $item:ty => $convert:expr,)* ; $($plain:ty)*) => {
            $(if *dtype == <$element>::DTYPE {
                return Ok(from_value::<Vec<$item>>(list)?.into_iter().map($convert).collect::<Vec<_>>().into());
            })*
            $(if *dtype == <$plain>::DTYPE {
                return from_value::<Vec<$plain>>(list).map(Array::from);
            })*
        };
    }
    // These have a `Deserialize` only if the user has turned on a feature of their crates.
    by_dtype! {
        f16: Bits<false> => |bits| f16::from_bits(bits.0),
        bf16: Bits<true> => |bits| bf16::from_bits(bits.0),
        Complex<f32>: (f32, f32) => |(re, im)| Complex::new(re, im),
        Complex<f64>: (f64, f64) => |(re, im)| Complex::new(re, im),
        ; bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64
    }
    Err(Error::mismatch(format_args!("a list cannot be loaded as {dtype}")))
}

struct Bits<const IS_BF16: bool>(u16);

impl<const IS_BF16: bool> Bits<IS_BF16> {
    const HALF: Half = if IS_BF16 { Half::BF16 } else { Half::F16 };
}

impl<'de, const IS_BF16: bool> Deserialize<'de> for Bits<IS_BF16> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(Self::HALF.name(), Self(0))
    }
}

impl<'de, const IS_BF16: bool> Visitor<'de> for Bits<IS_BF16> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::HALF.name())
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self, D::Error> {
        u16::deserialize(deserializer).map(Self)
    }
}
