//! Finding nodes by path, visiting all of them, and working on all of a tree's arrays.

use std::ops::{Index, IndexMut};

use super::{CALLABLE_STATE, Dict, Value};
use crate::array::{Array, load_all, verify_all};
use crate::error::Result;
use crate::limits::{Budget, Limits};
use crate::path::{Step, segments, unescape};

impl Value {
    /// The node at `path`, such as `/opt_state/0/mu`.
    ///
    /// The first slash is optional, and `""` is the root. In a key, `~1` is a slash, `~0` a tilde and
    /// `~2` a star.
    pub fn get(&self, path: &str) -> Option<&Value> {
        segments(path).try_fold(self, |node, segment| match (node, &*unescape(segment)) {
            (Self::Callable(callable), CALLABLE_STATE) => Some(callable.state()),
            (Self::Dict(_) | Self::Record(_), name) => node.as_dict()?.get(name),
            (_, name) => node.as_items()?.get(parse_index(name)?),
        })
    }

    /// Like [`get`](Self::get), for changing the node.
    pub fn get_mut(&mut self, path: &str) -> Option<&mut Value> {
        segments(path).try_fold(self, |node, segment| match (node, &*unescape(segment)) {
            (Self::Callable(callable), CALLABLE_STATE) => Some(callable.state_mut()),
            (node @ (Self::Dict(_) | Self::Record(_)), name) => node.as_dict_mut()?.get_mut(name),
            (node, name) => node.as_items_mut()?.get_mut(parse_index(name)?),
        })
    }

    /// Every node with its path, in the document's order, parents before their children.
    pub fn walk(&self) -> impl Iterator<Item = (String, &Value)> {
        let mut path = String::new();
        // For each open container: its next child, and the length of its own path.
        let mut open = vec![(self, 0, 0)];
        let descendants = std::iter::from_fn(move || {
            loop {
                let (parent, next, path_len) = open.last_mut()?;
                let Some((step, child)) = parent.child(*next) else {
                    open.pop();
                    continue;
                };
                *next += 1;
                path.truncate(*path_len);
                path.push_str(&step.to_string());
                open.push((child, 0, path.len()));
                return Some((path.clone(), child));
            }
        });
        std::iter::once((String::new(), self)).chain(descendants)
    }

    /// Every array with its path, in the document's order.
    pub fn arrays(&self) -> impl Iterator<Item = (String, &Array)> {
        self.walk().filter_map(|(path, node)| Some((path, node.as_array()?)))
    }

    /// Reads into memory every array that is still in a file. On failure the tree is unchanged.
    pub fn load(&mut self) -> Result<()> {
        self.load_limited(&Limits::new())
    }

    #[doc(hidden)]
    pub fn load_limited(&mut self, limits: &Limits) -> Result<()> {
        self.load_within(&mut limits.budget())
    }

    /// Reads every array that is still in a file and checks its checksum, keeping none of them.
    pub fn verify(&self) -> Result<()> {
        let mut sources = Vec::new();
        self.for_each_array(&mut |array| sources.extend((!array.is_loaded()).then(|| array.source())));
        verify_all(&sources)
    }

    pub(crate) fn load_within(&mut self, budget: &mut Budget) -> Result<()> {
        let mut lazy = Vec::new();
        self.collect_arrays(&|array| !array.is_loaded(), &mut lazy);
        if lazy.is_empty() {
            return Ok(());
        }
        budget.spend(lazy.iter().fold(0, |total, array| total.saturating_add(array.byte_len())))?;
        load_all(&mut lazy)
    }

    pub(crate) fn collect_arrays<'a>(
        &'a mut self,
        is_wanted: &impl Fn(&Array) -> bool,
        arrays: &mut Vec<&'a mut Array>,
    ) {
        let mut collect = |child: &'a mut Value| child.collect_arrays(is_wanted, arrays);
        match self {
            Self::Array(array) => arrays.extend(Some(array).filter(|array| is_wanted(array))),
            Self::Callable(callable) => collect(callable.state_mut()),
            Self::Dict(dict) => dict.iter_mut().for_each(|(_, child)| collect(child)),
            Self::Record(record) => record.fields_mut().iter_mut().for_each(|(_, child)| collect(child)),
            other => other.as_items_mut().into_iter().flatten().for_each(collect),
        }
    }

    /// Quicker than [`arrays`](Self::arrays), which spells out every path.
    #[doc(hidden)]
    pub fn for_each_array<'a>(&'a self, visit: &mut impl FnMut(&'a Array)) {
        match self {
            Self::Array(array) => visit(array),
            other => other.children().for_each(|(_, child)| child.for_each_array(visit)),
        }
    }

    pub(crate) fn array_bytes(&self) -> u64 {
        let mut bytes = 0u64;
        self.for_each_array(&mut |array| bytes = bytes.saturating_add(array.byte_len() as u64));
        bytes
    }

    /// Visits each child, until one fails. The error gets the child's place.
    #[doc(hidden)]
    pub fn try_children_mut<'a>(
        &'a mut self,
        mut visit: impl FnMut(Step<'_>, &'a mut Value) -> Result<()>,
    ) -> Result<()> {
        let mut visit = |step: Step<'_>, child| visit(step, child).map_err(|error| error.within(step));
        match self {
            Self::Callable(callable) => visit(Step::Key(CALLABLE_STATE), callable.state_mut()),
            Self::Dict(_) | Self::Record(_) => self
                .as_dict_mut()
                .into_iter()
                .flat_map(Dict::iter_mut)
                .try_for_each(|(name, child)| visit(Step::Key(name), child)),
            _ => (0..)
                .zip(self.as_items_mut().unwrap_or_default())
                .try_for_each(|(index, child)| visit(Step::Index(index), child)),
        }
    }

    pub(crate) fn children(&self) -> impl Iterator<Item = (Step<'_>, &Value)> {
        (0..).map_while(|position| self.child(position))
    }

    pub(crate) fn child(&self, position: usize) -> Option<(Step<'_>, &Value)> {
        match (self, self.as_dict()) {
            (Self::Callable(callable), _) => {
                (position == 0).then(|| (Step::Key(CALLABLE_STATE), callable.state()))
            }
            (_, Some(dict)) => (position < dict.len())
                .then(|| dict.entry_at(position))
                .map(|(name, child)| (Step::Key(name), child)),
            (_, None) => Some((Step::Index(position), self.as_items()?.get(position)?)),
        }
    }
}

/// Only the plain spelling, so that each node has one path.
fn parse_index(name: &str) -> Option<usize> {
    name.parse().ok().filter(|_| name == "0" || !name.starts_with(['0', '+']))
}

impl Index<&str> for Value {
    type Output = Value;

    #[track_caller]
    fn index(&self, path: &str) -> &Value {
        let Some(node) = self.get(path) else { panic!("the tree has nothing at {path:?}") };
        node
    }
}

impl IndexMut<&str> for Value {
    #[track_caller]
    fn index_mut(&mut self, path: &str) -> &mut Value {
        let Some(node) = self.get_mut(path) else { panic!("the tree has nothing at {path:?}") };
        node
    }
}
