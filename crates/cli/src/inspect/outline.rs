//! What a person is shown of a tree: its subtrees' sizes, with numbered siblings that are alike folded into one.

use std::collections::HashSet;

use indicatif::HumanCount;
use treepack::{Stats, Value};
use treepack_core::text::Printable;

use super::counted;
use super::nodes::{self, Found, Node, grouped};

/// The fewest siblings that are folded, and the fewest if their scalars differ.
const MIN_FOLD: usize = 3;
const MIN_UNEQUAL_FOLD: usize = 11;

/// One node, or several that are folded. The figures are those of all of them together.
pub struct Line {
    /// Its part of the path, with control characters escaped.
    pub label: String,
    pub description: String,
    /// Whether it is a list, a dict or a prefix of flat names, all of which the paths below it show.
    pub is_plain: bool,
    pub is_prefix: bool,
    /// How many are folded.
    pub nodes: usize,
    pub arrays: usize,
    pub bytes: u64,
    /// The arrays' elements, with tied arrays counted once.
    pub parameters: u64,
    /// For an array: those of each that is folded, with its count of elements.
    pub stats: Vec<(Stats, usize)>,
    pub children: Vec<Line>,
}

/// Nodes of one form that share a line, in the tree's order.
type Fold<'a> = Vec<&'a Node<'a>>;

impl Line {
    /// `stats` are in the order of [`Value::arrays`], or empty.
    pub fn of(tree: &Value, stats: &[Option<Stats>], folds: bool) -> Self {
        let (root, arrays) = nodes::of(tree, stats, folds);
        Self::of_fold("", &[&root], &arrays, folds)
    }

    pub fn counted_parameters(&self) -> String {
        format!("{} parameter{}", HumanCount(self.parameters), if self.parameters == 1 { "" } else { "s" })
    }

    fn of_fold(label: &str, fold: &[&Node<'_>], all: &[Found<'_>], folds: bool) -> Self {
        let (first, arrays) = (fold[0], || fold.iter().flat_map(|node| &all[node.arrays.clone()]));
        let mut seen = HashSet::new();
        let is_counted = |found: &&Found<'_>| {
            !matches!(found.array.hint(), Some("bytes" | "pickle")) && seen.insert(found.original)
        };
        let column = |(position, child): (usize, &Node<'_>)| {
            (child.label.clone(), fold.iter().map(|node| &node.children[position]).collect())
        };
        let mut children = Vec::from_iter(first.children.iter().enumerate().map(column));
        if folds {
            children = folded(folded(children, Which::First), Which::Last);
        }
        let is_array = first.value.and_then(Value::as_array).is_some();
        Self {
            label: Printable(label).to_string(),
            description: describe(fold, all),
            is_plain: matches!(first.value, None | Some(Value::List(_) | Value::Dict(_))),
            is_prefix: first.value.is_none(),
            nodes: fold.len(),
            arrays: arrays().count(),
            bytes: arrays().fold(0, |sum, found| sum.saturating_add(found.array.byte_len() as u64)),
            parameters: arrays()
                .filter(is_counted)
                .fold(0, |sum, found| sum.saturating_add(found.array.len() as u64)),
            stats: arrays()
                .take_while(|_| is_array)
                .filter_map(|found| Some((found.stats?, found.array.len())))
                .collect(),
            children: children.iter().map(|(label, fold)| Self::of_fold(label, fold, all, folds)).collect(),
        }
    }
}

fn describe(fold: &[&Node<'_>], all: &[Found<'_>]) -> String {
    let first = fold[0];
    let times = if fold.len() > 1 { format!("{} x ", fold.len()) } else { String::new() };
    let summary = |value: &Value| value.summary().to_string();
    let several = |count: usize, values: &mut dyn Iterator<Item = &Value>| {
        format!("{count} values: {}, ...", Vec::from_iter(values.take(3).map(summary)).join(", "))
    };
    let text = match first.value {
        Some(Value::Array(array)) => match all[first.arrays.start].original {
            original if original == first.arrays.start => format!("{array:?}"),
            original => format!("{array:?}, tied to {}", all[original].path),
        },
        None | Some(Value::List(_) | Value::Dict(_)) if !first.arrays.is_empty() => {
            counted(first.arrays.len(), "array")
        }
        _ if !first.run.is_empty() => several(first.run.len(), &mut first.run.iter()),
        _ if first.children.is_empty() && fold.iter().any(|node| node.content != first.content) => {
            return several(fold.len(), &mut fold.iter().filter_map(|node| node.value));
        }
        other => other.map(summary).unwrap_or_default(),
    };
    format!("{times}{}", Printable(&text))
}

/// Which of a label's numbers counts the layers: the first in `3_fc1`, and the last in `conv2d_3`.
#[derive(Clone, Copy)]
enum Which {
    First,
    Last,
}

/// Joins the siblings that are alike, and whose labels differ only in a number.
fn folded<'a>(siblings: Vec<(String, Fold<'a>)>, which: Which) -> Vec<(String, Fold<'a>)> {
    type Member<'a> = (usize, (String, Fold<'a>));
    let parts =
        |(_, (label, fold)): &Member<'a>| numbered(&fold[0].label, which).filter(|_| *label == fold[0].label);
    let family = |member: &Member<'a>| {
        let (position, (_, fold)) = member;
        parts(member).map(|(before, _, after)| (before, after, fold[0].form)).ok_or(*position)
    };
    let contents = |(_, (_, fold)): &Member<'a>| Vec::from_iter(fold.iter().map(|node| node.content));
    let mut lines = Vec::new();
    for (_, members) in grouped(siblings.into_iter().enumerate(), family) {
        let groups = match members.len() {
            MIN_UNEQUAL_FOLD.. => vec![members],
            _ => grouped(members, contents).into_iter().map(|(_, equal)| equal).collect(),
        };
        for group in groups {
            let Some((before, _, after)) = parts(&group[0]).filter(|_| group.len() >= MIN_FOLD) else {
                lines.extend(group);
                continue;
            };
            let numbers = ranges(group.iter().filter_map(parts).map(|(_, number, _)| number).collect());
            let (position, fold) = (group[0].0, group.into_iter().flat_map(|(_, (_, fold))| fold).collect());
            lines.push((position, (format!("{before}{{{numbers}}}{after}"), fold)));
        }
    }
    lines.sort_by_key(|(position, _)| *position);
    lines.into_iter().map(|(_, line)| line).collect()
}

/// A number with the digits that spell it, which may start with zeros.
type Number<'a> = (u64, &'a str);

/// A number in the label, and the text on either side. The digit of an escape such as `~1` is none.
fn numbered(label: &str, which: Which) -> Option<(&str, Number<'_>, &str)> {
    let is_digit = |at: usize| label.as_bytes()[at].is_ascii_digit() && !label[..at].ends_with('~');
    let mut starts = (0..label.len()).filter(|&at| is_digit(at) && (at == 0 || !is_digit(at - 1)));
    let start = if let Which::First = which { starts.next() } else { starts.next_back() }?;
    let end = (start..label.len()).find(|&at| !is_digit(at)).unwrap_or(label.len());
    let digits = &label[start..end];
    Some((&label[..start], (digits.parse().ok()?, digits), &label[end..]))
}

/// As a shell spells them: `0..5`, `0..10..2`, or several with commas.
fn ranges(mut numbers: Vec<Number<'_>>) -> String {
    numbers.sort_unstable();
    let (mut parts, mut rest) = (Vec::new(), &numbers[..]);
    while let [(first, text), others @ ..] = rest {
        let step = others.first().map_or(0, |(second, _)| second - first);
        let steps = rest.windows(2).take_while(|pair| step > 0 && pair[1].0 - pair[0].0 == step).count();
        let (part, taken) = match (steps, step) {
            (0 | 1, _) => ((*text).to_owned(), 1),
            (_, 1) => (format!("{text}..{}", rest[steps].1), steps + 1),
            _ => (format!("{text}..{}..{step}", rest[steps].1), steps + 1),
        };
        parts.push(part);
        rest = &rest[taken..];
    }
    parts.join(",")
}
