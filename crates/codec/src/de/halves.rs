//! The `f16` and `bf16` of the `half` crate, which serde knows only as a named `u16` of bits.
//!
//! One is saved as a 0-d array, and a sequence of them as a 1-d array with the hint `sequence`.

use serde::de::value::SeqDeserializer;
use serde::de::{self, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use treepack_core::dtype::Number;
use treepack_core::memory::Buffer;
use treepack_core::path::Trail;
use treepack_core::shape::Shape;
use treepack_core::{DType, Error, Result};

use super::failure::{Failure, Outcome};
use super::handle::{Load, current_load};
use super::scalars::{exact_float, plain_element};
use crate::tree::{Array, Data, Placement, Value, hint};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Half {
    F16,
    BF16,
}

impl Half {
    /// From the name of a newtype struct.
    #[inline(always)]
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "f16" => Some(Self::F16),
            "bf16" => Some(Self::BF16),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::F16 { "f16" } else { "bf16" }
    }

    pub fn dtype(self) -> DType {
        if self == Self::F16 { DType::FLOAT16 } else { DType::BFLOAT16 }
    }

    fn of(array: &Array) -> Option<Self> {
        let is_bare = array.placement() == Placement::Host && array.marks().is_empty();
        [Self::F16, Self::BF16].into_iter().find(|half| is_bare && *array.dtype() == half.dtype())
    }

    /// The type, if the array is just what one of them is saved as.
    pub fn of_scalar(array: &Array) -> Option<Self> {
        Self::of(array).filter(|_| array.shape().is_empty() && array.hint().is_none())
    }

    /// The type, if the array is just what a sequence of them is saved as.
    pub fn of_sequence(array: &Array) -> Option<Self> {
        Self::of(array)
            .filter(|_| matches!(array.shape(), [len] if *len > 0) && array.hint() == Some(hint::SEQUENCE))
    }

    pub fn scalar(self, bits: u16) -> Value {
        Array::new(self.dtype(), Shape::new(), Data::Memory(Buffer::from_vec(vec![bits]))).into()
    }

    pub fn sequence(self, bits: Vec<u16>) -> Value {
        Array::new(self.dtype(), Shape::from_slice(&[bits.len()]), Data::Memory(Buffer::from_vec(bits)))
            .with_suitable_hint(Some(hint::SEQUENCE))
            .into()
    }

    /// The bits for a float or a 0-d array. `None` for other nodes, among them an integer, which is the bits.
    pub fn bits_of(self, node: &Value) -> Result<Option<u16>> {
        let (float, is_text) = match node {
            Value::Float(float) => (Some(*float), true),
            Value::Array(array) if array.shape().is_empty() && *array.dtype() == self.dtype() => {
                return Ok(bits_in(&array.bytes()?).next());
            }
            Value::Array(array) => (exact_float(&plain_element(array)?.unwrap_or_default())?, false),
            _ => (None, false),
        };
        float.map(|float| self.narrow(float, is_text)).transpose()
    }

    /// Takes a float that this type holds, or one from text that is how such a float is spelled.
    fn narrow(self, double: f64, is_text: bool) -> Result<u16> {
        let is_spelling = |bits, exact: f64| {
            let rounded = (0..5).filter_map(|decimals| format!("{exact:.decimals$e}").parse().ok());
            let shortest = rounded.into_iter().find(|&float| self.nearest(float) == Some((bits, exact)));
            // The second is how `half` prints it.
            shortest == Some(double) || (exact as f32).to_string().parse() == Ok(double)
        };
        match self.nearest(double) {
            Some((bits, exact)) if exact == double || double.is_nan() => Ok(bits),
            Some((bits, exact)) if is_text && is_spelling(bits, exact) => Ok(bits),
            _ => Err(Error::mismatch(format_args!(
                "{double:?} does not fit `{}` without losing digits; load it as a wider float",
                self.name()
            ))),
        }
    }

    /// Its bits and its value. `None` if `double` is out of range.
    fn nearest(self, double: f64) -> Option<(u16, f64)> {
        let (numeric, mut bytes) = (self.dtype().numeric()?, [0; 2]);
        numeric.write(Number::Real(double), &mut bytes)?;
        Some((u16::from_le_bytes(bytes), numeric.read(&bytes).parts().0))
    }
}

pub(super) fn bits_in(bytes: &[u8]) -> impl Iterator<Item = u16> {
    bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair))
}

/// The tree with each sequence as a list of 0-d arrays, for a format that would lose its hint. `None` if it
/// has no sequence.
pub(crate) fn with_sequences_as_lists(tree: &Value) -> Result<Option<Value>> {
    let mut has_sequence = false;
    tree.for_each_array(&mut |array| has_sequence |= Half::of_sequence(array).is_some());
    let mut copy = has_sequence.then(|| tree.clone());
    let unpack = |_: &Trail<'_>, node: &mut Value| {
        if let Some((half, array)) =
            node.as_array().and_then(|array| Some((Half::of_sequence(array)?, array)))
        {
            let items = bits_in(&array.bytes()?).map(|bits| half.scalar(bits)).collect();
            *node = Value::List(items);
        }
        Ok(())
    };
    copy.as_mut().map_or(Ok(()), |copy| copy.visit_mut(unpack)).map(|()| copy)
}

/// One of them in serde's buffer, where a handle would not do: `half` asks the buffer for a `u16`.
///
/// It goes in as a newtype struct, which no plain number takes. The integer in that is of another type for
/// each dtype, and for an item of a sequence, so that our own types can rebuild the array.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Buffered {
    pub half: Half,
    pub is_item: bool,
    pub bits: u16,
}

impl Buffered {
    /// The one that an integer from a deserializer stands for, if the current load has given it out.
    pub fn find(half: Half, is_item: bool, integer: i64) -> Option<Self> {
        let buffered = Self { half, is_item, bits: integer.try_into().ok()? };
        current_load()?.halves.borrow().contains(&buffered).then_some(buffered)
    }
}

/// Shows a scalar or a sequence to a visitor that did not say what it wants.
pub(super) fn visit_buffered<'de, V: Visitor<'de>>(
    half: Half,
    array: &Array,
    load: &Load,
    visitor: V,
) -> Outcome<V::Value> {
    // Not through the read-ahead, which would drop the arrays before it that are still to be claimed.
    let mut array = Value::Array(array.clone());
    load.read_alone(&mut array)?;
    let array = array.into_array()?;
    let (bytes, is_item) = (array.bytes()?, !array.shape().is_empty());
    let mut items = bits_in(&bytes).map(|bits| Buffered { half, is_item, bits }).peekable();
    load.halves.borrow_mut().extend(bits_in(&bytes).map(|bits| Buffered { half, is_item, bits }));
    match items.next_if(|_| !is_item) {
        Some(scalar) => de::Deserializer::deserialize_any(scalar, visitor),
        None => de::Deserializer::deserialize_any(SeqDeserializer::new(items), visitor),
    }
}

impl<'de> de::Deserializer<'de> for Buffered {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        match (self.half, self.is_item) {
            (Half::F16, false) => visitor.visit_newtype_struct(self.bits.into_deserializer()),
            (Half::BF16, false) => visitor.visit_newtype_struct(u32::from(self.bits).into_deserializer()),
            (Half::F16, true) => visitor.visit_newtype_struct(i32::from(self.bits).into_deserializer()),
            (Half::BF16, true) => visitor.visit_newtype_struct(i64::from(self.bits).into_deserializer()),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Failure> for Buffered {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
