//! A tree whose shared parts are still shared, so that its size is known before it is made.

use std::rc::Rc;

use treepack_codec::internal::{key_text, refused};
use treepack_codec::{Array, Callable, Dict, Limits, Objects, Record, Result, Tuple, Value};

use crate::expansion::{NODE_BYTES, Size};

#[derive(Clone)]
pub(crate) enum Plan {
    /// Null, a boolean or a number.
    Scalar(Value),
    Text(Rc<str>),
    /// A function or a class.
    Name(Rc<str>),
    Array(Array),
    Branch(Rc<Branch>),
}

pub(crate) struct Branch {
    kind: Kind,
    children: Vec<Plan>,
    size: Size,
    /// The levels of containers, with its own.
    height: usize,
}

/// The children of a dict or a record are its keys and values in turn.
pub(crate) enum Kind {
    List,
    Tuple(Option<Rc<str>>),
    /// With its hint.
    Set(&'static str),
    Dict,
    Record(Rc<str>, Option<&'static str>),
    Objects(Vec<usize>),
}

impl Plan {
    pub fn branch(kind: Kind, children: Vec<Plan>, limits: &Limits) -> Result<Self> {
        let below =
            children.iter().map(|child| if let Self::Branch(branch) = child { branch.height } else { 0 });
        let below = below.max().unwrap_or(0);
        limits.check_depth(below)?;
        let label_len = match &kind {
            Kind::Tuple(Some(class)) | Kind::Record(class, _) => class.len(),
            Kind::Objects(shape) => size_of_val(&shape[..]),
            _ => 0,
        };
        let own = Size { structure: NODE_BYTES + label_len as u64, arrays: 0 };
        let size = children.iter().map(Self::size).fold(own, Size::plus);
        Ok(Self::Branch(Rc::new(Branch { kind, children, size, height: below + 1 })))
    }

    pub fn size(&self) -> Size {
        let (text_len, arrays) = match self {
            Self::Branch(branch) => return branch.size,
            Self::Scalar(Value::Int(int)) if int.get::<i64>().is_none() => (int.to_string().len(), 0),
            Self::Scalar(_) => (0, 0),
            Self::Text(text) | Self::Name(text) => (text.len(), 0),
            // Each copy gets a source of its own, which knows its path.
            Self::Array(array) => (400 + size_of_val(array.shape()), array.byte_len()),
        };
        Size { structure: NODE_BYTES + text_len as u64, arrays: arrays as u64 }
    }

    pub fn make(&self) -> Result<Value> {
        match self {
            Self::Scalar(scalar) => Ok(scalar.clone()),
            Self::Text(text) => Ok(Value::from(&**text)),
            Self::Name(name) => Ok(Callable::new(name, Value::Null).into()),
            Self::Array(array) => Ok(array.clone().into()),
            Self::Branch(branch) => {
                let mut children = Vec::with_capacity(branch.children.len());
                for child in &branch.children {
                    children.push(child.make()?);
                }
                branch.kind.make(children).or_else(|error| refused(error).map(Value::Array))
            }
        }
    }
}

impl Kind {
    fn make(&self, children: Vec<Value>) -> Result<Value> {
        Ok(match self {
            Self::List => children.into(),
            Self::Tuple(class) => {
                class.iter().fold(Tuple::new(children), |tuple, class| tuple.with_class(class)).into()
            }
            Self::Set(hint) => {
                // Python's own order changes from one run to the next.
                let spelled = children.into_iter().map(|item| Ok((key_text(&item)?, item)));
                let mut spelled = spelled.collect::<Result<Vec<_>>>()?;
                spelled.sort_by(|a, b| a.0.cmp(&b.0));
                Tuple::new(spelled.into_iter().map(|(_, item)| item)).with_hint(hint).into()
            }
            Self::Dict => dict_of(children)?.into(),
            Self::Record(class, hint) => {
                hint.iter().copied().fold(Record::new(class, dict_of(children)?), Record::with_hint).into()
            }
            Self::Objects(shape) => Objects::new(shape, children)?.into(),
        })
    }
}

fn dict_of(children: Vec<Value>) -> Result<Dict> {
    let mut children = children.into_iter();
    Dict::from_entries(std::iter::from_fn(|| children.next().zip(children.next())))
}
