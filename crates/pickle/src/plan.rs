//! A tree whose shared parts are still shared, so that its size is known before it is made.

use std::collections::HashSet;
use std::rc::Rc;

use treepack_codec::format::{KeyId, Marks, key_text};
use treepack_codec::{Array, Callable, Dict, Limits, Objects, Placement, Record, Result, Tuple, Value};
use treepack_core::limits::Headroom;

use crate::expansion::{Expansion, NODE_BYTES, Size};
use crate::{DICT_CLASS, PARENT_HINT, VIEW_HINT};

/// By the start of their names.
const MUTABLE_CLASSES: [&str; 3] = ["flax.nnx.", "numpy.ma.", "torch."];

#[derive(Clone)]
pub(crate) enum Plan {
    /// Null, a boolean, a number, or what cannot be read.
    Scalar(Value),
    Text(Rc<str>),
    /// A function or a class.
    Name(Rc<str>),
    /// A reference back to an object of this class that contains it.
    Parent(Rc<str>),
    Array(Array),
    Branch(Rc<Branch>, Marks),
}

pub(crate) struct Branch {
    kind: Kind,
    children: Vec<Plan>,
    size: Size,
    /// What it costs to spell the keys and the sets' items in it, which is how they are told apart.
    spelling: u64,
    /// The levels of containers, with its own.
    height: usize,
    has_data: bool,
    /// Spelling its own keys or items would read an array.
    has_data_in_keys: bool,
}

/// The children of a dict or a record are its keys and values in turn.
pub(crate) enum Kind {
    List,
    /// With its class and its hint.
    Tuple(Option<Rc<str>>, Option<&'static str>),
    Set(&'static str),
    Dict,
    Record(Rc<str>, Option<&'static str>),
    Objects(Vec<usize>),
}

impl Plan {
    pub fn branch(kind: Kind, children: Vec<Plan>, limits: &Limits) -> Result<Self> {
        let (label_len, keys_apart) = match &kind {
            Kind::Tuple(class, _) => (class.as_deref().map_or(0, str::len), None),
            Kind::Objects(shape) => (size_of_val(&shape[..]), None),
            Kind::List => (0, None),
            Kind::Set(_) => (0, Some(1)),
            Kind::Dict => (0, Some(2)),
            Kind::Record(class, _) => (class.len(), Some(2)),
        };
        let keys = || keys_apart.into_iter().flat_map(|apart| children.iter().step_by(apart));
        let has_data_in_keys = keys().any(Self::has_data);
        // The text is indented, so it grows with the height as well.
        let to_spell = |key: &Self| {
            key.size()
                .structure
                .saturating_mul(key.height() as u64)
                .saturating_add(key.size().arrays.saturating_mul(3))
        };
        let own_spelling = keys().filter(|_| !has_data_in_keys).map(to_spell);
        let spelling = children.iter().map(Self::spelling).chain(own_spelling).fold(0, u64::saturating_add);

        let below =
            children.iter().map(Self::height).max().unwrap_or(0) + if has_data_in_keys { 2 } else { 0 };
        limits.check_depth(below)?;
        let own = Size { structure: NODE_BYTES + label_len as u64, arrays: 0 };
        let (size, has_data) =
            (children.iter().map(Self::size).fold(own, Size::plus), children.iter().any(Self::has_data));
        let branch = Branch { kind, children, size, spelling, height: below + 1, has_data, has_data_in_keys };
        Ok(Self::Branch(Rc::new(branch), Marks::default()))
    }

    /// `None` for what cannot have any.
    pub fn marks(&self) -> Option<&Marks> {
        match self {
            Self::Array(array) => Some(array.marks()),
            Self::Branch(_, marks) => Some(marks),
            _ => None,
        }
    }

    pub fn with_marks(mut self, marks: Marks) -> Self {
        match &mut self {
            Self::Array(array) => array.set_marks(marks),
            Self::Branch(_, old) => *old = marks,
            _ => {}
        }
        self
    }

    /// Gives a new branch the attributes that `dict` is the plan of, unless they hold an array.
    pub fn with_attributes(mut self, dict: &Self, expansion: &Expansion) -> Result<Option<Self>> {
        expansion.spend(dict.cost())?;
        let Value::Dict(attributes) = dict.make(&expansion.headroom)? else { return Ok(None) };
        let Ok(marks) = Marks::default().with_attributes(attributes) else { return Ok(None) };
        // The copies of a node share its attributes, but a save spells them out for each.
        if let Self::Branch(branch, _) = &mut self
            && let Some(branch) = Rc::get_mut(branch)
        {
            branch.size = branch.size.plus(dict.size());
            branch.height = branch.height.max(dict.height());
        }
        Ok(Some(self.with_marks(marks)))
    }

    /// Whether it is an object that Python changes in place, so that its references must stay one object.
    pub fn is_mutable(&self) -> bool {
        match self {
            Self::Array(array) => array.hint().is_none() && array.placement() == Placement::Host,
            Self::Branch(branch, _) => match &branch.kind {
                Kind::Objects(_) | Kind::Tuple(_, Some(VIEW_HINT)) => true,
                Kind::Record(class, _) => MUTABLE_CLASSES.iter().any(|known| class.starts_with(known)),
                _ => false,
            },
            _ => false,
        }
    }

    /// What making it takes.
    pub fn cost(&self) -> Size {
        self.size().plus(Size { structure: self.spelling(), arrays: 0 })
    }

    fn size(&self) -> Size {
        let (text_len, arrays) = match self {
            Self::Branch(branch, _) => return branch.size,
            Self::Scalar(Value::Int(int)) if int.get::<i64>().is_none() => (int.to_string().len(), 0),
            Self::Scalar(Value::Unreadable(node)) => (node.error().message().len(), 0),
            Self::Scalar(_) => (0, 0),
            Self::Text(text) | Self::Name(text) | Self::Parent(text) => (text.len(), 0),
            // Each copy gets a source of its own, which knows its path.
            Self::Array(array) => (400 + size_of_val(array.shape()), array.byte_len()),
        };
        Size { structure: NODE_BYTES + text_len as u64, arrays: arrays as u64 }
    }

    fn spelling(&self) -> u64 {
        if let Self::Branch(branch, _) = self { branch.spelling } else { 0 }
    }

    fn height(&self) -> usize {
        if let Self::Branch(branch, _) = self { branch.height } else { 0 }
    }

    /// Whether it has an array that stands for more than a plain value.
    fn has_data(&self) -> bool {
        match self {
            Self::Array(array) => !matches!(array.hint(), Some("bytes" | "complex" | "scalar")),
            Self::Branch(branch, _) => branch.has_data,
            Self::Scalar(Value::Unreadable(_)) => true,
            _ => false,
        }
    }

    pub fn make(&self, headroom: &Headroom) -> Result<Value> {
        match self {
            Self::Scalar(scalar) => Ok(scalar.clone()),
            Self::Text(text) => headroom.spend(text.len()).map(|()| Value::from(&**text)),
            Self::Name(name) => Ok(Callable::new(name, Value::Null).into()),
            Self::Parent(class) => Ok(Callable::new(class, Value::Null).with_hint(PARENT_HINT).into()),
            Self::Array(array) => Ok(array.clone().into()),
            Self::Branch(branch, marks) => {
                headroom.spend((1 + branch.children.len()) * size_of::<Value>())?;
                let mut children = Vec::with_capacity(branch.children.len());
                for child in &branch.children {
                    children.push(child.make(headroom)?);
                }
                // A dict or a set goes through several tables on its way.
                let has_keys = matches!(branch.kind, Kind::Dict | Kind::Record(..) | Kind::Set(_));
                headroom.spend(if has_keys { children.len() * 3 * NODE_BYTES as usize } else { 0 })?;
                let mut node = branch.around(children).or_else(Value::unreadable)?;
                node.set_marks(marks.clone());
                Ok(node)
            }
        }
    }
}

impl Branch {
    fn around(&self, children: Vec<Value>) -> Result<Value> {
        Ok(match &self.kind {
            Kind::List => children.into(),
            Kind::Tuple(class, hint) => {
                let tuple = class.iter().fold(Tuple::new(children), |tuple, class| tuple.with_class(class));
                hint.iter().copied().fold(tuple, Tuple::with_hint).into()
            }
            Kind::Set(hint) if self.has_data_in_keys => Tuple::new(children).with_hint(hint).into(),
            Kind::Set(hint) => {
                // Python's own order changes from one run to the next.
                let spelled = children.into_iter().map(|item| Ok((key_text(&item)?, item)));
                let mut spelled = spelled.collect::<Result<Vec<_>>>()?;
                spelled.sort_by(|a, b| a.0.cmp(&b.0));
                Tuple::new(spelled.into_iter().map(|(_, item)| item)).with_hint(hint).into()
            }
            Kind::Dict => self.dict_or_pairs(DICT_CLASS, children, Value::Dict)?,
            Kind::Record(class, hint) => self.dict_or_pairs(class, children, |fields| {
                hint.iter().copied().fold(Record::new(class, fields), Record::with_hint).into()
            })?,
            Kind::Objects(shape) => Objects::new(shape, children)?.into(),
        })
    }

    /// Python tells tensors and other objects apart by identity, which a dict's keys cannot be here. Such a dict
    /// is its class with a list of pairs.
    fn dict_or_pairs(
        &self,
        class: &str,
        children: Vec<Value>,
        wrap: impl FnOnce(Dict) -> Value,
    ) -> Result<Value> {
        let (mut children, mut pairs) = (children.into_iter(), Vec::new());
        while let Some(pair) = children.next().zip(children.next()) {
            pairs.push(pair);
        }
        let may_repeat = |key: &Value| {
            key.as_items().is_some() || key.as_dict().is_some() || matches!(key, Value::Float(_))
        };
        let mut seen = HashSet::new();
        let mut are_distinct = !self.has_data_in_keys;
        for (key, _) in pairs.iter().filter(|(key, _)| !self.has_data_in_keys && may_repeat(key)) {
            are_distinct &= seen.insert(KeyId::of(key)?);
        }
        if are_distinct {
            return Dict::from_entries(pairs).map(wrap);
        }
        let pairs = Value::list(pairs.into_iter().map(|(key, value)| Tuple::new([key, value])));
        Ok(Tuple::new([pairs]).with_class(class).into())
    }
}
