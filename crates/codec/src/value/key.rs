//! A dict's keys, and the names of those that are not strings.

use compact_str::{CompactString, ToCompactString, format_compact};
use hashbrown::{HashMap, HashSet};

use super::Value;
use crate::error::{Error, Excerpt};
use crate::write::push_float;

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
