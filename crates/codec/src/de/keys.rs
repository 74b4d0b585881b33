//! A dict's string keys on their way into a Rust map or struct.

use serde::de::value::StrDeserializer;
use serde::de::{self, Visitor};
use serde::forward_to_deserialize_any;

use super::deserializer::Deserializer;
use super::failure::{Failure, Outcome};
use super::halves::Half;
use super::handle::Load;
use crate::tree::{Value, json_key_name};

/// A string key. jaxns writes every key as one, so it also serves a map that wants numbers or bools.
pub(super) struct Name<'a> {
    pub name: &'a str,
    /// Not in a dict that has real numbers for keys, where `"1"` and `1` may both be.
    pub may_be_scalar: bool,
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
        scalar.filter(|_| self.may_be_scalar).unwrap_or_else(|| name.into())
    }
}

macro_rules! deserialize_scalars {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            Deserializer::new(&mut self.to_scalar(), self.load).$method(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Name<'_> {
    type Error = Failure;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_str(self.name)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        match Half::named(name) {
            Some(_) => {
                Deserializer::new(&mut self.to_scalar(), self.load).deserialize_newtype_struct(name, visitor)
            }
            None => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        visitor.visit_enum(StrDeserializer::new(self.name))
    }

    deserialize_scalars! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
