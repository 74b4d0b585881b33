//! What a node has beside its content: which nodes are one object with it, and its attributes.
//!
//! Marks have no path, and a comparison does not look at them.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Dict, Value};
use crate::error::{Error, Result};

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
    #[allow(missing_docs)]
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
        value.as_array().is_none() && value.children().all(|(_, child)| Self::can_hold(child))
    }
}

impl Value {
    /// Empty for what plain JSON spells, which cannot have marks.
    #[doc(hidden)]
    #[inline]
    pub fn marks(&self) -> &Marks {
        match self {
            Self::Array(array) => array.marks(),
            other => other.container_marks().unwrap_or(Marks::NONE),
        }
    }

    /// It has no effect on what plain JSON spells.
    #[doc(hidden)]
    pub fn set_marks(&mut self, marks: Marks) {
        match self {
            Self::Array(array) => array.set_marks(marks),
            other => other.container_marks_mut().into_iter().for_each(|old| *old = marks.clone()),
        }
    }

    /// Takes away the node's own tie.
    #[doc(hidden)]
    pub fn untie(&mut self) {
        if self.marks().tie.is_some() {
            self.set_marks(Marks { tie: None, ..self.marks().clone() });
        }
    }

    /// Takes away each tie that only one node has.
    #[doc(hidden)]
    pub fn drop_lone_ties(&mut self) -> Result<()> {
        fn count(node: &Value, counts: &mut HashMap<Tie, usize>) {
            node.marks().tie.into_iter().for_each(|tie| *counts.entry(tie).or_default() += 1);
            node.children().for_each(|(_, child)| count(child, counts));
        }
        fn prune(node: &mut Value, counts: &HashMap<Tie, usize>) -> Result<()> {
            if node.marks().tie.is_some_and(|tie| counts[&tie] == 1) {
                node.untie();
            }
            node.try_children_mut(|_, child| prune(child, counts))
        }
        let mut counts = HashMap::new();
        count(self, &mut counts);
        prune(self, &counts)
    }
}
