//! Keeping only the parts of a tree that patterns name.

use std::borrow::Cow;

use super::{CALLABLE_STATE, Value};
use crate::error::{Error, Excerpt, Result};
use crate::path::{segments, unescape};

impl Value {
    /// Keeps only the nodes that the patterns name, each with all that is below it. Reads no array.
    ///
    /// A pattern is a [path](Self::get) in which `*` matches any characters within one key or index,
    /// and a segment `**` any number of levels. Other entries leave their dicts and records; other items
    /// of lists and tuples become [`Value::Null`], so that paths still hold. A pattern that matches
    /// nothing is an error.
    pub fn select(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Value> {
        let texts: Vec<_> = patterns.into_iter().collect();
        let patterns: Vec<Vec<_>> =
            texts.iter().map(|text| segments(text.as_ref()).map(Segment::parse).collect()).collect();
        let mut selection = Selection { matched: vec![false; patterns.len()], patterns: &patterns };
        let start = selection.skipping_levels((0..patterns.len()).map(|pattern| (pattern, 0)).collect());
        selection.prune(&mut self, &start, false);

        let unmatched = texts.iter().zip(selection.matched).filter(|(_, matched)| !matched);
        let unmatched: Vec<_> = unmatched.map(|(text, _)| Excerpt(text.as_ref()).to_string()).collect();
        if unmatched.is_empty() {
            Ok(self)
        } else {
            Err(Error::mismatch(format_args!("nothing in the tree matches {}", unmatched.join(" or "))))
        }
    }
}

enum Segment<'a> {
    AnyLevels,
    /// The literal parts between the stars.
    Name(Vec<Cow<'a, str>>),
}

impl<'a> Segment<'a> {
    fn parse(segment: &'a str) -> Self {
        if segment == "**" { Self::AnyLevels } else { Self::Name(segment.split('*').map(unescape).collect()) }
    }
}

fn name_matches(parts: &[Cow<'_, str>], name: &str) -> bool {
    let [first, middle @ .., last] = parts else { return parts.first().is_some_and(|only| only == name) };
    let inside = name.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
    inside
        .and_then(|inside| middle.iter().try_fold(inside, |rest, part| Some(rest.split_once(&**part)?.1)))
        .is_some()
}

/// A pattern, and how many of its segments the path so far has used.
type State = (usize, usize);

struct Selection<'a> {
    patterns: &'a [Vec<Segment<'a>>],
    matched: Vec<bool>,
}

impl Selection<'_> {
    /// Adds the states reached by letting `**` match no level.
    fn skipping_levels(&self, mut states: Vec<State>) -> Vec<State> {
        for index in 0..states.len() {
            let (pattern, mut used) = states[index];
            while let Some(Segment::AnyLevels) = self.patterns[pattern].get(used) {
                used += 1;
                states.push((pattern, used));
            }
        }
        states.sort_unstable();
        states.dedup();
        states
    }

    fn step(&self, states: &[State], name: &str) -> Vec<State> {
        let advance = |&(pattern, used): &State| match self.patterns[pattern].get(used)? {
            Segment::AnyLevels => Some((pattern, used)),
            Segment::Name(parts) => name_matches(parts, name).then_some((pattern, used + 1)),
        };
        self.skipping_levels(states.iter().filter_map(advance).collect())
    }

    /// Says whether anything of `node` is kept. Inside a selected node it only notes what else matches.
    fn prune(&mut self, node: &mut Value, states: &[State], mut selected: bool) -> bool {
        if states.is_empty() {
            return selected;
        }
        for &(pattern, used) in states {
            if used == self.patterns[pattern].len() {
                (self.matched[pattern], selected) = (true, true);
            }
        }
        let mut any_kept = selected;
        let mut keep = |name: &str, child: &mut Value| {
            let kept = self.prune(child, &self.step(states, name), selected);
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
