//! Keeping only the parts of a tree that patterns name.

use std::borrow::Cow;
use std::collections::HashMap;

use treepack_core::path::{segments, unescape};
use treepack_core::text::Excerpt;
use treepack_core::{Error, ErrorKind, Result};

use crate::tree::{CALLABLE_STATE, Value};

impl Value {
    /// Keeps only the nodes that the patterns name, each with all that is below it. Reads no array.
    ///
    /// A pattern is a [path](Self::get) in which `*` matches any characters within one key or index,
    /// and a segment `**` any number of levels. Other entries leave their dicts and records; other items
    /// of lists and tuples become [`Value::Null`], so that paths still hold. A pattern that matches
    /// nothing is an error, and no patterns keep nothing.
    pub fn select(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Value> {
        let patterns: Vec<_> = patterns.into_iter().collect();
        let unmatched = self.keep_matches(&patterns);
        if unmatched.is_empty() { Ok(self) } else { Err(nothing_matches(&unmatched)) }
    }

    /// Like [`select`](Self::select), but returns the patterns that match nothing.
    pub fn keep_matches<'a>(&mut self, patterns: &'a [impl AsRef<str>]) -> Vec<&'a str> {
        let mut selection = Selection::of(patterns);
        let start = selection.skipping_levels(vec![0]);
        if !selection.prune(self, &start, false) && self.as_dict().is_none() && self.child(0).is_none() {
            *self = Value::Null;
        }
        selection.unmatched()
    }
}

/// The error for patterns that [`Value::keep_matches`] returned.
pub fn nothing_matches(patterns: &[&str]) -> Error {
    let patterns: Vec<_> = patterns.iter().map(|pattern| Excerpt(pattern).to_string()).collect();
    Error::mismatch(format_args!("nothing in the tree matches {}", patterns.join(" or ")))
}

/// For each path, whether the patterns select it or something above it.
pub fn is_selected(patterns: &[String], paths: &[String]) -> Vec<bool> {
    let mut selection = Selection::of(patterns);
    paths.iter().map(|path| selection.has(path)).collect()
}

/// The patterns as one tree of segments, so that a long list of plain paths costs one look-up a key.
pub(crate) struct Selection<'a> {
    states: Vec<State<'a>>,
    /// Each pattern, and the state in which it ends.
    ends: Vec<(&'a str, usize)>,
}

/// Where some segments lead, and the states that one more leads to.
#[derive(Default)]
struct State<'a> {
    by_name: HashMap<Cow<'a, str>, usize>,
    /// By the literal parts between the stars.
    by_parts: HashMap<Vec<Cow<'a, str>>, usize>,
    any_levels: Option<usize>,
    /// The last segment was `**`, so any name leads back here.
    repeats: bool,
    ends_a_pattern: bool,
    is_reached: bool,
}

fn parts_match(parts: &[Cow<'_, str>], name: &str) -> bool {
    let [first, middle @ .., last] = parts else { return false };
    let inside = name.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
    inside
        .and_then(|inside| middle.iter().try_fold(inside, |rest, part| Some(rest.split_once(&**part)?.1)))
        .is_some()
}

impl<'a> Selection<'a> {
    pub fn of(patterns: &'a [impl AsRef<str>]) -> Self {
        let mut selection = Self { states: vec![State::default()], ends: Vec::new() };
        selection.ends =
            patterns.iter().map(|pattern| (pattern.as_ref(), selection.add(pattern.as_ref()))).collect();
        selection
    }

    /// The patterns that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<&'a str> {
        self.ends.iter().filter(|&&(_, end)| !self.states[end].is_reached).map(|&(text, _)| text).collect()
    }

    /// Whether the node at `path` is selected, or is below one that is.
    pub fn has(&mut self, path: &str) -> bool {
        let mut active = self.skipping_levels(vec![0]);
        let mut is_selected = self.reach(&active);
        for segment in segments(path) {
            active = self.advance(&active, &unescape(segment));
            is_selected |= self.reach(&active);
        }
        is_selected
    }

    /// Whether a pattern ends in one of these states.
    fn reach(&mut self, active: &[usize]) -> bool {
        active.iter().for_each(|&state| self.states[state].is_reached = true);
        active.iter().any(|&state| self.states[state].ends_a_pattern)
    }

    /// Returns the state in which the pattern ends.
    fn add(&mut self, pattern: &'a str) -> usize {
        let end = segments(pattern).fold(0, |from, segment| {
            let (new, state) = (self.states.len(), &mut self.states[from]);
            let next = *match segment {
                "**" => state.any_levels.get_or_insert(new),
                _ if segment.contains('*') => {
                    state.by_parts.entry(segment.split('*').map(unescape).collect()).or_insert(new)
                }
                _ => state.by_name.entry(unescape(segment)).or_insert(new),
            };
            self.states.extend((next == new).then(|| State { repeats: segment == "**", ..State::default() }));
            next
        });
        self.states[end].ends_a_pattern = true;
        end
    }

    /// Adds the states reached by letting `**` match no level.
    fn skipping_levels(&self, mut active: Vec<usize>) -> Vec<usize> {
        let mut index = 0;
        while let Some(&state) = active.get(index) {
            active.extend(self.states[state].any_levels);
            index += 1;
        }
        active.sort_unstable();
        active.dedup();
        active
    }

    fn advance(&self, active: &[usize], name: &str) -> Vec<usize> {
        let mut next = Vec::new();
        for &from in active {
            let state = &self.states[from];
            next.extend(state.repeats.then_some(from));
            next.extend(state.by_name.get(name));
            next.extend(
                state.by_parts.iter().filter(|(parts, _)| parts_match(parts, name)).map(|(_, &to)| to),
            );
        }
        self.skipping_levels(next)
    }

    /// Says whether anything of `node` is kept. Inside a selected node it only notes what else matches.
    fn prune(&mut self, node: &mut Value, active: &[usize], mut selected: bool) -> bool {
        if active.is_empty() {
            return selected;
        }
        selected |= self.reach(active);
        // What is damaged may have held a match.
        let mut any_kept =
            selected || node.check_readable().is_err_and(|error| error.kind() != ErrorKind::Unsupported);
        let mut keep = |name: &str, child: &mut Value| {
            let kept = self.prune(child, &self.advance(active, name), selected);
            if !kept {
                *child = Value::Null;
            }
            any_kept |= kept;
            kept
        };
        if let Some(dict) = node.as_dict_mut() {
            dict.retain(keep);
        } else if let Value::Callable(callable) = node {
            keep(CALLABLE_STATE, callable.state_mut());
        } else {
            for (index, item) in node.as_items_mut().into_iter().flatten().enumerate() {
                keep(itoa::Buffer::new().format(index), item);
            }
        }
        any_kept
    }
}
