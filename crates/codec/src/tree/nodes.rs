//! The containers that plain JSON does not have: records, tuples, object arrays and callables.

use compact_str::CompactString;
use treepack_core::shape::{Shape, element_count};
use treepack_core::{Error, Result};

use super::Value;
use super::dict::Dict;
use super::marks::Marks;

/// The class of Python's `dict`.
pub const DICT_CLASS: &str = "builtins.dict";
/// The class of Python's `OrderedDict`.
pub const ORDERED_DICT_CLASS: &str = "collections.OrderedDict";

/// The name, in paths, of a callable's one child.
pub(crate) const CALLABLE_STATE: &str = "state";

/// A node's hint is the format's `__as__`. One that this version does not know is written back as it is.
macro_rules! hint_methods {
    ($known:literal) => {
        #[doc = concat!("What the node stands for, the format's `__as__`", $known, ".")]
        pub fn hint(&self) -> Option<&str> {
            self.0.hint.as_deref()
        }

        /// Sets the [`hint`](Self::hint).
        #[must_use]
        pub fn with_hint(mut self, hint: &str) -> Self {
            self.0.hint = Some(hint.into());
            self
        }
    };
}

/// Boxed by each node, which keeps a [`Value`] small.
#[derive(Clone)]
struct Node<L, C> {
    label: L,
    hint: Option<CompactString>,
    marks: Marks,
    content: C,
}

fn node<L, C>(label: L, content: C) -> Box<Node<L, C>> {
    Box::new(Node { label, hint: None, marks: Marks::default(), content })
}

impl Value {
    /// The class of a record or a tuple, or the name of a callable.
    pub(crate) fn label_mut(&mut self) -> Option<&mut CompactString> {
        match self {
            Self::Record(Record(node)) => Some(&mut node.label),
            Self::Tuple(Tuple(node)) => node.label.as_mut(),
            Self::Callable(Callable(node)) => Some(&mut node.label),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn container_marks(&self) -> Option<&Marks> {
        match self {
            Self::Record(Record(node)) => Some(&node.marks),
            Self::Tuple(Tuple(node)) => Some(&node.marks),
            Self::Objects(Objects(node)) => Some(&node.marks),
            Self::Callable(Callable(node)) => Some(&node.marks),
            _ => None,
        }
    }

    pub(super) fn container_marks_mut(&mut self) -> Option<&mut Marks> {
        match self {
            Self::Record(Record(node)) => Some(&mut node.marks),
            Self::Tuple(Tuple(node)) => Some(&mut node.marks),
            Self::Objects(Objects(node)) => Some(&mut node.marks),
            Self::Callable(Callable(node)) => Some(&mut node.marks),
            _ => None,
        }
    }
}

/// Named fields and the Python class that they belong to. The class is only ever a name.
///
/// An ordered dict is a record of the class `collections.OrderedDict`.
#[derive(Clone)]
pub struct Record(Box<Node<CompactString, Dict>>);

impl Record {
    /// A named tuple of the class with this path, such as `optax.ScaleByAdamState`.
    pub fn new(class: &str, fields: Dict) -> Self {
        Self(node(class.into(), fields))
    }

    /// The class's path.
    pub fn class(&self) -> &str {
        &self.0.label
    }

    /// The fields, in order.
    pub fn fields(&self) -> &Dict {
        &self.0.content
    }

    /// The fields, for changing them.
    pub fn fields_mut(&mut self) -> &mut Dict {
        &mut self.0.content
    }

    /// The fields, without the class.
    pub fn into_fields(self) -> Dict {
        self.0.content
    }

    hint_methods!(": `object` for a dataclass or another object");

    /// Whether this is only the format's way to spell a dict.
    pub(crate) fn is_plain_dict(&self) -> bool {
        self.class() == DICT_CLASS && self.hint().is_none()
    }
}

/// A tuple. With a hint it is a set, and with a class an object known only by its positional values.
#[derive(Clone)]
pub struct Tuple(Box<Node<Option<CompactString>, Vec<Value>>>);

impl Tuple {
    /// A plain tuple.
    pub fn new(items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self(node(None, items.into_iter().map(Into::into).collect()))
    }

    /// The path of the object's class.
    pub fn class(&self) -> Option<&str> {
        self.0.label.as_deref()
    }

    /// Sets the [`class`](Self::class).
    #[must_use]
    pub fn with_class(mut self, class: &str) -> Self {
        self.0.label = Some(class.into());
        self
    }

    /// The items.
    pub fn items(&self) -> &[Value] {
        &self.0.content
    }

    /// The items, for changing them.
    pub fn items_mut(&mut self) -> &mut [Value] {
        &mut self.0.content
    }

    /// The items, without the class and the hint.
    pub fn into_items(self) -> Vec<Value> {
        self.0.content
    }

    hint_methods!(": `set` or `frozenset`");
}

/// A NumPy array of dtype `object`: a shape, and values in C order.
#[derive(Clone)]
pub struct Objects(Box<Node<Shape, Vec<Value>>>);

impl Objects {
    /// Fails if the shape has another number of items.
    pub fn new(shape: &[usize], items: Vec<Value>) -> Result<Self> {
        let (count, found) = (element_count(shape)?, items.len());
        if count != found {
            return Err(Error::invalid(format_args!(
                "the shape {shape:?} needs {count} items, but there are {found}"
            )));
        }
        Ok(Self(node(shape.into(), items)))
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.0.label
    }

    /// The items, in C order.
    pub fn items(&self) -> &[Value] {
        &self.0.content
    }

    /// The items, for changing them.
    pub fn items_mut(&mut self) -> &mut [Value] {
        &mut self.0.content
    }

    /// The items, without the shape.
    pub fn into_items(self) -> Vec<Value> {
        self.0.content
    }

    hint_methods!("");
}

/// A function or class by name, with the state that it captured. Loading never looks the name up.
///
/// In paths, the state is the child `state`.
#[derive(Clone)]
pub struct Callable(Box<Node<CompactString, Value>>);

impl Callable {
    /// `state` is [`Value::Null`] if there is none.
    pub fn new(name: &str, state: impl Into<Value>) -> Self {
        Self(node(name.into(), state.into()))
    }

    /// The name, such as `mypkg.schedule`.
    pub fn name(&self) -> &str {
        &self.0.label
    }

    /// The captured state.
    pub fn state(&self) -> &Value {
        &self.0.content
    }

    /// The captured state, for changing it.
    pub fn state_mut(&mut self) -> &mut Value {
        &mut self.0.content
    }

    hint_methods!("");
}
