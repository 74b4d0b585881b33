//! The serializer that builds a tree.

use std::fmt::Display;

use ::serde::ser::{self, Serialize};
use compact_str::CompactString;

use super::foreign_de::interpret;
use super::{BorrowedArray, Loan, TOKEN, handle};
use crate::array::{Array, hint};
use crate::borrow::accept;
use crate::dtype::DType;
use crate::error::{Error, Excerpt, Result};
use crate::limits::Limits;
use crate::path::Step;
use crate::value::{Dict, Key, Record, Tuple, Value};

impl ser::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Error::invalid(message)
    }
}

type TakeArray<'a> = &'a mut dyn FnMut(&BorrowedArray<'_>) -> Result<Array>;

pub(super) struct Collector<'a> {
    limits: Limits,
    take_array: TakeArray<'a>,
    /// Gets the whole value, in place of a clone, if it is a `Value`.
    root: Option<&'a mut dyn FnMut(&Value)>,
    depth: usize,
    /// The tagged JSON of one of our types is being collected, to be interpreted as a whole.
    is_raw: bool,
}

impl<'a> Collector<'a> {
    pub fn new(limits: &Limits, take_array: TakeArray<'a>) -> Self {
        Self { limits: *limits, take_array, root: None, depth: 0, is_raw: false }
    }

    pub fn with_root(self, root: &'a mut dyn FnMut(&Value)) -> Self {
        Self { root: Some(root), ..self }
    }

    #[inline]
    fn child<T: Serialize + ?Sized>(&mut self, value: &T, levels: usize) -> Result<Value> {
        // This only stops a cycle. The writer checks the depth exactly.
        self.limits.check_depth(self.depth)?;
        self.depth += levels;
        let child = value.serialize(&mut *self);
        self.depth -= levels;
        child
    }

    /// A key's arrays are needed at once, to tell it from other keys.
    fn key<T: Serialize + ?Sized>(&self, key: &T) -> Result<Value> {
        let mut copy = |array: &BorrowedArray<'_>| array.to_array();
        Collector { depth: self.depth, is_raw: self.is_raw, ..Collector::new(&self.limits, &mut copy) }
            .child(key, 1)
    }

    fn node<T: Serialize + ?Sized>(&mut self, tagged: &T) -> Result<Value> {
        accept(|loan| match (loan, &mut self.root) {
            (Some(Loan::Value(tree)), Some(root)) if self.depth == 0 => {
                root(tree);
                Ok(Value::Null)
            }
            (Some(&Loan::Value(tree)), _) => Ok(tree.clone()),
            (Some(&Loan::Array(array)), _) => Ok(Value::Array(array.clone())),
            (Some(Loan::Borrowed(array)), _) => (self.take_array)(array).map(Value::Array),
            // serde buffered the node, as it does for the variants of a flattened enum.
            (None, _) => {
                let mut copy = |array: &BorrowedArray<'_>| array.to_array();
                let mut raw =
                    Collector { is_raw: true, ..Collector::new(&self.limits.for_raw_json(), &mut copy) };
                interpret(tagged.serialize(&mut raw)?)
            }
        })
    }
}

/// Enums look as they do in serde_json: `{"Variant": content}`.
fn in_variant(variant: Option<&str>, content: Value) -> Value {
    match variant {
        Some(variant) => Value::dict([(variant, content)]),
        None => content,
    }
}

/// A struct whose serde name has a dot is that Python class.
#[inline]
fn class_of(name: &'static str) -> Option<&'static str> {
    name.bytes().any(|byte| byte == b'.').then_some(name)
}

/// Python cannot hash a list, so the Rust tuple in a key is written as a tuple.
fn hashable(key: Value) -> Value {
    match key {
        Value::List(items) => Tuple::new(items.into_iter().map(hashable)).into(),
        other => other,
    }
}

macro_rules! serialize_scalars {
    ($($method:ident $type:ty,)*) => {$(
        #[inline]
        fn $method(self, scalar: $type) -> Result<Value> {
            Ok(scalar.into())
        }
    )*};
}

impl<'c, 'a> ser::Serializer for &'c mut Collector<'a> {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Items<'c, 'a>;
    type SerializeTuple = Items<'c, 'a>;
    type SerializeTupleStruct = Items<'c, 'a>;
    type SerializeTupleVariant = Items<'c, 'a>;
    type SerializeMap = Entries<'c, 'a>;
    type SerializeStruct = Fields<'c, 'a>;
    type SerializeStructVariant = Fields<'c, 'a>;

    serialize_scalars! {
        serialize_bool bool,
        serialize_i8 i8,
        serialize_i16 i16,
        serialize_i32 i32,
        serialize_i64 i64,
        serialize_i128 i128,
        serialize_u8 u8,
        serialize_u16 u16,
        serialize_u32 u32,
        serialize_u64 u64,
        serialize_u128 u128,
        serialize_f64 f64,
        serialize_str &str,
    }

    #[inline]
    fn serialize_f32(self, single: f32) -> Result<Value> {
        Ok(Value::Float(super::scalars::widen(single)))
    }

    fn serialize_char(self, character: char) -> Result<Value> {
        Ok(character.to_string().into())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Value> {
        handle::refuse_stray(bytes)?;
        let array = BorrowedArray {
            dtype: DType::UINT8,
            shape: &[bytes.len()],
            hint: Some(hint::BYTES),
            source: &bytes,
        };
        (self.take_array)(&array).map(Value::Array)
    }

    fn serialize_none(self) -> Result<Value> {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Value> {
        self.root = None;
        match value.serialize(self)? {
            Value::Null => {
                Err(Error::invalid("`Some` of a value that is written as null would load as `None`"))
            }
            value => Ok(value),
        }
    }

    fn serialize_unit(self) -> Result<Value> {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<Value> {
        Ok(class_of(name).map(|class| Record::new(class, Dict::new())).into())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<Value> {
        Ok(variant.into())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<Value> {
        if name == TOKEN && !self.is_raw { self.node(value) } else { value.serialize(self) }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<Value> {
        let content = self.child(value, 1).map_err(|error| error.within(Step::Key(variant)))?;
        Ok(in_variant(Some(variant), content))
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Items<'c, 'a>> {
        Ok(Items { collector: self, items: Vec::with_capacity(len.unwrap_or(0).min(1 << 20)), variant: None })
    }

    fn serialize_tuple(self, len: usize) -> Result<Items<'c, 'a>> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<Items<'c, 'a>> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Items<'c, 'a>> {
        Ok(Items { variant: Some(variant), ..self.serialize_seq(Some(len))? })
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Entries<'c, 'a>> {
        let dict = Dict::with_capacity(len.unwrap_or(0).min(1 << 20));
        Ok(Entries { collector: self, dict, keyed: Vec::new(), key: None })
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, len: usize) -> Result<Fields<'c, 'a>> {
        Ok(Fields { collector: self, dict: Dict::with_capacity(len), class: class_of(name), variant: None })
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Fields<'c, 'a>> {
        Ok(Fields { collector: self, dict: Dict::with_capacity(len), class: None, variant: Some(variant) })
    }
}

impl Collector<'_> {
    /// Collects a child of a container that may itself be the content of a variant.
    #[inline]
    fn member<T: Serialize + ?Sized>(
        &mut self,
        variant: Option<&str>,
        step: Step<'_>,
        value: &T,
    ) -> Result<Value> {
        self.child(value, 1 + usize::from(variant.is_some()))
            .map_err(|error| variant.map(Step::Key).into_iter().fold(error.within(step), Error::within))
    }
}

fn repeated(key: CompactString) -> Error {
    Error::invalid(format_args!("the key {} is repeated", Excerpt(&key)))
}

pub(super) struct Items<'c, 'a> {
    collector: &'c mut Collector<'a>,
    items: Vec<Value>,
    variant: Option<&'static str>,
}

macro_rules! serialize_items {
    ($($kind:ident $method:ident,)*) => {$(
        impl ser::$kind for Items<'_, '_> {
            type Ok = Value;
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                self.items.push(self.collector.member(self.variant, Step::Index(self.items.len()), item)?);
                Ok(())
            }

            #[inline]
            fn end(self) -> Result<Value> {
                Ok(in_variant(self.variant, Value::List(self.items)))
            }
        }
    )*};
}

serialize_items! {
    SerializeSeq serialize_element,
    SerializeTuple serialize_element,
    SerializeTupleStruct serialize_field,
    SerializeTupleVariant serialize_field,
}

pub(super) struct Fields<'c, 'a> {
    collector: &'c mut Collector<'a>,
    dict: Dict,
    class: Option<&'static str>,
    variant: Option<&'static str>,
}

macro_rules! serialize_fields {
    ($($kind:ident)*) => {$(
        impl ser::$kind for Fields<'_, '_> {
            type Ok = Value;
            type Error = Error;

            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
                let value = self.collector.member(self.variant, Step::Key(name), value)?;
                self.dict.push(CompactString::const_new(name), value).map_err(repeated)
            }

            #[inline]
            fn end(self) -> Result<Value> {
                Ok(match self.class {
                    Some(class) => Record::new(class, self.dict).into(),
                    None => in_variant(self.variant, Value::Dict(self.dict)),
                })
            }
        }
    )*};
}

serialize_fields!(SerializeStruct SerializeStructVariant);

pub(super) struct Entries<'c, 'a> {
    collector: &'c mut Collector<'a>,
    /// The entries before the first key that is not a string.
    dict: Dict,
    /// That entry, and all the later ones.
    keyed: Vec<(Key, Value)>,
    key: Option<Key>,
}

impl ser::SerializeMap for Entries<'_, '_> {
    type Ok = Value;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.key = Some(hashable(self.collector.key(key)?).into());
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let key = self.key.take().ok_or_else(|| Error::invalid("a map gave a value before its key"))?;
        let value =
            self.collector.child(value, 1).map_err(|error| error.within(Step::Key(&key.base_name())))?;
        match key {
            Key::Text(name) if self.keyed.is_empty() => self.dict.push(name, value).map_err(repeated)?,
            key => self.keyed.push((key, value)),
        }
        Ok(())
    }

    fn end(mut self) -> Result<Value> {
        if self.keyed.is_empty() {
            return Ok(Value::Dict(self.dict));
        }
        Dict::from_keyed(self.dict.take_keyed().chain(self.keyed).collect()).map(Value::Dict)
    }
}
