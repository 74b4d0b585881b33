//! Showing a tree to a person, without its bulk data.

use std::fmt::{self, Debug, Display, Formatter};

use treepack_core::text::{Excerpt, Printable};

use super::Value;
use super::dict::Dict;
use super::nodes::{Callable, Objects, Record, Tuple};

/// Longer lists are cut short.
const SHOWN_ITEMS: usize = 64;

/// One node on one line, without its children: `3`, `"adam"`, `list of 4`, `array float32[2, 3]`.
pub(crate) struct Summary<'a>(pub &'a Value);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::List(items) => write!(f, "list of {}", items.len()),
            Value::Tuple(tuple) => write!(f, "{} of {}", Heading::of_tuple(tuple), tuple.items().len()),
            Value::Dict(dict) => write!(f, "dict of {}", dict.len()),
            Value::Record(record) => write!(f, "record {}", Heading(record.class(), record.hint())),
            Value::Array(array) => write!(f, "array {array:?}"),
            Value::Objects(node) => write!(f, "{}", Heading(&objects_label(node), node.hint())),
            Value::Callable(node) => write!(f, "callable {}", Heading(node.name(), node.hint())),
            scalar => write!(f, "{scalar:?}"),
        }
    }
}

impl Value {
    /// This node on one line, without its children: `3`, `"adam"`, `list of 4`, `array float32[2, 3]`.
    ///
    /// It is meant for people, and its wording may change.
    pub fn summary(&self) -> impl Display {
        Summary(self)
    }
}

/// A name and a hint.
struct Heading<'a>(&'a str, Option<&'a str>);

impl<'a> Heading<'a> {
    fn of_tuple(tuple: &'a Tuple) -> Self {
        match (tuple.class(), tuple.hint()) {
            (None, Some(set @ ("set" | "frozenset"))) => Self(set, None),
            (class, hint) => Self(class.unwrap_or("tuple"), hint),
        }
    }
}

impl Display for Heading<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(self.0))?;
        self.1.map_or(Ok(()), |hint| write!(f, " as {}", Printable(hint)))
    }
}

fn objects_label(objects: &Objects) -> String {
    format!("objects{:?}", objects.shape())
}

fn debug_items(items: &[Value], f: &mut Formatter<'_>) -> fmt::Result {
    let mut list = f.debug_list();
    list.entries(items.iter().take(SHOWN_ITEMS));
    if items.len() > SHOWN_ITEMS {
        list.entry(&format_args!("... {} more", items.len() - SHOWN_ITEMS));
    }
    list.finish()
}

impl Debug for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(boolean) => Debug::fmt(boolean, f),
            Self::Int(int) => Debug::fmt(int, f),
            Self::Float(float) => Debug::fmt(float, f),
            Self::String(text) => Excerpt(text).fmt(f),
            Self::List(items) => debug_items(items, f),
            Self::Tuple(tuple) => tuple.fmt(f),
            Self::Dict(dict) => dict.fmt(f),
            Self::Record(record) => record.fmt(f),
            Self::Array(array) => array.fmt(f),
            Self::Objects(objects) => objects.fmt(f),
            Self::Callable(callable) => callable.fmt(f),
            Self::Unreadable(_) => f.write_str("(cannot be read)"),
        }
    }
}

impl Debug for Dict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (position, (name, value)) in self.iter().enumerate() {
            match self.other_key(position) {
                Some(key) => map.entry(key, value),
                None => map.entry(&name, value),
            };
        }
        map.finish()
    }
}

impl Debug for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", Heading(self.class(), self.hint()))?;
        self.fields().fmt(f)
    }
}

impl Debug for Tuple {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", Heading::of_tuple(self))?;
        debug_items(self.items(), f)
    }
}

impl Debug for Objects {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", Heading(&objects_label(self), self.hint()))?;
        debug_items(self.items(), f)
    }
}

impl Debug for Callable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple(&Heading(self.name(), self.hint()).to_string()).field(self.state()).finish()
    }
}
