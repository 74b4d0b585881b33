//! `Deserialize` for our types: from a handle, from the tagged node, or from the binary shape.

use std::cell::{Cell, RefCell};
use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};
use treepack_core::{Error, Limits, Result};

use super::halves::{Buffered, Half};
use super::handle;
use super::handle::Wanted;
use crate::loan::TOKEN;
use crate::read::parse_copy;
use crate::tree::{Array, Dict, Key, Placement, Value};
use crate::write::raw_text;

impl<'de> Deserialize<'de> for Value {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(TOKEN, Node { is_array: false, wanted: Wanted::Placed })
    }
}

impl<'de> Deserialize<'de> for Array {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_array(deserializer, Wanted::Placed)
    }
}

#[inline]
pub(crate) fn deserialize_array<'de, D: Deserializer<'de>>(
    deserializer: D,
    wanted: Wanted,
) -> Result<Array, D::Error> {
    deserializer
        .deserialize_newtype_struct(TOKEN, Node { is_array: true, wanted })?
        .into_array()
        .map_err(D::Error::custom)
}

/// For a type that takes an array, and also other nodes that stand for one.
#[inline]
pub(crate) fn deserialize_on_host<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    deserializer.deserialize_newtype_struct(TOKEN, Node { is_array: true, wanted: Wanted::OnHost })
}

pub(crate) fn deserialize_unread<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    deserializer.deserialize_newtype_struct(TOKEN, Node { is_array: false, wanted: Wanted::Unread })
}

struct Node {
    is_array: bool,
    wanted: Wanted,
}

impl<'de> Visitor<'de> for Node {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_array { "an array" } else { "a tree" })
    }

    #[inline]
    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Value, E> {
        Raw { depth: 0, wanted: self.wanted, is_unsized: None, halves: None }.visit_bytes(bytes)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if deserializer.is_human_readable() {
            let is_unsized = Cell::new(false);
            let mut tree = Raw { depth: 0, wanted: self.wanted, is_unsized: Some(&is_unsized), halves: None }
                .deserialize(deserializer)?;
            match handle::current_load().filter(|_| !self.is_array) {
                Some(load) => {
                    load.shells.restore(&mut tree, is_unsized.get()).map_err(|error| load.fail(error))
                }
                None => interpret(&mut tree),
            }
            .map(|()| tree)
        } else if self.is_array {
            binary_array(Deserialize::deserialize(deserializer)?)
        } else {
            parse_copy(&ByteBuf::deserialize(deserializer)?.0)
        }
        .map_err(D::Error::custom)
    }
}

fn binary_array(parts: (String, Vec<usize>, bool, Option<String>, ByteBuf)) -> Result<Value> {
    let (dtype, shape, on_device, hint, bytes) = parts;
    let placement = if on_device { Placement::Device } else { Placement::Host };
    let array = Array::from_bytes(dtype.parse()?, &shape, bytes.0)?.with_placement(placement);
    hint.iter().try_fold(array, |array, hint| array.with_hint(hint)).map(Value::Array)
}

/// Turns the dicts that spell tagged nodes into those nodes, through the one reader of the format.
pub(crate) fn interpret(raw: &mut Value) -> Result<()> {
    match raw {
        Value::Dict(dict) if dict.tag_like_type().is_some() => {
            parse_copy(&raw_text(raw)?).map(|node| *raw = node)
        }
        Value::Dict(_) | Value::List(_) => raw
            .children_mut()
            .try_for_each(|(segment, child)| interpret(child).map_err(|error| error.within(segment))),
        _ => Ok(()),
    }
}

/// Takes whatever a deserializer has as a plain tree.
#[derive(Clone, Copy)]
struct Raw<'a> {
    depth: usize,
    wanted: Wanted,
    /// Set for a map of unknown length. Of the maps from serde's buffer, only a flattened one is that.
    is_unsized: Option<&'a Cell<bool>>,
    /// Gets the items of the list around this node, if that was one array of `f16` or `bf16`.
    halves: Option<&'a RefCell<Vec<Buffered>>>,
}

impl Raw<'_> {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        Limits::new().for_raw_json().check_depth(self.depth).map_err(E::custom)?;
        Ok(Self { depth: self.depth + 1, is_unsized: None, halves: None, ..self })
    }

    /// An integer of this type may be a [`Buffered`].
    fn integer_or(self, half: Half, is_item: bool, integer: i64) -> Value {
        match (Buffered::find(half, is_item, integer), self.halves) {
            (Some(item), Some(halves)) if is_item => {
                halves.borrow_mut().push(item);
                Value::Null
            }
            (Some(scalar), _) => half.scalar(scalar.bits),
            (None, _) => integer.into(),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Raw<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident $type:ty,)*) => {$(
        fn $method<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Raw<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tree")
    }

    visit_scalars! {
        visit_bool bool,
        visit_i128 i128,
        visit_u64 u64,
        visit_u128 u128,
        visit_f64 f64,
        visit_str &str,
        visit_string String,
    }

    fn visit_u16<E>(self, integer: u16) -> Result<Value, E> {
        Ok(self.integer_or(Half::F16, false, integer.into()))
    }

    fn visit_u32<E>(self, integer: u32) -> Result<Value, E> {
        Ok(self.integer_or(Half::BF16, false, integer.into()))
    }

    fn visit_i32<E>(self, integer: i32) -> Result<Value, E> {
        Ok(self.integer_or(Half::F16, true, integer.into()))
    }

    fn visit_i64<E>(self, integer: i64) -> Result<Value, E> {
        Ok(self.integer_or(Half::BF16, true, integer))
    }

    #[inline(always)]
    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Value, E> {
        handle::claim(bytes, self.wanted).unwrap_or_else(|| Ok(Value::bytes(bytes))).map_err(E::custom)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.deserialize(deserializer)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.deserialize(deserializer)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let halves = RefCell::new(Vec::new());
        let inner = Raw { halves: Some(&halves), ..self.inner()? };
        let items = std::iter::from_fn(|| access.next_element_seed(inner).transpose());
        let items = items.collect::<Result<_, _>>()?;
        Ok(match &halves.into_inner()[..] {
            [] => Value::List(items),
            all @ [first, ..] => first.half.sequence(all.iter().map(|item| item.bits).collect()),
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.is_unsized.inspect(|flag| flag.set(access.size_hint().is_none()));
        let (inner, mut entries) = (self.inner()?, Vec::new());
        while let Some((key, value)) = access.next_entry_seed(inner, inner)? {
            entries.push((Key::from(key), value));
        }
        Dict::from_keyed(entries).map(Value::Dict).map_err(A::Error::custom::<Error>)
    }
}

struct ByteBuf(Vec<u8>);

impl<'de> Deserialize<'de> for ByteBuf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_byte_buf(Self(Vec::new()))
    }
}

impl Visitor<'_> for ByteBuf {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.to_vec()))
    }

    fn visit_byte_buf<E>(self, bytes: Vec<u8>) -> Result<Self, E> {
        Ok(Self(bytes))
    }
}
