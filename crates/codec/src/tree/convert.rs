//! Building a [`Value`] from Rust values.

use num_complex::Complex;

use super::array::Array;
use super::dict::Dict;
use super::int::Int;
use super::nodes::{Callable, Objects, Record, Tuple};
use super::{Value, hint};

impl Value {
    /// A dict with string keys.
    pub fn dict(entries: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>) -> Self {
        Self::Dict(entries.into_iter().collect())
    }

    /// A list.
    pub fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// A byte string: a 1-d `uint8` array with the hint `bytes`.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Array(Array::from(bytes.into()).with_suitable_hint(Some(hint::BYTES)))
    }
}

macro_rules! from_contents {
    ($($type:ty => $variant:ident,)*) => {$(
        impl From<$type> for Value {
            #[inline]
            fn from(content: $type) -> Self {
                Self::$variant(content.into())
            }
        }
    )*};
}

from_contents! {
    bool => Bool,
    Int => Int,
    f32 => Float,
    f64 => Float,
    &str => String,
    String => String,
    Vec<Value> => List,
    Tuple => Tuple,
    Dict => Dict,
    Array => Array,
    Objects => Objects,
    Callable => Callable,
}

impl From<Record> for Value {
    /// A record of the class `builtins.dict` becomes the dict that it spells.
    fn from(record: Record) -> Self {
        if record.is_plain_dict() { Self::Dict(record.into_fields()) } else { Self::Record(record) }
    }
}

impl From<Complex<f64>> for Value {
    /// A plain complex number: a 0-d `complex128` array with the hint `complex`.
    fn from(complex: Complex<f64>) -> Self {
        Self::Array(Array::from_scalar(complex).with_suitable_hint(Some(hint::COMPLEX)))
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}
