//! `Serialize` for our types: a loan to our own serializer, the tagged node to a text format, and a
//! fixed shape to a binary one.

use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};
use treepack_core::{Error, Result};

use crate::loan::{ArrayRef, Loan, TOKEN, accept, offer};
use crate::syntax::crc_text;
use crate::tree::{Array, Content, Dict, Int, Marks, Placement, Summary, Tag, Tagged, Tie, Value, hint};

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Loan::Value(self).serialize(serializer)
    }
}

impl Serialize for Array {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Loan::Array(self).serialize(serializer)
    }
}

impl Serialize for ArrayRef<'_> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Loan::Borrowed(self).serialize(serializer)
    }
}

impl Serialize for Loan<'_> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        offer(self, || serializer.serialize_newtype_struct(TOKEN, &Foreign(*self)))
    }
}

/// What a serializer that does not know the token sees.
struct Foreign<'a>(Loan<'a>);

impl Serialize for Foreign<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Withdraw the offer, or our serializer could take it for some part of this node.
        accept(|_| ());
        match (self.0, serializer.is_human_readable()) {
            (Loan::Borrowed(array), _) => {
                Foreign(Loan::Array(&array.to_array().map_err(Error::into_serde)?)).serialize(serializer)
            }
            (Loan::Handled(_, name), _) => Err(S::Error::custom(format_args!(
                "{name} is saved by a registry's handler, which only treepack's own serializer can reach"
            ))),
            (Loan::Array(array), true) => array_node(array, serializer),
            (Loan::Value(value), true) => value_node(value, serializer),
            (Loan::Array(array), false) => {
                let (dtype, on_device) = (array.dtype().to_string(), array.placement() == Placement::Device);
                let bytes = array.bytes().map_err(Error::into_serde)?;
                (dtype, array.shape(), on_device, array.hint(), Bytes(&bytes)).serialize(serializer)
            }
            // A binary format cannot say what comes next, so a tree goes in as its document.
            (Loan::Value(value), false) => {
                serializer.serialize_bytes(&super::to_vec(value).map_err(Error::into_serde)?)
            }
        }
    }
}

fn value_node<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Value::Null => serializer.serialize_unit(),
        Value::Bool(boolean) => serializer.serialize_bool(*boolean),
        Value::Int(int) => int_node(int, serializer),
        Value::Float(float) if float.is_finite() => serializer.serialize_f64(*float),
        Value::Float(float) => {
            array_node(&Array::from_scalar(*float).with_suitable_hint(Some(hint::FLOAT)), serializer)
        }
        Value::String(text) => serializer.serialize_str(text),
        Value::Array(array) => array_node(array, serializer),
        Value::Unreadable(node) => Err(node.error().into_serde()),
        container => match (Tagged::of(container), container.as_dict()) {
            (Some(node), _) => tagged_node(&node, serializer),
            (None, Some(dict)) => Content::Fields(dict).serialize(serializer),
            (None, None) => serializer.collect_seq(container.as_items().unwrap_or_default()),
        },
    }
}

fn int_node<S: Serializer>(int: &Int, serializer: S) -> Result<S::Ok, S::Error> {
    match (int.get(), int.get(), int.get(), int.get()) {
        (Some(signed), ..) => serializer.serialize_i64(signed),
        (_, Some(unsigned), ..) => serializer.serialize_u64(unsigned),
        (_, _, Some(signed), _) => serializer.serialize_i128(signed),
        (.., Some(unsigned)) => serializer.serialize_u128(unsigned),
        _ => Err(S::Error::custom(format_args!(
            "{} is too large for this format",
            Summary(&int.clone().into())
        ))),
    }
}

fn entry_if_some<M: SerializeMap>(
    map: &mut M,
    key: &str,
    value: Option<impl Serialize>,
) -> Result<(), M::Error> {
    value.map_or(Ok(()), |value| map.serialize_entry(key, &value))
}

fn mark_entries<M: SerializeMap>(map: &mut M, marks: &Marks) -> Result<(), M::Error> {
    entry_if_some(map, "__tie__", marks.tie.map(Tie::id))?;
    entry_if_some(map, "__attrs__", marks.attributes().map(Content::Fields))
}

fn tagged_node<S: Serializer>(node: &Tagged<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("type", node.tag.name())?;
    entry_if_some(&mut map, "__class__", node.class)?;
    entry_if_some(&mut map, "__name__", node.name)?;
    entry_if_some(&mut map, "__shape__", node.shape)?;
    entry_if_some(&mut map, "__as__", node.hint)?;
    mark_entries(&mut map, node.marks)?;
    entry_if_some(&mut map, "__needs__", node.need().map(|need| vec![need]))?;
    if let Content::Fields(dict) = node.content {
        entry_if_some(&mut map, "__keys__", dict.has_other_keys().then_some(OtherKeys(dict)))?;
    }
    map.serialize_entry("__data__", &node.content)?;
    map.end()
}

fn array_node<S: Serializer>(array: &Array, serializer: S) -> Result<S::Ok, S::Error> {
    let (bytes, mut data) = (array.bytes().map_err(Error::into_serde)?, Vec::new());
    crate::base64::append(&bytes, &mut data);
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("type", Tag::Array(array.placement()).name())?;
    map.serialize_entry("__dtype__", &array.dtype().to_literal())?;
    map.serialize_entry("__shape__", array.shape())?;
    entry_if_some(&mut map, "__as__", array.hint())?;
    mark_entries(&mut map, array.marks())?;
    map.serialize_entry("__data__", &String::from_utf8_lossy(&data))?;
    map.serialize_entry("__crc32__", &String::from_utf8_lossy(&crc_text(crc32fast::hash(&bytes))))?;
    map.end()
}

impl Serialize for Content<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fields(dict) => serializer.collect_map(dict.iter()),
            Self::Items(items) => items.serialize(serializer),
            Self::State(state) => state.serialize(serializer),
        }
    }
}

struct OtherKeys<'a>(&'a Dict);

impl Serialize for OtherKeys<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.other_keys())
    }
}

struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}
