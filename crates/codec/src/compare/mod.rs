//! Comparing two trees, and listing every difference at once.

mod arrays;

use std::fmt::Display;

use treepack_core::dtype::Number;
use treepack_core::path::{Segment, Trail};
use treepack_core::{Difference, DifferenceKind, Error, Result};

use self::arrays::{Tolerance, compare_data};
use crate::tree::{
    Array, Callable, Dict, KeyId, ORDERED_DICT_CLASS, Objects, Record, Summary, Tagged, Tuple, Value,
};

/// What comparing two trees found.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    differences: Vec<Difference>,
    tolerated: Vec<Difference>,
    /// The positions of the differences that are not in the values.
    of_types: Vec<usize>,
}

impl Comparison {
    /// Whether there are no [`differences`](Self::differences).
    pub fn is_same(&self) -> bool {
        self.differences.is_empty()
    }

    /// Everything that differs by more than the tolerance, in the first tree's order.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    /// The numbers and arrays that differ, but within the tolerance.
    pub fn tolerated(&self) -> &[Difference] {
        &self.tolerated
    }

    /// Without the differences in the containers' classes and order, and in the arrays' frameworks and devices.
    #[must_use]
    pub fn values_only(self) -> Self {
        let numbered = self.differences.into_iter().enumerate();
        let kept = numbered.filter(|(position, _)| self.of_types.binary_search(position).is_err());
        Self {
            differences: kept.map(|(_, each)| each).collect(),
            tolerated: self.tolerated,
            of_types: Vec::new(),
        }
    }
}

impl Value {
    /// Lists every difference from `other`, reading arrays a chunk at a time.
    ///
    /// Numbers are compared by their bits: NaN equals itself, `0.0` differs from `-0.0` and `1` from
    /// `1.0`. The order of keys counts only in ordered dicts.
    pub fn compare(&self, other: &Value) -> Result<Comparison> {
        Comparer::run(self, other, None, false)
    }

    /// Like [`compare`](Self::compare), but floats and the elements of numeric arrays are the same when
    /// `|a - b| <= atol + rtol * |b|`, with `b` from `other`, or when both are NaN.
    pub fn compare_within(&self, other: &Value, rtol: f64, atol: f64) -> Result<Comparison> {
        if !(rtol >= 0.0 && atol >= 0.0) {
            return Err(Error::invalid(format_args!("tolerances must be 0 or more, not {rtol} and {atol}")));
        }
        Comparer::run(self, other, Some(Tolerance { rtol, atol }), false)
    }

    pub(crate) fn first_difference(&self, other: &Value) -> Result<Option<Difference>> {
        Ok(Comparer::run(self, other, None, true)?.differences.into_iter().next())
    }
}

struct Comparer {
    tolerance: Option<Tolerance>,
    stop_at_first: bool,
    found: Comparison,
}

impl Comparer {
    fn run(a: &Value, b: &Value, tolerance: Option<Tolerance>, stop_at_first: bool) -> Result<Comparison> {
        let mut comparer = Self { tolerance, stop_at_first, found: Comparison::default() };
        comparer.nodes(a, b, &Trail::root())?;
        Ok(comparer.found)
    }

    fn note(&mut self, trail: &Trail<'_>, kind: DifferenceKind, description: impl Display) {
        self.found.differences.push(Difference::new(trail, kind, description));
    }

    fn note_both(&mut self, trail: &Trail<'_>, kind: DifferenceKind, a: &Value, b: &Value) {
        self.note(trail, kind, format_args!("{} against {}", Summary(a), Summary(b)));
    }

    fn note_types(&mut self, trail: &Trail<'_>, a: &Value, b: &Value) {
        self.found.of_types.push(self.found.differences.len());
        self.note_both(trail, DifferenceKind::Node, a, b);
    }

    fn note_data(
        &mut self,
        trail: &Trail<'_>,
        description: impl Display,
        error: Option<f64>,
        tolerated: bool,
    ) {
        let difference = Difference::new(trail, DifferenceKind::Data, description).with_largest_error(error);
        if tolerated { &mut self.found.tolerated } else { &mut self.found.differences }.push(difference);
    }

    fn nodes(&mut self, a: &Value, b: &Value, trail: &Trail<'_>) -> Result<()> {
        match (a, b) {
            (Value::Null, Value::Null) => {}
            (Value::Bool(x), Value::Bool(y)) if x == y => {}
            (Value::Int(x), Value::Int(y)) if x == y => {}
            (Value::String(x), Value::String(y)) if x == y => {}
            (Value::Float(x), Value::Float(y)) if x.to_bits() == y.to_bits() => {}
            (Value::Bool(_), Value::Bool(_))
            | (Value::Int(_), Value::Int(_))
            | (Value::String(_), Value::String(_)) => {
                self.note_both(trail, DifferenceKind::Data, a, b);
            }
            (Value::Float(x), Value::Float(y)) => {
                let (error, tolerated) = Tolerance::judge(self.tolerance, Number::Real(*x), Number::Real(*y));
                self.note_data(trail, format_args!("{x:?} against {y:?}"), Some(error), tolerated);
            }
            (Value::Array(x), Value::Array(y)) => self.arrays((a, x), (b, y), trail)?,
            _ => self.containers(a, b, trail)?,
        }
        Ok(())
    }

    fn arrays(
        &mut self,
        (a, x): (&Value, &Array),
        (b, y): (&Value, &Array),
        trail: &Trail<'_>,
    ) -> Result<()> {
        if x.dtype() != y.dtype() || (x.shape() == y.shape() && x.byte_len() != y.byte_len()) {
            self.note_both(trail, DifferenceKind::DType, a, b);
        } else if x.shape() != y.shape() {
            self.note_both(trail, DifferenceKind::Shape, a, b);
        } else {
            if (x.placement(), x.hint()) != (y.placement(), y.hint()) {
                self.note_types(trail, a, b);
            }
            if x.awaited_turn() != y.awaited_turn() {
                self.note(trail, DifferenceKind::Data, "another array");
            } else if x.awaited_turn().is_none()
                && let Some(found) = compare_data(x, y, self.tolerance)?
            {
                self.note_data(trail, &found, found.largest_error(), found.is_tolerated());
            }
        }
        Ok(())
    }

    fn containers(&mut self, a: &Value, b: &Value, trail: &Trail<'_>) -> Result<()> {
        let (label_a, label_b) = (label(a), label(b));
        let is_container = |node: &Value| node.as_dict().is_some() || node.as_items().is_some();
        let same_kind = match (a, b) {
            (Value::Callable(_), Value::Callable(_)) => true,
            _ => is_container(a) && is_container(b) && a.as_dict().is_some() == b.as_dict().is_some(),
        };
        // An empty node, or a function, has nothing but its label.
        if same_kind && label_a != label_b && is_container(a) && a.child(0).is_some() {
            self.note_types(trail, a, b);
        } else if !same_kind || label_a != label_b {
            self.note_both(trail, DifferenceKind::Node, a, b);
        }
        if let (Some(x), Some(y)) = (a.as_dict(), b.as_dict()) {
            let is_ordered =
                |node: &Value| matches!(node, Value::Record(record) if record.class() == ORDERED_DICT_CLASS);
            self.dicts(x, y, is_ordered(a) && is_ordered(b), trail)?;
        } else if same_kind {
            for position in 0.. {
                let (x, y) = (a.child(position), b.child(position));
                let Some((segment, _)) = x.or(y) else { break };
                self.children(x.map(|child| child.1), y.map(|child| child.1), &trail.child(segment))?;
            }
        }
        Ok(())
    }

    fn dicts(&mut self, a: &Dict, b: &Dict, ordered: bool, trail: &Trail<'_>) -> Result<()> {
        // A name can depend on the order of the keys, so keys that are not strings pair by what they are.
        let other_keys_of_b = b.other_key_positions()?;
        let (mut paired, mut previous, mut in_order) = (vec![false; b.len()], None, true);
        for (position, (name, child)) in a.iter().enumerate() {
            if self.stop_at_first && !self.found.is_same() {
                return Ok(());
            }
            let partner = match a.other_key(position) {
                Some(key) => other_keys_of_b.get(&KeyId::of(key)?).copied(),
                None => {
                    b.position_or_search(position, name).filter(|&partner| b.other_key(partner).is_none())
                }
            };
            if let Some(partner) = partner {
                paired[partner] = true;
                in_order &= previous.replace(partner) < Some(partner);
            }
            self.children(
                Some(child),
                partner.map(|partner| b.entry_at(partner).1),
                &trail.child(Segment::Key(name)),
            )?;
        }
        for ((name, child), _) in b.iter().zip(paired).filter(|(_, paired)| !paired) {
            self.children(None, Some(child), &trail.child(Segment::Key(name)))?;
        }
        if ordered && !in_order {
            self.found.of_types.push(self.found.differences.len());
            self.note(trail, DifferenceKind::Order, "the keys are in another order");
        }
        Ok(())
    }

    fn children(&mut self, a: Option<&Value>, b: Option<&Value>, trail: &Trail<'_>) -> Result<()> {
        match (a, b) {
            _ if self.stop_at_first && !self.found.is_same() => {}
            (Some(a), Some(b)) => self.nodes(a, b, trail)?,
            (Some(a), None) => {
                self.note(trail, DifferenceKind::Missing, format_args!("only in the first: {}", Summary(a)))
            }
            (None, Some(b)) => {
                self.note(
                    trail,
                    DifferenceKind::Unexpected,
                    format_args!("only in the second: {}", Summary(b)),
                );
            }
            (None, None) => {}
        }
        Ok(())
    }
}

/// All that a container is besides its children. Lists and dicts have nothing.
fn label(node: &Value) -> Option<impl PartialEq> {
    let is_dict =
        matches!(node, Value::Dict(_)) || matches!(node, Value::Record(record) if record.is_plain_dict());
    Tagged::of(node).filter(|_| !is_dict).map(|node| node.label())
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        matches!(self.first_difference(other), Ok(None))
    }
}

macro_rules! equal_as_values {
    ($($node:ty)*) => {$(
        impl PartialEq for $node {
            fn eq(&self, other: &Self) -> bool {
                Value::from(self.clone()) == Value::from(other.clone())
            }
        }
    )*};
}

equal_as_values!(Array Callable Dict Objects Record Tuple);
