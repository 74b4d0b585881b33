//! What a pickle's opcodes build, with every call left as a description of it.
//!
//! Nodes refer to each other by number, so a graph of any depth is dropped with no recursion.

use std::rc::Rc;

use treepack_codec::Value;
use treepack_store::Region;

use crate::expansion::Expansion;
use crate::span::Span;

/// A longer string may be an array's data, so it stays in the file, and is no name.
pub(crate) const SHORT_TEXT: usize = 512;

pub(crate) type Id = usize;

pub(crate) enum Node {
    /// Null, a boolean or a number.
    Scalar(Value),
    /// A short string.
    Text(Rc<str>),
    Span(Span),
    Tuple(Vec<Id>),
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Set(Vec<Id>),
    FrozenSet(Vec<Id>),
    /// A function or class, by its full name.
    Global(Rc<str>),
    Call(Box<Call>),
    /// Something that is stored outside the pickle, by its description.
    Persistent(Id),
}

/// A call, and what the pickle then does to its result.
pub(crate) struct Call {
    pub callee: Id,
    pub args: Id,
    pub kwargs: Option<Id>,
    /// Whether it is the class's `__new__` that is called.
    pub is_new: bool,
    pub state: Option<Id>,
    pub items: Vec<Id>,
    /// Keys and values in turn.
    pub entries: Vec<Id>,
}

impl Call {
    pub fn has_contents(&self) -> bool {
        !self.items.is_empty() || !self.entries.is_empty()
    }
}

pub(crate) struct Graph<'a> {
    pub nodes: Vec<Node>,
    /// The spans that are a `bytearray`, in order.
    pub bytearrays: Vec<Id>,
    pub root: Id,
    /// Just after the last opcode.
    pub end: usize,
    pub region: &'a Region,
    pub expansion: &'a Expansion,
}

impl Graph<'_> {
    /// Counts the look, since a file may ask for any number of them at one large node.
    pub fn counted<'a>(&self, ids: &'a [Id]) -> &'a [Id] {
        self.expansion.add_work(size_of_val(ids) as u64);
        ids
    }

    /// Of a tuple or a list.
    pub fn items(&self, id: Id) -> Option<&[Id]> {
        if let Node::Tuple(items) | Node::List(items) = &self.nodes[id] {
            Some(self.counted(items))
        } else {
            None
        }
    }

    /// A dict's keys and values in turn.
    pub fn entries(&self, id: Id) -> Option<&[Id]> {
        if let Node::Dict(entries) = &self.nodes[id] { Some(self.counted(entries)) } else { None }
    }

    pub fn get(&self, dict: Id, key: &str) -> Option<Id> {
        self.entries(dict)?.chunks_exact(2).rfind(|pair| self.text(pair[0]) == Some(key)).map(|pair| pair[1])
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Node::Text(text) = &self.nodes[id] { Some(text) } else { None }
    }

    pub fn scalar(&self, id: Id) -> Option<&Value> {
        if let Node::Scalar(scalar) = &self.nodes[id] { Some(scalar) } else { None }
    }

    pub fn is_none(&self, id: Id) -> bool {
        self.scalar(id).is_some_and(Value::is_null)
    }

    /// Protocols 0 and 1 of Python 2 write some flags as numbers.
    pub fn flag(&self, id: Id) -> Option<bool> {
        self.scalar(id)?.as_bool().or_else(|| Some(self.size(id)? != 0))
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        self.scalar(id)?.as_u64()?.try_into().ok()
    }

    pub fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        self.items(id)?.iter().map(|&item| self.size(item)).collect()
    }

    /// From a tuple or a `torch.Size`.
    pub fn shape(&self, id: Id) -> Option<Vec<usize>> {
        match self.bare_call(id) {
            Some(("torch.Size", &[lens])) => self.sizes(lens),
            _ => self.sizes(id),
        }
    }

    /// Of an object whose state is a dict.
    pub fn attribute(&self, object: Id, name: &str) -> Option<Id> {
        self.get(self.call(object)?.state?, name)
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        if let Node::Global(name) = &self.nodes[id] { Some(name) } else { None }
    }

    pub fn call(&self, id: Id) -> Option<&Call> {
        if let Node::Call(call) = &self.nodes[id] { Some(call) } else { None }
    }

    /// The name and the arguments, if this is a call of a global with no keywords, and nothing more is done.
    pub fn bare_call(&self, id: Id) -> Option<(&str, &[Id])> {
        let call = self
            .call(id)
            .filter(|call| call.kwargs.is_none() && call.state.is_none() && !call.has_contents())?;
        Some((self.global(call.callee)?, self.items(call.args)?))
    }
}
