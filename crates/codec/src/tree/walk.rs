//! Finding nodes by path, and visiting all of them.

use std::ops::{Index, IndexMut};

use treepack_core::Result;
use treepack_core::path::{Segment, Trail, segments, unescape};

use super::Value;
use super::array::Array;
use super::nodes::CALLABLE_STATE;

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
                let Some((segment, child)) = parent.child(*next) else {
                    open.pop();
                    continue;
                };
                *next += 1;
                path.truncate(*path_len);
                path.push_str(&segment.to_string());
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

    /// Calls `visitor` on every node with its path, in the order of [`walk`](Self::walk). It spells out no path, so it
    /// is much quicker. The first error stops it, and gets the node's path.
    pub fn visit<'a>(&'a self, mut visitor: impl FnMut(&Trail<'_>, &'a Value) -> Result<()>) -> Result<()> {
        self.visit_from(&Trail::root(), &mut visitor)
    }

    fn visit_from<'a>(
        &'a self,
        trail: &Trail<'_>,
        visitor: &mut impl FnMut(&Trail<'_>, &'a Value) -> Result<()>,
    ) -> Result<()> {
        visitor(trail, self).map_err(|error| error.at(trail))?;
        self.children().try_for_each(|(segment, child)| child.visit_from(&trail.child(segment), visitor))
    }

    /// Like [`visit`](Self::visit), for changing the nodes. It goes on into the children that a node has afterwards.
    pub fn visit_mut(&mut self, mut visitor: impl FnMut(&Trail<'_>, &mut Value) -> Result<()>) -> Result<()> {
        self.visit_mut_from(&Trail::root(), &mut visitor)
    }

    pub(crate) fn visit_mut_from(
        &mut self,
        trail: &Trail<'_>,
        visitor: &mut impl FnMut(&Trail<'_>, &mut Value) -> Result<()>,
    ) -> Result<()> {
        visitor(trail, self).map_err(|error| error.at(trail))?;
        self.children_mut()
            .try_for_each(|(segment, child)| child.visit_mut_from(&trail.child(segment), visitor))
    }

    /// Like [`arrays`](Self::arrays), with no paths.
    pub fn for_each_array<'a>(&'a self, visit: &mut impl FnMut(&'a Array)) {
        match self {
            Self::Array(array) => visit(array),
            other => other.children().for_each(|(_, child)| child.for_each_array(visit)),
        }
    }

    pub(crate) fn collect_arrays<'a>(
        &'a mut self,
        is_wanted: &impl Fn(&Array) -> bool,
        arrays: &mut Vec<&'a mut Array>,
    ) {
        match self {
            Self::Array(array) => arrays.extend(Some(array).filter(|array| is_wanted(array))),
            other => other.children_mut().for_each(|(_, child)| child.collect_arrays(is_wanted, arrays)),
        }
    }

    /// The size of all the arrays' data.
    pub fn array_bytes(&self) -> u64 {
        let mut bytes = 0u64;
        self.for_each_array(&mut |array| bytes = bytes.saturating_add(array.byte_len() as u64));
        bytes
    }

    /// Like [`children`](Self::children), for changing them.
    pub fn children_mut(&mut self) -> impl Iterator<Item = (Segment<'_>, &mut Value)> {
        let (entries, items, is_state): (&mut [_], _, _) = match self {
            Self::Dict(_) | Self::Record(_) => {
                (self.as_dict_mut().map(|dict| dict.parts_mut().0).unwrap_or_default(), None, false)
            }
            Self::Callable(callable) => (&mut [], Some(std::slice::from_mut(callable.state_mut())), true),
            _ => (&mut [], self.as_items_mut(), false),
        };
        let segment =
            move |index| if is_state { Segment::Key(CALLABLE_STATE) } else { Segment::Index(index) };
        let entries = entries.iter_mut().map(|(name, child)| (Segment::Key(name), child));
        entries.chain((0..).map(segment).zip(items.unwrap_or_default()))
    }

    /// The nodes just below this one, each with the last segment of its path.
    pub fn children(&self) -> impl Iterator<Item = (Segment<'_>, &Value)> {
        (0..).map_while(|position| self.child(position))
    }

    pub(crate) fn child(&self, position: usize) -> Option<(Segment<'_>, &Value)> {
        match (self, self.as_dict()) {
            (Self::Callable(callable), _) => {
                (position == 0).then(|| (Segment::Key(CALLABLE_STATE), callable.state()))
            }
            (_, Some(dict)) => (position < dict.len())
                .then(|| dict.entry_at(position))
                .map(|(name, child)| (Segment::Key(name), child)),
            (_, None) => Some((Segment::Index(position), self.as_items()?.get(position)?)),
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
