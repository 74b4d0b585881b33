//! A dict's keys, and the names of those that are not strings.

use std::hash::{Hash, Hasher};

use compact_str::{CompactString, ToCompactString, format_compact};
use hashbrown::{HashMap, HashSet};
use treepack_core::spelling::push_float;
use treepack_core::text::Excerpt;
use treepack_core::{Error, Result};

use super::Value;
use super::tagged::Tagged;

/// A key as something to hash and compare. Two are equal if the keys are the same tree, to the bit and in the
/// same order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(Vec<u8>);

impl KeyId {
    /// Fails if the key has an array that cannot be read.
    pub fn of(key: &Value) -> Result<Self> {
        let mut recorder = Recorder(Vec::new());
        recorder.record(key).map(|()| Self(recorder.0))
    }
}

/// A `Hasher` that keeps the bytes and does not mix them, so that different keys never collide.
struct Recorder(Vec<u8>);

impl Hasher for Recorder {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

impl Recorder {
    fn record(&mut self, node: &Value) -> Result<()> {
        node.check_readable()?;
        match node {
            Value::Null => 0u8.hash(self),
            Value::Bool(boolean) => (1u8, boolean).hash(self),
            Value::Int(int) => (2u8, int).hash(self),
            Value::Float(float) => (3u8, float.to_bits()).hash(self),
            Value::String(text) => (4u8, text).hash(self),
            Value::Array(array) => {
                (5u8, array.dtype(), array.shape(), array.placement(), array.hint(), array.bytes()?)
                    .hash(self)
            }
            _ => (
                6u8,
                node.as_dict().is_some(),
                Tagged::of(node).map(|node| node.label()),
                node.children().count(),
            )
                .hash(self),
        }
        node.children().enumerate().try_for_each(|(position, (segment, child))| {
            let key = node.as_dict().and_then(|dict| dict.other_key(position));
            key.is_none().then_some(segment).hash(self);
            key.into_iter().chain([child]).try_for_each(|part| self.record(part))
        })
    }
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
            Self::Other(key) => other_key_name(key),
        }
    }
}

impl From<Value> for Key {
    fn from(key: Value) -> Self {
        if let Value::String(text) = key { Self::Text(text.into()) } else { Self::Other(key) }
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

pub(super) fn other_key_name(key: &Value) -> CompactString {
    json_key_name(key).unwrap_or(CompactString::const_new("key"))
}

/// Names a dict's keys, given each one's base name and whether it is a string.
pub(super) fn unique_names(keys: impl Iterator<Item = (CompactString, bool)>) -> Vec<CompactString> {
    let keys: Vec<_> = keys.collect();
    let strings: HashSet<&str> = keys.iter().filter(|key| key.1).map(|key| key.0.as_str()).collect();
    let mut uses = HashMap::<&str, usize>::new();
    let names = keys.iter().map(|(base, is_string)| match is_string {
        true => base.clone(),
        false => free_name(base, uses.entry(base).or_default(), |name| strings.contains(name)),
    });
    names.collect()
}

/// The first of `base`, `base#2`, `base#3` and so on that comes after `uses` of them and is not taken.
pub(super) fn free_name(base: &str, uses: &mut usize, is_taken: impl Fn(&str) -> bool) -> CompactString {
    loop {
        *uses += 1;
        let name = if *uses == 1 { base.into() } else { format_compact!("{base}#{uses}") };
        if !is_taken(&name) {
            return name;
        }
    }
}
