//! A tree with its flat names split into levels, and a number for each node that says which others are like it.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::ops::Range;

use treepack::{Array, Stats, Value};
use treepack_codec::format::Tie;

/// Deeper names are not split, so that one with thousands of dots cannot use up the stack.
const MAX_SPLIT_DEPTH: usize = 32;
/// This many scalars in a row become one node, so that a huge list costs no memory here.
const MIN_RUN: usize = 100;

pub struct Node<'a> {
    /// Its part of the path, such as `/model`, `layers.` or `weight`.
    pub label: String,
    /// `None` for a prefix that some flat names share.
    pub value: Option<&'a Value>,
    /// The scalars of a list that it stands for, if there are many. `value` is then the first.
    pub run: &'a [Value],
    pub children: Vec<Node<'a>>,
    /// The positions of its arrays.
    pub arrays: Range<usize>,
    /// Equal for nodes that differ at most in the values of their scalars and the data of their arrays.
    pub form: usize,
    /// Equal if the scalars are too.
    pub content: usize,
}

pub struct Found<'a> {
    pub array: &'a Array,
    pub stats: Option<Stats>,
    /// The position of the first array that is one object with it, which may be itself.
    pub original: usize,
    pub path: String,
}

#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Text(String),
    /// With whether it is a NaN or an infinity.
    Scalar(Discriminant<Value>, bool),
    /// With whether it has NaNs and infinities, and what it is a copy of.
    Array(String, Option<(bool, bool)>, Option<usize>),
    /// Equal to no other.
    Run(*const Value),
    Parent(String, Vec<(String, usize)>),
}

/// The root, and the arrays. `stats` are in the order of [`Value::arrays`], or empty.
pub fn of<'a>(tree: &'a Value, stats: &[Option<Stats>], folds: bool) -> (Node<'a>, Vec<Found<'a>>) {
    let mut builder = Builder { folds, ..Builder::default() };
    let mut stats = stats.iter();
    tree.for_each_array(&mut |array| builder.stats.extend(stats.next().map(|&stats| (array as _, stats))));
    (builder.node(String::new(), tree, "", 0, None), builder.arrays)
}

#[derive(Default)]
struct Builder<'a> {
    folds: bool,
    stats: HashMap<*const Array, Option<Stats>>,
    arrays: Vec<Found<'a>>,
    /// By a tie, and an array's position within the node that has it.
    originals: HashMap<(Tie, usize), usize>,
    numbers: HashMap<Likeness, usize>,
}

/// The nearest tie above a node, and the position of the first array below that.
type Tied = Option<(Tie, usize)>;

impl<'a> Builder<'a> {
    fn number(&mut self, likeness: Likeness) -> usize {
        let next = self.numbers.len();
        *self.numbers.entry(likeness).or_insert(next)
    }

    fn node(&mut self, label: String, value: &'a Value, above: &str, depth: usize, tied: Tied) -> Node<'a> {
        let start = self.arrays.len();
        let tied = value.marks().tie.map(|tie| (tie, start)).or(tied);
        let summary = value.summary().to_string();
        let (form, content) = match value {
            Value::Array(array) => {
                let stats = self.stats.get(&(array as _)).copied().flatten();
                let original = tied.map_or(start, |(tie, first)| {
                    *self.originals.entry((tie, start - first)).or_insert(start)
                });
                self.arrays.push(Found { array, stats, original, path: format!("{above}{label}") });
                let faults = stats.map(|stats| (stats.nan_count() > 0, stats.infinity_count() > 0));
                let form =
                    self.number(Likeness::Array(summary, faults, (original != start).then_some(original)));
                (form, form)
            }
            _ if is_scalar(value) => {
                let whole = value.as_str().map_or(summary, |text| format!("{text:?}"));
                (self.number(kind_of(value)), self.number(Likeness::Text(whole)))
            }
            _ => {
                let path = format!("{above}{label}");
                let children = match value.as_items() {
                    Some(items) => self.items(items, &path, depth + 1, tied),
                    None => {
                        let entries = value.children().map(|(segment, child)| (segment.to_string(), child));
                        self.entries(entries.collect(), &path, depth + 1, tied)
                    }
                };
                return self.parent(label, Some(value), summary, children, start);
            }
        };
        Node {
            label,
            value: Some(value),
            run: &[],
            children: Vec::new(),
            arrays: start..self.arrays.len(),
            form,
            content,
        }
    }

    fn items(&mut self, items: &'a [Value], path: &str, depth: usize, tied: Tied) -> Vec<Node<'a>> {
        let (mut nodes, mut start) = (Vec::new(), 0);
        for run in items.chunk_by(|a, b| is_scalar(a) && kind_of(a) == kind_of(b)) {
            if self.folds && run.len() >= MIN_RUN {
                let first =
                    self.node(format!("/{{{start}..{}}}", start + run.len() - 1), &run[0], path, depth, tied);
                nodes.push(Node { run, content: self.number(Likeness::Run(run.as_ptr())), ..first });
            } else {
                nodes.extend(
                    (start..)
                        .zip(run)
                        .map(|(index, item)| self.node(format!("/{index}"), item, path, depth, tied)),
                );
            }
            start += run.len();
        }
        nodes
    }

    /// Puts the entries whose names start alike, up to a dot or a slash, under one node.
    fn entries(
        &mut self,
        entries: Vec<(String, &'a Value)>,
        path: &str,
        depth: usize,
        tied: Tied,
    ) -> Vec<Node<'a>> {
        let split = |name: &str| {
            let ends = [".", "~1"].into_iter().filter_map(|joint| Some(name.find(joint)? + joint.len()));
            ends.min().filter(|&end| end < name.len() && depth < MAX_SPLIT_DEPTH)
        };
        let prefix = |(position, (name, _)): &(usize, (String, _))| {
            split(name).map(|end| name[..end].to_owned()).ok_or(*position)
        };
        let mut nodes = Vec::new();
        for (prefix, mut members) in grouped(entries.into_iter().enumerate(), prefix) {
            let Ok(prefix) = prefix else {
                nodes.extend(
                    members.pop().map(|(_, (name, value))| self.node(name, value, path, depth, tied)),
                );
                continue;
            };
            let start = self.arrays.len();
            let rests =
                members.into_iter().map(|(_, (name, value))| (name[prefix.len()..].to_owned(), value));
            let children = self.entries(rests.collect(), &format!("{path}{prefix}"), depth + 1, tied);
            nodes.push(self.parent(prefix, None, String::new(), children, start));
        }
        nodes
    }

    fn parent(
        &mut self,
        label: String,
        value: Option<&'a Value>,
        summary: String,
        children: Vec<Node<'a>>,
        start: usize,
    ) -> Node<'a> {
        let [form, content] = [|node: &Node<'_>| node.form, |node: &Node<'_>| node.content].map(|number| {
            let children = children.iter().map(|child| (child.label.clone(), number(child)));
            self.number(Likeness::Parent(summary.clone(), children.collect()))
        });
        Node { label, value, run: &[], children, arrays: start..self.arrays.len(), form, content }
    }
}

fn is_scalar(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::String(_))
}

fn kind_of(scalar: &Value) -> Likeness {
    Likeness::Scalar(discriminant(scalar), scalar.as_f64().is_some_and(|float| !float.is_finite()))
}

/// The groups are in the order of their first members.
pub fn grouped<T, K: Clone + Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut positions) = (Vec::<(K, Vec<T>)>::new(), HashMap::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(item);
    }
    groups
}
