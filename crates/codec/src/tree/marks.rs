//! What a node has beside its content: which nodes are one object with it, and its attributes.
//!
//! Marks have no path, and a comparison does not look at them.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use treepack_core::{Error, Result};

use super::Value;
use super::dict::Dict;

/// Nodes with equal ties are copies of one object, as a model's tied weights are.
///
/// Each is unique in the process, so that joining the trees of two files ties nothing by accident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tie(NonZeroU64);

impl Tie {
    /// A tie that no node has yet.
    pub fn unique() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(MADE.fetch_add(1, Relaxed)))
    }

    /// A number that no other tie has.
    pub fn id(self) -> u64 {
        self.0.get()
    }
}

/// The format's `__tie__` and `__attrs__`.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    /// The same on each copy of one object.
    pub tie: Option<Tie>,
    attributes: Option<Arc<Dict>>,
}

impl Marks {
    pub(crate) const NONE: &Self = &Self { tie: None, attributes: None };

    /// Whether there is neither a tie nor an attribute.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tie.is_none() && self.attributes.is_none()
    }

    /// Python's attributes of the object, such as a tensor's `requires_grad` or a state dict's `_metadata`.
    pub fn attributes(&self) -> Option<&Dict> {
        self.attributes.as_deref()
    }

    /// Fails unless they [can be attributes](Self::can_hold).
    pub fn with_attributes(self, attributes: Dict) -> Result<Self> {
        if attributes.has_other_keys() || !attributes.iter().all(|(_, value)| Self::can_hold(value)) {
            return Err(Error::invalid("a node's attributes must have names, and cannot hold an array"));
        }
        Ok(Self { attributes: (!attributes.is_empty()).then(|| Arc::new(attributes)), ..self })
    }

    /// An attribute holds no array, since loads, snapshots and containers find arrays by their paths.
    pub fn can_hold(value: &Value) -> bool {
        !matches!(value, Value::Array(_) | Value::Unreadable(_))
            && value.children().all(|(_, child)| Self::can_hold(child))
    }
}

impl Value {
    /// The node's tie and attributes. They are empty for what plain JSON spells, which cannot have marks.
    #[inline]
    pub fn marks(&self) -> &Marks {
        match self {
            Self::Array(array) => array.marks(),
            other => other.container_marks().unwrap_or(Marks::NONE),
        }
    }

    /// Replaces the [`marks`](Self::marks). It has no effect on what plain JSON spells.
    pub fn set_marks(&mut self, marks: Marks) {
        match self {
            Self::Array(array) => array.set_marks(marks),
            other => other.container_marks_mut().into_iter().for_each(|old| *old = marks.clone()),
        }
    }

    /// Takes away the node's own tie.
    pub fn untie(&mut self) {
        if self.marks().tie.is_some() {
            self.set_marks(Marks { tie: None, ..self.marks().clone() });
        }
    }

    /// Takes away each tie that only one node has.
    pub fn drop_lone_ties(&mut self) -> Result<()> {
        let mut is_lone = HashMap::new();
        self.visit(|_, node| {
            is_lone.extend(node.marks().tie.map(|tie| (tie, !is_lone.contains_key(&tie))));
            Ok(())
        })?;
        self.visit_mut(|_, node| {
            if node.marks().tie.is_some_and(|tie| is_lone[&tie]) {
                node.untie();
            }
            Ok(())
        })
    }
}
