//! Giving a `Value` back what serde's buffer cannot hold.
//!
//! Under `flatten`, `untagged` and internal tags, serde copies a record as a map and a tuple as a list
//! before it knows the target. So each container that may be buffered is noted by a fingerprint of what
//! survives, with a shell of what does not, and a `Value` that is built from the buffer looks itself up.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::rc::Rc;

use treepack_core::{Error, Result};

use super::foreign::interpret;
use crate::tree::{Dict, Summary, Tagged, Value};

#[derive(Default)]
pub(super) struct Shells {
    is_noting: Cell<bool>,
    noted: RefCell<Option<HashMap<u64, Noted>>>,
}

#[derive(Clone, PartialEq)]
enum Noted {
    /// Nothing in it is lost.
    Plain,
    Shell(Rc<Shell>),
    /// It may be only some of a dict's entries, so each of them is looked up.
    Remainder,
    /// Containers that differ have this fingerprint.
    Ambiguous,
}

#[derive(PartialEq)]
struct Shell {
    /// The container, with null for each child.
    empty: Value,
    children: Vec<Noted>,
}

impl Shells {
    /// Notes `node` and the containers in it, unless one around it is being visited, and visits it.
    pub fn noting<R>(&self, node: &mut Value, visit: impl FnOnce(&mut Value) -> R) -> R {
        let is_inner = self.is_noting.replace(true);
        if !is_inner {
            let mut noted = self.noted.borrow_mut();
            let noted = noted.get_or_insert_default();
            survey(node, &noted.hasher().clone(), &mut |fingerprint, new| {
                let old = noted.entry(fingerprint).or_insert_with(|| new.clone());
                if old != new {
                    let is_remainder =
                        [&*old, new].contains(&&Noted::Remainder) && old.is_bare() && new.is_bare();
                    *old = if is_remainder { Noted::Remainder } else { Noted::Ambiguous };
                }
            });
        }
        let visited = visit(node);
        self.is_noting.set(is_inner);
        visited
    }

    /// Makes a tree that may have come through serde's buffer what it was before.
    ///
    /// `is_remainder` says that it is the entries that `flatten` had left over, and no container of its own.
    pub fn restore(&self, tree: &mut Value, is_remainder: bool) -> Result<()> {
        match if is_remainder { Noted::Remainder } else { self.find(tree) } {
            // A flattened node is spelled out in its parent's keys.
            Noted::Remainder if tree.as_dict().is_some_and(|dict| dict.tag_like_type().is_some()) => {
                children(tree).try_for_each(|child| self.find(child).apply(child))?;
                interpret(tree)
            }
            Noted::Remainder => children(tree).try_for_each(|child| self.restore(child, false)),
            noted => noted.apply(tree),
        }
    }

    fn find(&self, tree: &mut Value) -> Noted {
        let noted = self.noted.borrow();
        let found =
            noted.as_ref().and_then(|noted| noted.get(&survey(tree, noted.hasher(), &mut |_, _| ()).0));
        found.cloned().unwrap_or(Noted::Remainder)
    }
}

impl Noted {
    /// Whether the container itself loses nothing, whatever its children do.
    fn is_bare(&self) -> bool {
        match self {
            Self::Shell(shell) => Tagged::of(&shell.empty).is_none(),
            other => *other != Self::Ambiguous,
        }
    }

    fn apply(&self, tree: &mut Value) -> Result<()> {
        match self {
            Self::Plain | Self::Remainder => Ok(()),
            Self::Shell(shell) => {
                let mut whole = shell.empty.clone();
                for ((place, child), noted) in children(&mut whole).zip(children(tree)).zip(&shell.children) {
                    noted.apply(child)?;
                    *place = take(child);
                }
                *tree = whole;
                Ok(())
            }
            Self::Ambiguous => Err(Error::mismatch(format_args!(
                "`flatten`, `untagged` and internal tags hide which of several kinds of node this is ({}); \
                 give the `Value` a field outside them",
                Summary(tree)
            ))),
        }
    }
}

/// What serde's buffer holds as a list's items or a map's values. Other nodes are handles in it.
fn children(node: &mut Value) -> impl Iterator<Item = &mut Value> {
    let is_buffered = !matches!(node, Value::Objects(_) | Value::Callable(_));
    node.children_mut().filter(move |_| is_buffered).map(|(_, child)| child)
}

type Note<'a> = &'a mut dyn FnMut(u64, &Noted);

/// The node's fingerprint and what the buffer loses of it. `note` gets those of every container.
fn survey(node: &mut Value, seed: &RandomState, note: Note<'_>) -> (u64, Noted) {
    let is_dict = match &*node {
        Value::Dict(_) | Value::Record(_) => true,
        Value::List(_) | Value::Tuple(_) => false,
        leaf => return (leaf_fingerprint(leaf, seed), Noted::Plain),
    };
    let (mut parts, inside): (Vec<_>, Vec<_>) = children(node).map(|child| survey(child, seed, note)).unzip();
    if let Some(dict) = node.as_dict_mut() {
        mix_in_keys(dict, &mut parts, seed);
        note_remainders(dict, &parts, seed, note);
    }
    let fingerprint = seed.hash_one((is_dict, parts.iter().fold(0, |sum, &part| append(sum, part))));
    let noted = if Tagged::of(node).is_none() && inside.iter().all(|noted| matches!(noted, Noted::Plain)) {
        Noted::Plain
    } else {
        Noted::Shell(Rc::new(Shell { empty: emptied(node), children: inside }))
    };
    note(fingerprint, &noted);
    (fingerprint, noted)
}

fn leaf_fingerprint(leaf: &Value, seed: &RandomState) -> u64 {
    let kind = std::mem::discriminant(leaf);
    match leaf {
        Value::Bool(boolean) => seed.hash_one((kind, boolean)),
        Value::Int(int) => seed.hash_one((kind, int)),
        Value::Float(float) => seed.hash_one((kind, float.to_bits())),
        Value::String(text) => seed.hash_one((kind, text)),
        Value::Array(array) => seed.hash_one((kind, array.dtype(), array.shape())),
        _ => seed.hash_one(kind),
    }
}

fn mix_in_keys(dict: &mut Dict, parts: &mut [u64], seed: &RandomState) {
    let (entries, keys) = dict.parts_mut();
    for (position, ((name, _), part)) in entries.iter().zip(parts).enumerate() {
        *part = match keys.get_mut(position).and_then(Option::as_mut) {
            Some(key) => seed.hash_one((survey(key, seed, &mut |_, _| ()).0, *part)),
            None => seed.hash_one((name, *part)),
        };
    }
}

/// Parts are summed as the digits of a number, so that leaving one out takes no second pass.
const MODULUS: u128 = (1 << 61) - 1;
const BASE: u128 = 0x0123_4567_89ab_cdef;

fn append(sum: u128, part: u64) -> u128 {
    (sum * BASE + u128::from(part)) % MODULUS
}

/// Any string in a dict may be an enum's tag, which serde takes out before it hands on the rest.
fn note_remainders(dict: &Dict, parts: &[u64], seed: &RandomState, note: Note<'_>) {
    let sums = parts.iter().scan(0, |sum, &part| Some(std::mem::replace(sum, append(*sum, part))));
    let before: Vec<_> = sums.collect();
    let (mut after, mut weight) = (0, 1);
    for (((_, child), before), &part) in dict.iter().zip(before).zip(parts).rev() {
        if child.as_str().is_some() {
            note(seed.hash_one((true, (before * weight + after) % MODULUS)), &Noted::Remainder);
        }
        (after, weight) = ((u128::from(part) * weight + after) % MODULUS, weight * BASE % MODULUS);
    }
}

fn emptied(node: &mut Value) -> Value {
    let taken: Vec<_> = children(node).map(take).collect();
    let mut empty = node.clone();
    // Other containers may get this shell, and they are not one object with this one.
    empty.untie();
    children(node).zip(taken).for_each(|(place, child)| *place = child);
    empty
}
