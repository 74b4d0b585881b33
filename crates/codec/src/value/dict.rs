//! Dicts: ordered entries, each found by its name, whose keys need not be strings.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use compact_str::{CompactString, ToCompactString, format_compact};
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Summary, Value};
use crate::error::{Error, Excerpt, Result};
use crate::write::{key_text, push_float};

/// Up to this many entries, comparing names is quicker than hashing them.
const SMALL: usize = 16;

/// A dict that keeps the order of insertion.
///
/// Every entry has a **name**, which is how paths and [`get`](Self::get) find it. A string key is its
/// own name. Any other key, made with [`from_entries`](Self::from_entries), is named as Python's `json`
/// spells it (`1`, `1.5`, `true`, `null`) or else `key`, with `#2`, `#3` and so on if that is taken.
#[derive(Clone, Default)]
pub struct Dict {
    entries: Vec<(CompactString, Value)>,
    extra: Option<Box<Extra>>,
}

/// What only large dicts, and those with other keys than strings, have.
#[derive(Clone, Default)]
struct Extra {
    hasher: DefaultHashBuilder,
    /// Hashes, so that growing reads no name, and positions in `entries`. Only above [`SMALL`] entries.
    index: HashTable<(u64, usize)>,
    /// By position, the keys that are not strings. It ends with the last of them.
    keys: Vec<Option<Value>>,
}

/// An entry's key, on its way into or out of a dict.
pub(crate) enum Key {
    Text(CompactString),
    Other(Value),
}

impl Key {
    /// The entry's name, unless another has taken it.
    pub fn base_name(&self) -> CompactString {
        match self {
            Self::Text(text) => text.clone(),
            Self::Other(key) => json_key_name(key).unwrap_or(CompactString::const_new("key")),
        }
    }
}

impl From<Value> for Key {
    fn from(key: Value) -> Self {
        if let Value::String(text) = key { Self::Text(text.into()) } else { Self::Other(key) }
    }
}

impl Dict {
    /// An empty dict.
    pub fn new() -> Self {
        Self::default()
    }

    /// A dict whose keys may be any values. Fails if a key is repeated.
    pub fn from_entries(
        entries: impl IntoIterator<Item = (impl Into<Value>, impl Into<Value>)>,
    ) -> Result<Self> {
        Self::from_keyed(entries.into_iter().map(|(key, value)| (key.into().into(), value.into())).collect())
    }

    pub(crate) fn from_keyed(mut entries: Vec<(Key, Value)>) -> Result<Self> {
        let (mut strings, mut others) = (HashSet::new(), HashSet::new());
        for (key, _) in &mut entries {
            match key {
                Key::Text(text) => {
                    if !strings.insert(text.as_str()) {
                        return Err(repeated_key(text));
                    }
                }
                Key::Other(key) => {
                    key.load()?;
                    if !others.insert(key_text(key)?) {
                        return Err(Error::invalid(format_args!("the key {} is repeated", Summary(key))));
                    }
                }
            }
        }
        Ok(Self::named(entries))
    }

    /// Names entries whose keys are known to differ.
    fn named(entries: Vec<(Key, Value)>) -> Self {
        let text_of =
            |(key, _): &(Key, Value)| if let Key::Text(text) = key { Some(text.clone()) } else { None };
        let strings: HashSet<_> = entries.iter().filter_map(text_of).collect();
        let mut uses = HashMap::<CompactString, usize>::new();
        let mut dict = Self::with_capacity(entries.len());
        for (key, value) in entries {
            let base = key.base_name();
            let name = match key {
                Key::Text(_) => base,
                Key::Other(key) => {
                    let keys = &mut dict.extra.get_or_insert_default().keys;
                    keys.resize(dict.entries.len(), None);
                    keys.push(Some(key));
                    let uses = uses.entry(base.clone()).or_default();
                    loop {
                        *uses += 1;
                        let name = if *uses == 1 { base.clone() } else { format_compact!("{base}#{uses}") };
                        if !strings.contains(&name) {
                            break name;
                        }
                    }
                }
            };
            dict.push_new(name, value);
        }
        dict
    }

    #[inline]
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity), extra: None }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The value of the entry with this name.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.position(name).map(|position| &self.entries[position].1)
    }

    /// Like [`get`](Self::get), for changing it.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.position(name).map(|position| &mut self.entries[position].1)
    }

    /// The key of the entry with this name, which is the name itself unless the key is not a string.
    pub fn key(&self, name: &str) -> Option<Value> {
        self.position(name).map(|position| self.other_key(position).cloned().unwrap_or_else(|| name.into()))
    }

    /// Sets the value for a string key, and returns the one it replaces. A new key goes last.
    pub fn insert(&mut self, key: impl AsRef<str>, value: impl Into<Value>) -> Option<Value> {
        let (key, value) = (key.as_ref(), value.into());
        match self.position(key) {
            None => self.push_new(key.into(), value),
            Some(position) if self.other_key(position).is_none() => {
                return Some(std::mem::replace(&mut self.entries[position].1, value));
            }
            // The string takes its name from a key of another kind.
            Some(_) => {
                *self = Self::named(self.take_keyed().chain([(Key::Text(key.into()), value)]).collect())
            }
        }
        None
    }

    /// Takes out the entry with this name. The rest keep their order, which takes time in their number.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let position = self.position(name)?;
        let value = std::mem::take(&mut self.entries[position].1);
        let mut positions = 0..;
        self.retain(|_, _| positions.next() != Some(position));
        Some(value)
    }

    /// Keeps the entries for whose name and value `keep` returns `true`.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut Value) -> bool) {
        let kept: Vec<bool> = self.iter_mut().map(|(name, value)| keep(name, value)).collect();
        if kept.contains(&false) {
            *self = Self::named(
                self.take_keyed().zip(kept).filter_map(|(entry, kept)| kept.then_some(entry)).collect(),
            );
        }
    }

    /// The names and values, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &Value)> + ExactSizeIterator {
        self.entries.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Like [`iter`](Self::iter), for changing the values.
    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = (&str, &mut Value)> + ExactSizeIterator {
        self.entries.iter_mut().map(|(name, value)| (name.as_str(), value))
    }

    /// The keys and values, in order.
    pub fn into_entries(mut self) -> impl Iterator<Item = (Value, Value)> {
        self.take_keyed().map(|(key, value)| match key {
            Key::Text(text) => (text.into_string().into(), value),
            Key::Other(key) => (key, value),
        })
    }

    /// Empties the dict.
    pub(crate) fn take_keyed(&mut self) -> impl Iterator<Item = (Key, Value)> + use<> {
        let Self { entries, extra } = std::mem::take(self);
        let mut keys = extra.map(|extra| extra.keys).unwrap_or_default().into_iter();
        entries
            .into_iter()
            .map(move |(name, value)| (keys.next().flatten().map_or(Key::Text(name), Key::Other), value))
    }

    /// The entries, and beside them the keys that are not strings, for a caller that takes the dict apart.
    #[inline]
    pub(crate) fn parts_mut(&mut self) -> (&mut [(CompactString, Value)], &mut [Option<Value>]) {
        (&mut self.entries, self.extra.as_mut().map(|extra| &mut extra.keys[..]).unwrap_or_default())
    }

    #[inline]
    pub(crate) fn has_other_keys(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| !extra.keys.is_empty())
    }

    pub(crate) fn other_key(&self, position: usize) -> Option<&Value> {
        self.extra.as_ref()?.keys.get(position)?.as_ref()
    }

    /// The names and keys of the entries whose keys are not strings.
    pub(crate) fn other_keys(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.iter().enumerate().filter_map(|(position, (name, _))| Some((name, self.other_key(position)?)))
    }

    pub(crate) fn entry_at(&self, position: usize) -> (&str, &Value) {
        let (name, value) = &self.entries[position];
        (name, value)
    }

    #[inline(always)]
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        match &self.extra {
            Some(extra) if self.entries.len() > SMALL => self.look_up(extra, name),
            // The first byte settles most of them with no call.
            _ => self.entries.iter().position(|(own, _)| {
                let (own, name) = (own.as_bytes(), name.as_bytes());
                own.len() == name.len() && own.first() == name.first() && own == name
            }),
        }
    }

    fn look_up(&self, extra: &Extra, name: &str) -> Option<usize> {
        let is_it = |&(_, position): &(u64, usize)| self.entries[position].0 == name;
        extra.index.find(extra.hasher.hash_one(name), is_it).map(|&(_, position)| position)
    }

    /// Adds a string key at the end, unless it is there already, for the caller to fill in its value.
    ///
    /// Building a value where it stays is much quicker than moving one that has just been written.
    #[inline(always)]
    pub(crate) fn push(&mut self, name: CompactString) -> Result<(&str, &mut Value)> {
        let is_new =
            if self.entries.len() < SMALL { self.position(&name).is_none() } else { self.index_next(&name) };
        if !is_new {
            return Err(repeated_key(&name));
        }
        let last = self.entries.len();
        self.entries.push((name, Value::Null));
        let (name, value) = &mut self.entries[last];
        Ok((name, value))
    }

    fn push_new(&mut self, name: CompactString, value: Value) {
        let pushed = self.push(name).map(|(_, slot)| *slot = value);
        debug_assert!(pushed.is_ok(), "the caller knows that the name is new");
    }

    /// Enters `name` in the index as the next entry's, unless it is there.
    fn index_next(&mut self, name: &str) -> bool {
        let Extra { hasher, index, .. } = &mut **self.extra.get_or_insert_default();
        let hash_of = |&(hash, _): &(u64, usize)| hash;
        if index.is_empty() {
            index.reserve(self.entries.capacity(), hash_of);
            for (position, (name, _)) in self.entries.iter().enumerate() {
                let hash = hasher.hash_one(name.as_str());
                index.insert_unique(hash, (hash, position), hash_of);
            }
        }
        let hash = hasher.hash_one(name);
        match index.entry(
            hash,
            |&(other, position)| other == hash && self.entries[position].0 == name,
            hash_of,
        ) {
            Entry::Occupied(_) => false,
            Entry::Vacant(slot) => {
                slot.insert((hash, self.entries.len()));
                true
            }
        }
    }
}

#[cold]
pub(crate) fn repeated_key(key: &str) -> Error {
    Error::invalid(format_args!("the key {} is repeated", Excerpt(key)))
}

/// How Python's `json` spells a key that is not a string. `None` for the kinds that it refuses.
pub(crate) fn json_key_name(key: &Value) -> Option<CompactString> {
    Some(match key {
        Value::Null => "null".into(),
        Value::Bool(boolean) => boolean.to_compact_string(),
        Value::Int(int) => int.with_text(|text| text.into()),
        Value::Float(float) => {
            let mut text = Vec::new();
            push_float(*float, &mut text);
            CompactString::from_utf8_lossy(&text)
        }
        _ => return None,
    })
}

impl<K: AsRef<str>, V: Into<Value>> Extend<(K, V)> for Dict {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

/// As in Python, a repeated key keeps its first position and its last value.
impl<K: AsRef<str>, V: Into<Value>> FromIterator<(K, V)> for Dict {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut dict = Self::new();
        dict.extend(entries);
        dict
    }
}
