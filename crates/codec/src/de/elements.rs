//! A 1-d array on its way into a Rust sequence, one element at a time.

use std::slice::ChunksExact;

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use treepack_core::DType;
use treepack_core::path::Segment;

use super::deserializer::Deserializer;
use super::failure::{Failure, Outcome};
use super::halves::{Half, bits_in};
use super::handle::Load;
use super::scalars::plain_number;
use crate::loan::TOKEN;
use crate::tree::{Array, Element, to_native};

/// The array is 1-d and in memory, and its dtype is numeric.
pub(super) fn visit_elements<'de, V: Visitor<'de>>(
    array: &Array,
    load: &Load,
    visitor: V,
) -> Outcome<V::Value> {
    let (dtype, bytes) = (array.dtype(), array.bytes()?);
    let elements = bytes.chunks_exact(dtype.item_size().unwrap_or(1).max(1));
    Elements { dtype, len: elements.len(), elements, scalars: Half::of_sequence(array), load }.visit(visitor)
}

struct Elements<'a> {
    dtype: &'a DType,
    elements: ChunksExact<'a, u8>,
    len: usize,
    /// For what was a list of scalars, whose items load wherever such a scalar does.
    scalars: Option<Half>,
    load: &'a Load,
}

impl Elements<'_> {
    fn visit<'de, V: Visitor<'de>>(mut self, visitor: V) -> Outcome<V::Value> {
        let visited = visitor.visit_seq(&mut self)?;
        match (self.len, self.elements.len()) {
            (_, 0) => Ok(visited),
            (len, left) => Err(Failure::mismatch(format_args!("expected {} items, found {len}", len - left))),
        }
    }
}

impl<'de> de::SeqAccess<'de> for Elements<'_> {
    type Error = Failure;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Outcome<Option<T::Value>> {
        let segment = Segment::Index(self.len - self.elements.len());
        let Some(bytes) = self.elements.next() else { return Ok(None) };
        match self.scalars.and_then(|half| Some(half.scalar(bits_in(bytes).next()?))) {
            Some(mut scalar) => seed.deserialize(Deserializer::new(&mut scalar, self.load)),
            None => seed.deserialize(Item { dtype: self.dtype, bytes, load: self.load }),
        }
        .map(Some)
        .map_err(|error| error.within(segment))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.elements.len())
    }
}

/// One element, which loads only into the type of its dtype.
struct Item<'a> {
    dtype: &'a DType,
    bytes: &'a [u8],
    load: &'a Load,
}

impl Item<'_> {
    /// `T` is as wide as `expected`.
    #[inline]
    fn read<T: Element>(&self, expected: &DType) -> Outcome<T> {
        if !self.dtype.is_any_order_of(expected) {
            let (found, advice) = (self.dtype, self.dtype.advice_if_erased(expected));
            return Err(Failure::mismatch(format_args!("expected dtype {expected}, found {found}{advice}")));
        }
        let word = &mut [0; 8][..size_of::<T>()];
        word.copy_from_slice(self.bytes);
        to_native(self.dtype, word);
        Ok(T::read_plain(word))
    }

    fn misfit(&self, expected: &dyn de::Expected) -> Failure {
        Failure::mismatch(format_args!("expected {expected}, found an element of dtype {}", self.dtype))
    }
}

macro_rules! deserialize_elements {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            visitor.$visit(self.read::<$type>(&<$type>::DTYPE)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Item<'_> {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let mut number = plain_number(self.dtype, self.bytes).ok_or_else(|| self.misfit(&visitor))?;
        Deserializer::new(&mut number, self.load).deserialize_any(visitor)
    }

    deserialize_elements! {
        deserialize_bool visit_bool bool,
        deserialize_i8 visit_i8 i8,
        deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64,
        deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64,
        deserialize_f32 visit_f32 f32,
        deserialize_f64 visit_f64 f64,
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_some(self)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        match Half::named(name) {
            Some(half) => visitor.visit_newtype_struct(self.read::<u16>(&half.dtype())?.into_deserializer()),
            None if name == TOKEN => Err(self.misfit(&visitor)),
            None => visitor.visit_newtype_struct(self),
        }
    }

    /// A `Complex` asks for a tuple.
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Outcome<V::Value> {
        let parts = [(DType::COMPLEX64, DType::FLOAT32), (DType::COMPLEX128, DType::FLOAT64)];
        let part = parts.iter().find(|(whole, _)| self.dtype.is_any_order_of(whole));
        let (_, dtype) = part.ok_or_else(|| self.misfit(&visitor))?;
        let bytes = &mut [0; 16][..self.bytes.len()];
        bytes.copy_from_slice(self.bytes);
        to_native(self.dtype, bytes);
        let elements = bytes.chunks_exact(bytes.len() / 2);
        Elements { dtype, elements, len: 2, scalars: None, load: self.load }.visit(visitor)
    }

    forward_to_deserialize_any! {
        i128 u128 char str string bytes byte_buf unit unit_struct seq tuple_struct map struct enum identifier
        ignored_any
    }
}
