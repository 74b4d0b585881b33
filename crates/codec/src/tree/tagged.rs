//! The format's tags, and a container seen as the tagged node that spells it.

use super::Value;
use super::array::Placement;
use super::dict::Dict;
use super::marks::Marks;
use super::nodes::DICT_CLASS;

/// The need of an array node whose data is beside the document, in an .npz or a safetensors file.
pub(crate) const EXTERNAL: &str = "external";

/// The need of a record that stands for one process's part of an array.
pub(crate) const SHARD: &str = "shard";
/// The pieces that a process has of an array.
pub const SHARD_CLASS: &str = "treepack.Shard";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tag {
    Array(Placement),
    Record,
    Tuple,
    Objects,
    Callable,
}

impl Tag {
    const ALL: [Tag; 6] = [
        Self::Array(Placement::Host),
        Self::Array(Placement::Device),
        Self::Record,
        Self::Tuple,
        Self::Objects,
        Self::Callable,
    ];

    #[inline]
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tag| tag.name() == name)
    }

    #[inline]
    pub fn name(self) -> &'static str {
        match self {
            Self::Array(Placement::Host) => "__ndarray__",
            Self::Array(Placement::Device) => "__jax_ndarray__",
            Self::Record => "__namedtuple__",
            Self::Tuple => "__tuple__",
            Self::Objects => "__objects__",
            Self::Callable => "__callable__",
        }
    }
}

/// Whether `name` has the `__x__` form, which is kept for tags, present and future.
fn looks_like_tag(name: &str) -> bool {
    name.len() >= 5 && name.starts_with("__") && name.ends_with("__")
}

/// Whether one changed byte would make one of the other.
pub(crate) fn differ_in_one_byte(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.bytes().zip(other.bytes()).filter(|(a, b)| a != b).count() == 1
}

impl Dict {
    /// The key and the value that would be a node's tag, but for one changed byte.
    #[inline]
    pub(crate) fn damaged_tag(&self) -> Option<(&str, &str)> {
        self.get("__data__")?;
        self.iter().filter_map(|(key, value)| Some((key, value.as_str()?))).find(|&(key, name)| match key {
            "type" => Tag::ALL.iter().any(|tag| differ_in_one_byte(name, tag.name())),
            _ => differ_in_one_byte(key, "type") && Tag::from_name(name).is_some(),
        })
    }

    /// Whether it has all the keys of a native array, apart from the tag.
    pub(crate) fn has_keys_of_an_array(&self) -> bool {
        ["__data__", "__dtype__", "__shape__", "__crc32__"].iter().all(|key| self.get(key).is_some())
    }

    /// Whether a reader could take it for a tagged node, whole or damaged.
    #[inline]
    fn looks_tagged(&self) -> bool {
        self.tag_like_type().is_some()
            || (self.get("__data__").is_some()
                && (self.damaged_tag().is_some() || self.has_keys_of_an_array()))
    }

    /// The dict's own `"type"` entry, if a reader could take it for a tag.
    #[inline(always)]
    pub(crate) fn tag_like_type(&self) -> Option<&str> {
        self.get("type")?.as_str().filter(|name| looks_like_tag(name))
    }
}

/// The keys of a tagged container, in the order in which they are written.
pub(crate) struct Tagged<'a> {
    pub tag: Tag,
    pub class: Option<&'a str>,
    pub name: Option<&'a str>,
    pub shape: Option<&'a [usize]>,
    pub hint: Option<&'a str>,
    pub marks: &'a Marks,
    pub content: Content<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Content<'a> {
    Fields(&'a Dict),
    Items(&'a [Value]),
    State(&'a Value),
}

impl<'a> Tagged<'a> {
    /// What a reader must know of, so as not to take the node for something else.
    #[inline]
    pub fn need(&self) -> Option<&'static str> {
        (self.tag == Tag::Record && self.class == Some(SHARD_CLASS)).then_some(SHARD)
    }

    /// All that it is besides its children and its marks.
    pub fn label(&self) -> impl PartialEq + std::hash::Hash + use<'a> {
        (self.tag, self.class, self.name, self.shape, self.hint)
    }

    /// `None` for arrays and for what plain JSON spells exactly.
    #[inline]
    pub fn of(value: &'a Value) -> Option<Self> {
        let bare = |tag, hint, content| Self {
            tag,
            class: None,
            name: None,
            shape: None,
            hint,
            marks: value.marks(),
            content,
        };
        let record = |class, hint, fields| Self {
            class: Some(class),
            ..bare(Tag::Record, hint, Content::Fields(fields))
        };
        Some(match value {
            Value::Record(node) if !node.is_plain_dict() => record(node.class(), node.hint(), node.fields()),
            Value::Dict(_) | Value::Record(_) => {
                let dict = value.as_dict().filter(|dict| dict.has_other_keys() || dict.looks_tagged())?;
                record(DICT_CLASS, None, dict)
            }
            Value::Tuple(node) => {
                Self { class: node.class(), ..bare(Tag::Tuple, node.hint(), Content::Items(node.items())) }
            }
            Value::Objects(node) => Self {
                shape: Some(node.shape()),
                ..bare(Tag::Objects, node.hint(), Content::Items(node.items()))
            },
            Value::Callable(node) => Self {
                name: Some(node.name()),
                ..bare(Tag::Callable, node.hint(), Content::State(node.state()))
            },
            _ => return None,
        })
    }
}
