//! A dict's keys on their way into a Rust map or struct.

use ::serde::de::value::StrDeserializer;
use ::serde::de::{self, Visitor};
use ::serde::forward_to_deserialize_any;

use super::deserializer::Deserializer;
use super::handle::Load;
use crate::error::{Error, Result};
use crate::value::{Value, json_key_name};

/// A string key. jaxns writes every key as one, so it also serves a map that wants numbers or bools.
pub(super) struct Name<'a> {
    pub name: &'a str,
    pub load: &'a Load,
}

impl Name<'_> {
    /// Only in the spelling that Python writes, so that two keys never become one.
    fn to_scalar(&self) -> Value {
        let name = self.name;
        let candidates = [
            name.parse().ok().map(Value::Bool),
            name.parse().ok().map(Value::Int),
            name.parse().ok().map(Value::Float),
        ];
        let scalar = candidates
            .into_iter()
            .flatten()
            .find(|key| json_key_name(key).is_some_and(|spelling| spelling == name));
        scalar.unwrap_or_else(|| name.into())
    }
}

macro_rules! forward {
    (|$key:ident| $target:expr => $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            let $key = self;
            $target.$method($($argument,)* visitor)
        }
    )*};
}

macro_rules! forward_scalars {
    (|$key:ident| $target:expr) => {
        forward! { |$key| $target =>
            deserialize_bool() deserialize_f32() deserialize_f64()
            deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
            deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        }
    };
}

impl<'de> de::Deserializer<'de> for Name<'_> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.name)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_enum(StrDeserializer::new(self.name))
    }

    forward_scalars!(|name| Deserializer::new(&mut name.to_scalar(), name.load));

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// A key that is not a string.
pub(super) struct OtherKey<'a> {
    pub name: &'a str,
    pub key: Deserializer<'a>,
}

impl<'de> de::Deserializer<'de> for OtherKey<'_> {
    type Error = Error;

    /// A struct would take an integer for the number of one of its fields.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.name)
    }

    forward_scalars!(|other| other.key);

    forward! { |other| other.key =>
        deserialize_any() deserialize_char() deserialize_str() deserialize_string() deserialize_bytes()
        deserialize_byte_buf() deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_ignored_any() deserialize_tuple(len: usize)
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}
