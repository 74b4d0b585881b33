//! Dicts: ordered entries, each found by its name, whose keys need not be strings.

use std::collections::HashMap;
use std::hash::BuildHasher;

use compact_str::CompactString;
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashSet, HashTable};
use treepack_core::{Error, Result};

use super::Value;
use super::debug::Summary;
use super::key::{Key, KeyId, free_name, other_key_name, repeated_key, unique_names};

/// Up to this many entries, comparing names is quicker than hashing them.
const SMALL: usize = 16;

/// A dict that keeps the order of insertion.
///
/// Every entry has a **name**, which is how paths and [`get`](Self::get) find it. A string key is its
/// own name. Any other key, made with [`from_entries`](Self::from_entries), is named as Python's `json`
/// spells it (`1`, `1.5`, `true`, `null`) or else `key`, with `#2`, `#3` and so on if that is taken.
/// An entry keeps its name when others are removed, and a loaded one has its name from the file.
#[derive(Clone, Default)]
pub struct Dict {
    entries: Vec<(CompactString, Value)>,
    extra: Option<Box<Extra>>,
}

/// What only large dicts, and those with other keys than strings, have.
#[derive(Clone, Default)]
struct Extra {
    hasher: DefaultHashBuilder,
    /// Only above [`SMALL`] entries.
    index: HashTable<Indexed>,
    /// By position, the keys that are not strings. It ends with the last of them.
    keys: Vec<Option<Value>>,
}

/// A position in `entries`, under enough of its name's hash that growing the index reads no name.
#[derive(Clone, Copy)]
struct Indexed(u64);

impl Indexed {
    /// Room for more entries than any memory holds.
    const POSITION_BITS: u32 = 38;

    fn new(hasher: &DefaultHashBuilder, name: &str, position: usize) -> Self {
        Self(hasher.hash_one(name) << Self::POSITION_BITS | position as u64)
    }

    fn position(self) -> usize {
        (self.0 & ((1 << Self::POSITION_BITS) - 1)) as usize
    }

    /// The table uses both ends of a hash.
    fn hash(&self) -> u64 {
        (self.0 >> Self::POSITION_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15)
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

    pub(crate) fn from_keyed(entries: Vec<(Key, Value)>) -> Result<Self> {
        let names =
            unique_names(entries.iter().map(|(key, _)| (key.base_name(), matches!(key, Key::Text(_)))));
        let (mut dict, mut other_keys) = (Self::with_capacity(entries.len()), Vec::new());
        for (name, (key, value)) in names.into_iter().zip(entries) {
            *dict.push(name)?.1 = value;
            other_keys.push(if let Key::Other(key) = key { Some(key) } else { None });
        }
        dict.with_other_keys(other_keys)
    }

    /// Gives entries, by position, keys that are not strings. They keep their names.
    pub(crate) fn with_other_keys(mut self, mut keys: Vec<Option<Value>>) -> Result<Self> {
        let mut seen = HashSet::with_capacity(keys.iter().flatten().count());
        for key in keys.iter_mut().flatten() {
            key.load()?;
            if !seen.insert(KeyId::of(key)?) {
                return Err(Error::invalid(format_args!("the key {} is repeated", Summary(key))));
            }
        }
        if !seen.is_empty() {
            drop_last_nones(&mut keys);
            self.extra.get_or_insert_default().keys = keys;
        }
        Ok(self)
    }

    /// The names that the format gives the entries, which depend on nothing but the keys and their order.
    pub(crate) fn written_names(&self) -> Vec<CompactString> {
        unique_names(self.entries.iter().enumerate().map(|(position, (name, _))| {
            self.other_key(position).map_or_else(|| (name.clone(), true), |key| (other_key_name(key), false))
        }))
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
    ///
    /// If a key of another kind has that name, it gets another.
    pub fn insert(&mut self, key: impl AsRef<str>, value: impl Into<Value>) -> Option<Value> {
        let (key, value) = (key.as_ref(), value.into());
        if let Some(position) = self.position(key) {
            let Some(base) = self.other_key(position).map(other_key_name) else {
                return Some(std::mem::replace(&mut self.entries[position].1, value));
            };
            self.entries[position].0 = free_name(&base, &mut 0, |name| self.position(name).is_some());
            self.rebuild_index();
        }
        let pushed = self.push(key.into()).map(|(_, slot)| *slot = value);
        debug_assert!(pushed.is_ok(), "the name is free");
        None
    }

    /// Takes out the entry with this name. The rest keep their order, which takes time in their number.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let position = self.position(name)?;
        if let Some(Extra { index, keys, .. }) = self.extra.as_deref_mut() {
            index.retain(|other| {
                let is_kept = other.position() != position;
                other.0 -= u64::from(other.position() > position);
                is_kept && self.entries.len() > SMALL + 1
            });
            if position < keys.len() {
                keys.remove(position);
                drop_last_nones(keys);
            }
        }
        Some(self.entries.remove(position).1)
    }

    /// Keeps the entries for whose name and value `keep` returns `true`.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut Value) -> bool) {
        fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            items.retain(|_| kept.next() == Some(&true));
        }
        let kept: Vec<bool> = self.iter_mut().map(|(name, value)| keep(name, value)).collect();
        if kept.contains(&false) {
            retain(&mut self.entries, &kept);
            if let Some(extra) = &mut self.extra {
                retain(&mut extra.keys, &kept);
                drop_last_nones(&mut extra.keys);
            }
            self.rebuild_index();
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

    /// The position of each key that is not a string.
    pub(crate) fn other_key_positions(&self) -> Result<HashMap<KeyId, usize>> {
        let keys = (0..self.len()).filter_map(|position| Some((self.other_key(position)?, position)));
        keys.map(|(key, position)| Ok((KeyId::of(key)?, position))).collect()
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
        let hash = Indexed::new(&extra.hasher, name, 0).hash();
        extra.index.find(hash, |other| self.entries[other.position()].0 == name).map(|found| found.position())
    }

    #[inline]
    pub(crate) fn has_at(&self, position: usize, name: &str) -> bool {
        self.entries.get(position).is_some_and(|(own, _)| own == name)
    }

    /// Like [`position`](Self::position), and quicker if that is `expected`.
    #[inline]
    pub(crate) fn position_or_search(&self, expected: usize, name: &str) -> Option<usize> {
        if self.has_at(expected, name) { Some(expected) } else { self.position(name) }
    }

    /// Adds a string key at the end, unless it is there already, for the caller to fill in its value.
    ///
    /// Building a value where it stays is much quicker than moving one that has just been written.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push(&mut self, name: CompactString) -> Result<(&str, &mut Value)> {
        let is_new =
            if self.entries.len() < SMALL { self.position(&name).is_none() } else { self.index_next(&name) };
        if !is_new {
            return Err(repeated_key(&name));
        }
        Ok(self.push_unindexed(name))
    }

    /// For a name that is known to be new, in a dict with no index. Lookups are slow until the next `push` makes one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push_unindexed(&mut self, name: CompactString) -> (&str, &mut Value) {
        let last = self.entries.len();
        self.entries.push((name, Value::Null));
        let (name, value) = &mut self.entries[last];
        (name, value)
    }

    fn rebuild_index(&mut self) {
        self.extra.iter_mut().for_each(|extra| extra.index.clear());
        if self.entries.len() > SMALL {
            self.index();
        }
    }

    /// The index, made now if there is none.
    fn index(&mut self) -> (&mut Extra, &[(CompactString, Value)]) {
        let extra = &mut **self.extra.get_or_insert_default();
        if extra.index.is_empty() {
            extra.index.reserve(self.entries.capacity(), Indexed::hash);
            for (position, (name, _)) in self.entries.iter().enumerate() {
                let indexed = Indexed::new(&extra.hasher, name, position);
                extra.index.insert_unique(indexed.hash(), indexed, Indexed::hash);
            }
        }
        (extra, &self.entries)
    }

    /// Enters `name` in the index as the next entry's, unless it is there.
    fn index_next(&mut self, name: &str) -> bool {
        let (Extra { hasher, index, .. }, entries) = self.index();
        let next = Indexed::new(hasher, name, entries.len());
        let is_it = |other: &Indexed| other.hash() == next.hash() && entries[other.position()].0 == name;
        match index.entry(next.hash(), is_it, Indexed::hash) {
            Entry::Occupied(_) => false,
            Entry::Vacant(slot) => {
                slot.insert(next);
                true
            }
        }
    }
}

fn drop_last_nones(keys: &mut Vec<Option<Value>>) {
    keys.truncate(keys.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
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
