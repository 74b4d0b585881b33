//! The tree that every format reads into and writes from.

mod array;
mod convert;
mod debug;
mod dict;
mod element;
pub(crate) mod hint;
mod int;
mod key;
mod load;
mod marks;
mod nodes;
mod resident;
mod tagged;
mod typed;
mod unreadable;
mod walk;

use treepack_core::{Error, Result};

pub(crate) use self::array::Data;
pub use self::array::{Array, Placement};
pub(crate) use self::debug::Summary;
pub use self::dict::Dict;
pub use self::element::Element;
pub(crate) use self::element::{normalize, to_native};
pub use self::int::Int;
pub use self::key::KeyId;
pub(crate) use self::key::{Key, json_key_name, repeated_key};
pub(crate) use self::load::load_all;
pub use self::marks::{Marks, Tie};
pub(crate) use self::nodes::CALLABLE_STATE;
pub use self::nodes::{Callable, DICT_CLASS, ORDERED_DICT_CLASS, Objects, Record, Tuple};
pub use self::tagged::SHARD_CLASS;
pub(crate) use self::tagged::{Content, EXTERNAL, SHARD, Tag, Tagged, differ_in_one_byte};
pub use self::unreadable::Unreadable;

/// Any tree that treepack can save.
///
/// Cloning shares the arrays' data. Indexing takes a path, as in `tree["/params/kernel"]`, and panics
/// if nothing is there; [`get`](Self::get) does not. `Debug` shows an array's dtype and shape, never its
/// data. `==` is [`compare`](Self::compare) finding no difference, so it is exact to the bit and NaN
/// equals NaN; an array that cannot be read is unequal.
///
/// Byte strings and complex numbers are arrays with a hint: see [`Value::bytes`] and `From<Complex<f64>>`.
///
/// ```
/// # use treepack_codec as treepack;
/// use treepack::{Array, Value};
///
/// let tree = Value::dict([("step", Value::from(7)), ("layers", Value::list([Array::from(vec![1f32, 2.0])]))]);
/// assert_eq!(tree["/step"].as_u64(), Some(7));
/// assert_eq!(format!("{:?}", tree["/layers/0"]), "float32[2]");
/// assert!(tree.get("/layers/1").is_none());
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Value {
    /// `null`, Python's `None`.
    #[default]
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer of any size.
    Int(Int),
    /// A float, NaN and the infinities included.
    Float(f64),
    /// Text.
    String(String),
    /// A list.
    List(Vec<Value>),
    /// A tuple, a set, or an object known only by its positional values.
    Tuple(Tuple),
    /// A dict, in the order of insertion.
    Dict(Dict),
    /// Fields with a class name: a named tuple, a dataclass or an ordered dict.
    Record(Record),
    /// An array of numbers, strings or structures.
    Array(Array),
    /// A NumPy array of objects.
    Objects(Objects),
    /// A function or class, by name.
    Callable(Callable),
    /// A part of a file that cannot be read. A load gives one only under `LoadOptions::keep_unreadable`.
    Unreadable(Unreadable),
}

impl Value {
    /// Replaces a placeholder null. An assignment would first call the destructor, for nothing.
    #[inline(always)]
    pub(crate) fn fill(&mut self, value: impl Into<Value>) {
        debug_assert!(self.is_null());
        std::mem::forget(std::mem::replace(self, value.into()));
    }

    /// Whether this is [`Value::Null`].
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The boolean, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(boolean) = self { Some(*boolean) } else { None }
    }

    /// The integer, if this is one that fits.
    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Int(int) = self { int.get() } else { None }
    }

    /// The integer, if this is one that fits.
    pub fn as_u64(&self) -> Option<u64> {
        if let Self::Int(int) = self { int.get() } else { None }
    }

    /// The float, if this is one.
    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Float(float) = self { Some(*float) } else { None }
    }

    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The array, if this is one.
    pub fn as_array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// The array, or an error that says what this is instead.
    #[inline]
    pub fn into_array(self) -> Result<Array> {
        self.check_readable()?;
        match self {
            Self::Array(array) => Ok(array),
            other => Err(Error::mismatch(format_args!("expected an array, found {}", Summary(&other)))),
        }
    }

    /// The items of a list, a tuple or an object array.
    pub fn as_items(&self) -> Option<&[Value]> {
        match self {
            Self::List(items) => Some(items),
            Self::Tuple(tuple) => Some(tuple.items()),
            Self::Objects(objects) => Some(objects.items()),
            _ => None,
        }
    }

    /// Like [`as_items`](Self::as_items), for changing them.
    pub fn as_items_mut(&mut self) -> Option<&mut [Value]> {
        match self {
            Self::List(items) => Some(items),
            Self::Tuple(tuple) => Some(tuple.items_mut()),
            Self::Objects(objects) => Some(objects.items_mut()),
            _ => None,
        }
    }

    /// A dict, or the fields of a record.
    pub fn as_dict(&self) -> Option<&Dict> {
        match self {
            Self::Dict(dict) => Some(dict),
            Self::Record(record) => Some(record.fields()),
            _ => None,
        }
    }

    /// Like [`as_dict`](Self::as_dict), for changing it.
    pub fn as_dict_mut(&mut self) -> Option<&mut Dict> {
        match self {
            Self::Dict(dict) => Some(dict),
            Self::Record(record) => Some(record.fields_mut()),
            _ => None,
        }
    }
}
