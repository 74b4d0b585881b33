//! The serializer that builds a tree.

use std::any::type_name;
use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::ser::{self, Serialize};
use treepack_core::path::Segment;
use treepack_core::{DType, Error, Limits, Result};

use super::pairing::{Positions, child_of, has_same_items, is_hash_set};
use crate::de::{Half, interpret, refuse_stray, widen, with_cure_for_saving};
use crate::loan::{ArrayRef, Loan, TOKEN, accept};
use crate::registry::Registry;
use crate::tree::{Array, Dict, Key, Record, Tuple, Value, hint};

/// In a second pass, it also gets the first's node at the array's place.
type TakeArray<'a> = &'a mut dyn FnMut(&ArrayRef<'_>, Option<&Value>) -> Result<Array>;

pub(super) struct Collector<'a> {
    limits: Limits,
    registry: &'a Registry,
    take_array: TakeArray<'a>,
    /// Gets the whole value, in place of a clone, if it is a `Value`.
    root: Option<&'a mut dyn FnMut(&Value)>,
    depth: usize,
    /// The tagged JSON of one of our types is being collected, to be interpreted as a whole.
    is_raw: bool,
    is_key: bool,
    /// In a second pass, the first's node at the place that is being collected.
    earlier: Option<&'a Value>,
    /// The last `f16` or `bf16`, for the list that it may be an item of.
    last_half: Option<(Half, u16)>,
}

impl<'a> Collector<'a> {
    pub fn new(limits: &Limits, registry: &'a Registry, take_array: TakeArray<'a>) -> Self {
        Self {
            limits: *limits,
            registry,
            take_array,
            root: None,
            depth: 0,
            is_raw: false,
            is_key: false,
            earlier: None,
            last_half: None,
        }
    }

    pub fn with_root(self, root: &'a mut dyn FnMut(&Value)) -> Self {
        Self { root: Some(root), ..self }
    }

    pub fn after(self, first_pass: &'a Value) -> Self {
        Self { earlier: Some(first_pass), ..self }
    }

    pub fn collect<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<Value> {
        let mut tree = Value::Null;
        value.serialize(Slot { collector: self, out: &mut tree }).map(|()| tree).map_err(with_cure_for_saving)
    }

    /// Collects a child of a container, which may itself be the content of a variant.
    #[inline(always)]
    fn child<T: Serialize + ?Sized>(
        &mut self,
        variant: Option<&str>,
        (position, segment): (usize, Segment<'_>),
        value: &T,
        out: &mut Value,
    ) -> Result<()> {
        // This only stops a cycle. The writer checks the depth exactly.
        self.limits.check_depth(self.depth)?;
        let earlier = self.earlier;
        (self.depth, self.earlier) =
            (self.depth + 1, earlier.and_then(|node| child_of(node, variant, (position, segment))));
        let result = value.serialize(Slot { collector: self, out });
        (self.depth, self.earlier) = (self.depth - 1, earlier);
        result
            .map_err(|error| variant.map(Segment::Key).into_iter().fold(error.within(segment), Error::within))
    }

    /// A key's arrays are needed at once, to tell it from other keys.
    fn key<T: Serialize + ?Sized>(&self, key: &T) -> Result<Value> {
        self.limits.check_depth(self.depth)?;
        let mut copy = |array: &ArrayRef<'_>, _: Option<&Value>| array.to_array();
        Collector {
            depth: self.depth + 1,
            is_raw: self.is_raw,
            is_key: true,
            ..Collector::new(&self.limits, self.registry, &mut copy)
        }
        .collect(key)
    }

    #[inline]
    fn node<T: Serialize + ?Sized>(&mut self, tagged: &T, out: &mut Value) -> Result<()> {
        accept(|loan| {
            match (loan, &mut self.root) {
                (Some(Loan::Value(tree)), Some(root)) if self.depth == 0 => root(tree),
                (Some(&Loan::Value(tree)), _) => *out = tree.clone(),
                (Some(&Loan::Array(array)), _) => *out = Value::Array(array.clone()),
                (Some(Loan::Borrowed(array)), _) => out.fill((self.take_array)(array, self.earlier)?),
                (Some(&Loan::Handled(value, name)), _) => *out = self.registry.node_of(value, name)?,
                (None, _) => *out = self.buffered_node(tagged)?,
            }
            Ok(())
        })
    }

    /// Makes a 0-d array of the bits that an `f16` or a `bf16` has given.
    fn half(&mut self, half: Half, out: &mut Value) {
        // A key keeps its bits: Python cannot hash an array, and a float would not pass serde's buffer.
        if let Some(bits) = out.as_u64().and_then(|bits| bits.try_into().ok()).filter(|_| !self.is_key) {
            (*out, self.last_half) = (half.scalar(bits), Some((half, bits)));
        }
    }

    /// serde kept the node's tagged form to replay, as it does for the variants of a flattened enum.
    #[cold]
    fn buffered_node<T: Serialize + ?Sized>(&self, tagged: &T) -> Result<Value> {
        let mut copy = |array: &ArrayRef<'_>, _: Option<&Value>| array.to_array();
        let mut node = Collector {
            is_raw: true,
            ..Collector::new(&self.limits.for_raw_json(), self.registry, &mut copy)
        }
        .collect(tagged)?;
        interpret(&mut node).map(|()| node)
    }
}

/// Serializes one value into its place in the tree.
struct Slot<'s, 'a> {
    collector: &'s mut Collector<'a>,
    out: &'s mut Value,
}

impl Slot<'_, '_> {
    #[inline(always)]
    fn fill(self, value: impl Into<Value>) -> Result<()> {
        self.out.fill(value);
        Ok(())
    }
}

/// Enums look as they do in serde_json: `{"Variant": content}`.
#[inline]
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
        fn $method(self, scalar: $type) -> Result<()> {
            self.fill(scalar)
        }
    )*};
}

impl<'c, 'a> ser::Serializer for Slot<'c, 'a> {
    type Ok = ();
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
    fn serialize_f32(self, single: f32) -> Result<()> {
        self.fill(widen(single))
    }

    fn serialize_char(self, character: char) -> Result<()> {
        self.fill(character.to_string())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<()> {
        refuse_stray(bytes)?;
        let shape = [bytes.len()];
        let array = ArrayRef::of_bytes(DType::UINT8, &shape, bytes).with_hint(hint::BYTES);
        let array = (self.collector.take_array)(&array, self.collector.earlier)?;
        self.fill(array)
    }

    fn serialize_none(self) -> Result<()> {
        self.fill(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.collector.root = None;
        value.serialize(Slot { collector: self.collector, out: self.out })?;
        if self.out.is_null() {
            return Err(Error::invalid("`Some` of a value that is written as null would load as `None`"));
        }
        Ok(())
    }

    fn serialize_unit(self) -> Result<()> {
        self.fill(Value::Null)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<()> {
        self.fill(class_of(name).map(|class| Record::new(class, Dict::new())))
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<()> {
        self.fill(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<()> {
        if name == TOKEN && !self.collector.is_raw {
            self.collector.node(value, self.out)
        } else if let Some(half) = Half::named(name) {
            value.serialize(Slot { collector: self.collector, out: self.out })?;
            self.collector.half(half, self.out);
            Ok(())
        } else {
            value.serialize(self)
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<()> {
        let mut content = Value::Null;
        self.collector.child(None, (0, Segment::Key(variant)), value, &mut content)?;
        self.fill(in_variant(Some(variant), content))
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Items<'c, 'a>> {
        let items = Vec::with_capacity(len.unwrap_or(0).min(1 << 20));
        self.collector.last_half = None;
        Ok(Items { slot: self, items, variant: None, halves: Halves::Possible })
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<()> {
        let earlier_set = self.collector.earlier.filter(|_| is_hash_set(type_name::<I>()));
        let mut items = items.into_iter();
        let mut list =
            Slot { collector: self.collector, out: self.out }.serialize_seq(Some(items.size_hint().0))?;
        items.try_for_each(|item| ser::SerializeSeq::serialize_element(&mut list, &item))?;
        ser::SerializeSeq::end(list)?;
        if let Some(earlier) = earlier_set.filter(|earlier| has_same_items(earlier, self.out)) {
            *self.out = earlier.clone();
        }
        Ok(())
    }

    fn serialize_tuple(self, len: usize) -> Result<Items<'c, 'a>> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<Items<'c, 'a>> {
        Ok(Items { halves: Halves::No, ..self.serialize_seq(Some(len))? })
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Items<'c, 'a>> {
        Ok(Items { variant: Some(variant), halves: Halves::No, ..self.serialize_seq(Some(len))? })
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Entries<'c, 'a>> {
        let dict = Dict::with_capacity(len.unwrap_or(0).min(1 << 20));
        let earlier = self.collector.earlier.and_then(Value::as_dict).map(Positions::of).transpose()?;
        Ok(Entries { slot: self, dict, keyed: Vec::new(), key: None, is_in_step: true, earlier })
    }

    /// A second pass takes the entries in the first's order, so that their arrays are lent in turn.
    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Result<()> {
        let entries = entries.into_iter();
        let (mut map, mut early) = (self.serialize_map(Some(entries.size_hint().0))?, BTreeMap::new());
        for (key, value) in entries {
            let key = map.key(&key)?;
            match map.earlier.as_ref().and_then(|earlier| earlier.find(map.len(), &key)) {
                Some((position, _)) if position > map.len() && !early.contains_key(&position) => {
                    early.insert(position, (key, value));
                }
                _ => map.push(key, &value)?,
            }
            while let Some((key, value)) = early.remove(&map.len()) {
                map.push(key, &value)?;
            }
        }
        early.into_values().try_for_each(|(key, value)| map.push(key, &value))?;
        ser::SerializeMap::end(map)
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, len: usize) -> Result<Fields<'c, 'a>> {
        Ok(Fields { slot: self, dict: Dict::with_capacity(len), class: class_of(name), variant: None })
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Fields<'c, 'a>> {
        Ok(Fields { slot: self, dict: Dict::with_capacity(len), class: None, variant: Some(variant) })
    }
}

struct Items<'c, 'a> {
    slot: Slot<'c, 'a>,
    items: Vec<Value>,
    variant: Option<&'static str>,
    halves: Halves,
}

/// Whether a list is all `f16` or all `bf16`, which makes it one array.
enum Halves {
    Possible,
    /// The items so far, which are here in place of their nodes.
    SoFar(Half, Vec<u16>),
    No,
}

impl Items<'_, '_> {
    #[inline]
    fn len(&self) -> usize {
        self.items.len() + if let Halves::SoFar(_, bits) = &self.halves { bits.len() } else { 0 }
    }

    /// Moves the only node to the halves if it is one more of them, and else makes nodes of them all.
    fn gather_half(&mut self) {
        let is_scalar = matches!(&self.items[..], [Value::Array(array)] if array.shape().is_empty());
        match (&mut self.halves, self.slot.collector.last_half.take().filter(|_| is_scalar)) {
            (Halves::Possible, Some((half, bits))) => {
                (self.halves, self.items) = (Halves::SoFar(half, vec![bits]), Vec::new());
            }
            (Halves::SoFar(half, so_far), Some((next, bits))) if next == *half => {
                so_far.push(bits);
                self.items.clear();
            }
            (halves, _) => {
                if let Halves::SoFar(half, so_far) = std::mem::replace(halves, Halves::No) {
                    self.items.splice(..0, so_far.into_iter().map(|bits| half.scalar(bits)));
                }
            }
        }
    }
}

macro_rules! serialize_items {
    ($($kind:ident $method:ident,)*) => {$(
        impl ser::$kind for Items<'_, '_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                let (place, last) = ((self.len(), Segment::Index(self.len())), self.items.len());
                self.items.push(Value::Null);
                self.slot.collector.child(self.variant, place, item, &mut self.items[last])?;
                if !matches!(self.halves, Halves::No) {
                    self.gather_half();
                }
                Ok(())
            }

            #[inline]
            fn end(self) -> Result<()> {
                match self.halves {
                    Halves::SoFar(half, bits) => self.slot.fill(half.sequence(bits)),
                    _ => self.slot.fill(in_variant(self.variant, Value::List(self.items))),
                }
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

struct Fields<'c, 'a> {
    slot: Slot<'c, 'a>,
    dict: Dict,
    class: Option<&'static str>,
    variant: Option<&'static str>,
}

macro_rules! serialize_fields {
    ($($kind:ident)*) => {$(
        impl ser::$kind for Fields<'_, '_> {
            type Ok = ();
            type Error = Error;

            #[inline(always)]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
                let place = (self.dict.len(), Segment::Key(name));
                let (_, out) = self.dict.push(CompactString::const_new(name))?;
                self.slot.collector.child(self.variant, place, value, out)
            }

            #[inline]
            fn end(self) -> Result<()> {
                match (self.class, self.variant) {
                    (None, None) => self.slot.fill(self.dict),
                    (Some(class), _) => self.slot.fill(Record::new(class, self.dict)),
                    (None, variant) => self.slot.fill(in_variant(variant, self.dict.into())),
                }
            }
        }
    )*};
}

serialize_fields!(SerializeStruct SerializeStructVariant);

struct Entries<'c, 'a> {
    slot: Slot<'c, 'a>,
    /// The entries before the first key that is not a string.
    dict: Dict,
    /// That entry, and all the later ones.
    keyed: Vec<(Key, Value)>,
    key: Option<Key>,
    earlier: Option<Positions<'a>>,
    /// The names so far are the first pass's, so none is repeated.
    is_in_step: bool,
}

impl Entries<'_, '_> {
    fn len(&self) -> usize {
        self.dict.len() + self.keyed.len()
    }

    fn key<T: Serialize + ?Sized>(&self, key: &T) -> Result<Key> {
        Ok(hashable(self.slot.collector.key(key)?).into())
    }

    fn push<T: Serialize + ?Sized>(&mut self, key: Key, value: &T) -> Result<()> {
        let position = self.len();
        match key {
            Key::Text(name) if self.keyed.is_empty() => {
                self.is_in_step &=
                    self.earlier.as_ref().is_some_and(|earlier| earlier.has_at(position, &name));
                let (name, out) =
                    if self.is_in_step { self.dict.push_unindexed(name) } else { self.dict.push(name)? };
                self.slot.collector.child(None, (position, Segment::Key(name)), value, out)
            }
            key => {
                let earlier = self.earlier.as_ref().and_then(|earlier| earlier.find(position, &key));
                let name = earlier.map_or_else(|| key.base_name(), |(_, name)| name.into());
                let mut out = Value::Null;
                self.slot.collector.child(None, (position, Segment::Key(&name)), value, &mut out)?;
                self.keyed.push((key, out));
                Ok(())
            }
        }
    }
}

impl ser::SerializeMap for Entries<'_, '_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.key = Some(self.key(key)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let key = self.key.take().ok_or_else(|| Error::invalid("a map gave a value before its key"))?;
        self.push(key, value)
    }

    fn end(mut self) -> Result<()> {
        if !self.keyed.is_empty() {
            self.dict = Dict::from_keyed(self.dict.take_keyed().chain(self.keyed).collect())?;
        }
        self.slot.fill(self.dict)
    }
}
