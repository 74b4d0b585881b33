//! The deserializer that takes a tree apart.

use std::mem::take;
use std::slice::IterMut;

use compact_str::CompactString;
use serde::de::value::{BytesDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Expected, IntoDeserializer, Visitor};
use treepack_core::path::Segment;
use treepack_core::{DType, Error, Result};

use super::contents::{unwrap_entries, unwrap_items, unwrap_object};
use super::elements::visit_elements;
use super::failure::{ARRAY_ADVICE, Failure, Outcome};
use super::halves::{Half, visit_buffered};
use super::handle::Load;
use super::keys::Name;
use super::scalars::{exact_float, has_plain_numbers, narrow, plain_element};
use super::wide;
use crate::loan::TOKEN;
use crate::tree::{Dict, Int, Summary, Value, hint};

/// It takes what it needs out of the node, and leaves the rest to be dropped with the tree.
pub(crate) struct Deserializer<'a> {
    node: &'a mut Value,
    load: &'a Load,
}

impl<'a> Deserializer<'a> {
    #[inline]
    pub fn new(node: &'a mut Value, load: &'a Load) -> Self {
        Self { node, load }
    }

    #[cold]
    fn misfit(&self, expected: &dyn Expected) -> Failure {
        let found = Summary(self.node);
        match &*self.node {
            Value::Unreadable(node) => node.error().into(),
            Value::Array(_) => {
                Failure::mismatch(format_args!("expected {expected}, found {found}; {ARRAY_ADVICE}"))
            }
            _ => Failure::mismatch(format_args!("expected {expected}, found {found}")),
        }
    }

    fn is_bytes(&self) -> bool {
        self.node.as_array().is_some_and(|array| array.hint() == Some(hint::BYTES))
    }

    fn is_vector(&self) -> bool {
        self.node.as_array().is_some_and(|array| array.shape().len() == 1 && has_plain_numbers(array.dtype()))
    }

    fn into_bytes(self) -> Outcome<Vec<u8>> {
        self.load.read(self.node)?;
        Ok(take(self.node).into_array()?.into_vec()?)
    }

    /// For a target that is not one of ours: a 0-d array gives its element, and no other array fits.
    #[inline]
    fn plain(mut self, expected: &dyn Expected) -> Outcome<Self> {
        unwrap_object(self.node);
        if let Value::Array(array) = &self.node {
            let element = if array.shape().is_empty() { self.read_element()? } else { None };
            *self.node = element.ok_or_else(|| self.misfit(expected))?;
        }
        Ok(self)
    }

    fn read_element(&mut self) -> Outcome<Option<Value>> {
        self.load.read(self.node)?;
        Ok(self.node.as_array().map_or(Ok(None), plain_element)?)
    }

    /// Shows the node as what serde's data model has that is nearest to it.
    #[inline]
    fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let load = self.load;
        // In a newtype struct, so that a type that takes bytes does not take a handle.
        let visit_handle =
            |node, visitor: V| visitor.visit_newtype_struct(BytesDeserializer::new(&load.park(node)));
        match self.node {
            Value::Null => visitor.visit_unit(),
            Value::Bool(boolean) => visitor.visit_bool(*boolean),
            Value::Int(int) if wide::needs_handle(int, &visitor) => visit_handle(int.clone().into(), visitor),
            Value::Int(int) => {
                visit_int(int, visitor).unwrap_or_else(|visitor| visit_handle(int.clone().into(), visitor))
            }
            Value::Float(float) => visitor.visit_f64(*float),
            Value::String(text) => visitor.visit_string(take(text)),
            Value::List(items) => Self::items(load, items, visitor),
            Value::Tuple(tuple) => Self::items(load, tuple.items_mut(), visitor),
            Value::Dict(dict) => Self::entries(load, dict, false, visitor),
            Value::Record(record) => Self::entries(load, record.fields_mut(), false, visitor),
            _ if self.is_bytes() => visitor.visit_byte_buf(self.into_bytes()?),
            Value::Array(array) => match Half::of_scalar(array).or_else(|| Half::of_sequence(array)) {
                Some(half) => visit_buffered(half, array, load, visitor),
                None => visit_handle(take(self.node), visitor),
            },
            node => visit_handle(take(node), visitor),
        }
    }

    /// An `f16` or a `bf16` asks for its bits. A float or a 0-d array gives those of its value.
    fn half<'de, V: Visitor<'de>>(self, half: Half, visitor: V) -> Outcome<V::Value> {
        unwrap_object(self.node);
        if self.node.as_array().is_some_and(|array| array.shape().is_empty()) {
            self.load.read(self.node)?;
        }
        match half.bits_of(self.node)? {
            Some(bits) => visitor.visit_newtype_struct(bits.into_deserializer()),
            None if self.node.as_array().is_some() => Err(self.misfit(&half.name())),
            None => visitor.visit_newtype_struct(self),
        }
    }

    #[inline]
    fn items<'de, V: Visitor<'de>>(load: &Load, items: &mut [Value], visitor: V) -> Outcome<V::Value> {
        let mut access = Items { len: items.len(), items: items.iter_mut(), load };
        let visited = visitor.visit_seq(&mut access)?;
        match (access.len, access.items.len()) {
            (_, 0) => Ok(visited),
            (len, left) => Err(Failure::mismatch(format_args!("expected {} items, found {len}", len - left))),
        }
    }

    #[inline]
    fn map<'de, V: Visitor<'de>>(self, is_struct: bool, visitor: V) -> Outcome<V::Value> {
        unwrap_entries(self.node, is_struct);
        match self.node {
            Value::Dict(dict) => Self::entries(self.load, dict, is_struct, visitor),
            Value::Record(record) => Self::entries(self.load, record.fields_mut(), is_struct, visitor),
            Value::Array(_) | Value::Objects(_) | Value::Callable(_) | Value::Unreadable(_) => {
                Err(self.misfit(&visitor))
            }
            _ => self.visit(visitor),
        }
    }

    #[inline]
    fn entries<'de, V: Visitor<'de>>(
        load: &Load,
        dict: &mut Dict,
        is_struct: bool,
        visitor: V,
    ) -> Outcome<V::Value> {
        let (entries, keys) = dict.parts_mut();
        let (entries, has_other_keys, keys) = (entries.iter_mut(), !keys.is_empty(), keys.iter_mut());
        let mut access = Entries { entries, keys, current: None, has_other_keys, is_struct, load };
        let visited = visitor.visit_map(&mut access)?;
        match access.entries.len() {
            0 => Ok(visited),
            left => Err(Failure::mismatch(format_args!("the type left {left} entries unread"))),
        }
    }
}

#[inline]
fn visit_int<'de, V: Visitor<'de>>(int: &Int, visitor: V) -> Result<Outcome<V::Value>, V> {
    if let Some(unsigned) = int.get() {
        Ok(visitor.visit_u64(unsigned))
    } else if let Some(signed) = int.get() {
        Ok(visitor.visit_i64(signed))
    } else if let Some(unsigned) = int.get() {
        Ok(visitor.visit_u128(unsigned))
    } else if let Some(signed) = int.get() {
        Ok(visitor.visit_i128(signed))
    } else {
        Err(visitor)
    }
}

macro_rules! deserialize_plain {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            let plain = self.plain(&visitor)?;
            match &plain.node {
                Value::Int(int) => visit_int(int, visitor).unwrap_or_else(|visitor| Err(plain.misfit(&visitor))),
                Value::Objects(_) | Value::Callable(_) | Value::Unreadable(_) => Err(plain.misfit(&visitor)),
                _ => plain.visit(visitor),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Deserializer<'_> {
    type Error = Failure;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        if self.node.as_dict().is_none() && !matches!(self.node, Value::List(_) | Value::Tuple(_)) {
            return self.visit(visitor);
        }
        // This may be serde's buffer, from which a `Value` is built later.
        self.load.shells.noting(self.node, |node| Deserializer::new(node, self.load).visit(visitor))
    }

    deserialize_plain! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_identifier
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_unit
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let is_text = self.node.as_array().is_none();
        let plain = self.plain(&visitor)?;
        match exact_float(plain.node)? {
            Some(float) => visitor.visit_f32(narrow(float, is_text)?),
            None => plain.deserialize_bool(visitor),
        }
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let plain = self.plain(&visitor)?;
        match exact_float(plain.node)? {
            Some(float) => visitor.visit_f64(float),
            None => plain.deserialize_bool(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        if self.is_vector() && self.node.as_array().is_some_and(|array| *array.dtype() == DType::UINT8) {
            return visitor.visit_byte_buf(self.into_bytes()?);
        }
        self.deserialize_bool(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let is_wrapped_null = matches!(self.node, Value::Objects(objects) if objects.shape().is_empty() && objects.items()[0].is_null());
        if self.node.is_null() || is_wrapped_null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Outcome<V::Value> {
        let is_empty = self.node.as_dict().is_some_and(Dict::is_empty)
            || self.node.as_items().is_some_and(<[_]>::is_empty);
        if is_empty { visitor.visit_unit() } else { self.deserialize_unit(visitor) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        if name == TOKEN {
            visitor.visit_bytes(&self.load.pass(take(self.node)))
        } else if let Some(half) = Half::named(name) {
            self.half(half, visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        unwrap_items(self.node);
        match self.node {
            Value::List(items) => Self::items(self.load, items, visitor),
            Value::Objects(objects) if objects.shape().len() == 1 => {
                Self::items(self.load, objects.items_mut(), visitor)
            }
            _ if self.is_bytes() => {
                de::value::SeqDeserializer::new(self.into_bytes()?.into_iter()).deserialize_any(visitor)
            }
            _ if self.is_vector() => {
                self.load.read(self.node)?;
                visit_elements(&take(self.node).into_array()?, self.load, visitor)
            }
            Value::Array(_) => Err(self.misfit(&visitor)),
            _ => self.deserialize_bool(visitor),
        }
    }

    /// A `Complex` asks for a tuple, and a 0-d complex array gives one.
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Outcome<V::Value> {
        if self.is_vector() { self } else { self.plain(&visitor)? }.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Outcome<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.map(false, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        self.map(true, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        if let Value::String(variant) = &self.node {
            return visitor.visit_enum(StrDeserializer::new(variant));
        }
        match self.node.as_dict_mut().map(|dict| dict.parts_mut().0) {
            Some([(name, content)]) => {
                visitor.visit_enum(Variant { name, content: Deserializer::new(content, self.load) })
            }
            _ => Err(self.misfit(&visitor)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_unit()
    }
}

struct Items<'a> {
    items: IterMut<'a, Value>,
    len: usize,
    load: &'a Load,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Failure;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Outcome<Option<T::Value>> {
        let segment = Segment::Index(self.len - self.items.len());
        let item = self.items.next().map(|item| seed.deserialize(Deserializer::new(item, self.load)));
        item.transpose().map_err(|error| error.within(segment))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len())
    }
}

struct Entries<'a> {
    entries: IterMut<'a, (CompactString, Value)>,
    keys: IterMut<'a, Option<Value>>,
    current: Option<&'a mut (CompactString, Value)>,
    has_other_keys: bool,
    is_struct: bool,
    load: &'a Load,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Failure;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Outcome<Option<K::Value>> {
        self.current = self.entries.next();
        let Some((name, _)) = &self.current else { return Ok(None) };
        match self.keys.next().and_then(Option::as_mut) {
            // A struct would take an integer for the number of one of its fields.
            Some(key) if !self.is_struct => seed.deserialize(Deserializer::new(key, self.load)),
            _ => seed.deserialize(Name { name, may_be_scalar: !self.has_other_keys, load: self.load }),
        }
        .map(Some)
        .map_err(|error| error.within(Segment::Key(name)))
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Outcome<V::Value> {
        let (name, value) =
            self.current.take().ok_or_else(|| Error::invalid("a value was asked for before its key"))?;
        seed.deserialize(Deserializer::new(value, self.load))
            .map_err(|error| error.within(Segment::Key(name)))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.entries.len())
    }
}

struct Variant<'a> {
    name: &'a str,
    content: Deserializer<'a>,
}

impl<'a> Variant<'a> {
    fn read<T>(self, read: impl FnOnce(Deserializer<'a>) -> Outcome<T>) -> Outcome<T> {
        read(self.content).map_err(|error| error.within(Segment::Key(self.name)))
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Failure;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Outcome<(V::Value, Self)> {
        Ok((seed.deserialize(StrDeserializer::<Failure>::new(self.name))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Failure;

    fn unit_variant(self) -> Outcome<()> {
        self.read(de::Deserialize::deserialize)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Outcome<T::Value> {
        self.read(|content| seed.deserialize(content))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Outcome<V::Value> {
        self.read(|content| de::Deserializer::deserialize_seq(content, visitor))
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &'static [&'static str], visitor: V) -> Outcome<V::Value> {
        self.read(|content| content.map(true, visitor))
    }
}
