//! From the ranks' offers to one tree, which keeps whatever they differ in. It takes one offer at a time.

use std::collections::HashMap;

use treepack_codec::format::{KeyId, Marks, ORDERED_DICT_CLASS, Tie};
use treepack_core::path::{Segment, Trail};

use super::cells::Cells;
use super::offer::{OFFERED_CLASS, Offered};
use crate::checkpoint::seal::deserialize;
use crate::{Dict, Result, Value, to_value};

/// All that the ranks have at one path.
#[derive(Default)]
pub(super) struct Node {
    pub variants: Vec<Variant>,
    /// What a rank's node must share with a variant, to be a part of it.
    by_signature: HashMap<KeyId, usize>,
}

pub(super) struct Variant {
    pub ranks: Vec<u32>,
    /// The path of the first node that it is tied to, if that is the same in all its ranks.
    pub tie: Option<String>,
    pub attributes: Dict,
    pub content: Content,
}

pub(super) enum Content {
    /// It has no array and no marks, and its ranks agree on all of it.
    Plain(Value),
    /// A dict or a record with no entries, and the entries of all its ranks.
    Entries(Value, Vec<(Value, Node)>, HashMap<KeyId, usize>),
    /// Any other container with `null` for each child, and the children.
    Items(Value, Vec<Node>),
    /// The number of its cells among the tree's.
    Array(usize),
}

#[derive(Default)]
pub(super) struct Merged {
    pub root: Node,
    pub arrays: Vec<Cells>,
}

struct Adding<'a> {
    rank: usize,
    arrays: &'a mut Vec<Cells>,
    ties: HashMap<Tie, String>,
}

impl Merged {
    /// The ranks must come in order.
    pub fn add(&mut self, rank: usize, tree: Value) -> Result<()> {
        Adding { rank, arrays: &mut self.arrays, ties: HashMap::new() }.add(
            &mut self.root,
            tree,
            &Trail::root(),
        )
    }
}

fn is_offered(node: &Value) -> bool {
    matches!(node, Value::Record(record) if record.class() == OFFERED_CLASS)
}

fn is_bare(node: &Value) -> bool {
    node.marks().is_empty() && !is_offered(node) && node.children().all(|(_, child)| is_bare(child))
}

/// A list of numbers is one value, as a generator's state is. So is an ordered dict, which may differ in just its order.
fn is_plain(node: &Value) -> bool {
    let is_ordered = matches!(node, Value::Record(record) if record.class() == ORDERED_DICT_CLASS);
    (node.as_dict().is_none() || (is_ordered && node.children().next().is_some())) && is_bare(node)
}

impl Adding<'_> {
    fn add(&mut self, node: &mut Node, mut own: Value, trail: &Trail<'_>) -> Result<()> {
        let (marks, is_plain) = (own.marks().clone(), is_plain(&own) || node.has_another_order(&own)?);
        let attributes = marks.attributes().cloned().unwrap_or_default();
        let tie = marks.tie.map(|tie| self.ties.entry(tie).or_insert_with(|| trail.to_string()).clone());
        own.set_marks(Marks::default());
        if is_offered(&own) {
            let offered: Offered =
                deserialize(own.as_dict_mut().map(std::mem::take).unwrap_or_default().into(), "offer")?;
            // A shard's pieces make one array. Whole ones are one only if nothing but their data differs.
            let whole = (!offered.is_shard).then_some((&offered.elements, Value::Dict(attributes.clone())));
            let signature = KeyId::of(&to_value(&("array", &offered.shape, whole))?)?;
            let variant = node.join(signature, self.rank, tie, attributes, || {
                self.arrays.push(Cells::new(offered.shape.clone()));
                Content::Array(self.arrays.len() - 1)
            });
            let Content::Array(number) = variant else { return Ok(()) };
            return self.arrays[*number].add(self.rank, offered).map_err(|error| error.at(trail));
        }
        let entries = own.as_dict_mut().filter(|_| !is_plain).map(std::mem::take);
        let items =
            Vec::from_iter(own.children_mut().filter(|_| !is_plain).map(|(_, child)| std::mem::take(child)));
        let kind = if is_plain { "plain" } else { "container" };
        let signature = KeyId::of(&Value::list([kind.into(), own.clone()]))?;
        let content = || match (is_plain, &entries) {
            (true, _) => Content::Plain(own),
            (_, Some(_)) => Content::Entries(own, Vec::new(), HashMap::new()),
            (_, None) => Content::Items(own, items.iter().map(|_| Node::default()).collect()),
        };
        match node.join(signature, self.rank, tie, attributes, content) {
            Content::Entries(_, children, positions) => {
                let entries = entries.unwrap_or_default();
                let names = Vec::from_iter(entries.iter().map(|(name, _)| name.to_owned()));
                for ((key, child), name) in entries.into_entries().zip(names) {
                    let position = *positions.entry(KeyId::of(&key)?).or_insert(children.len());
                    children.extend((position == children.len()).then(|| (key, Node::default())));
                    self.add(&mut children[position].1, child, &trail.child(Segment::Key(&name)))?;
                }
                Ok(())
            }
            Content::Items(_, children) => {
                children.iter_mut().zip(items).enumerate().try_for_each(|(index, (node, item))| {
                    self.add(node, item, &trail.child(Segment::Index(index)))
                })
            }
            Content::Plain(_) | Content::Array(_) => Ok(()),
        }
    }
}

impl Node {
    /// Whether it is a dict with no array, whose keys an earlier rank has in another order, as after a shuffle.
    fn has_another_order(&self, own: &Value) -> Result<bool> {
        let (Some(dict), Some(Content::Entries(_, _, positions))) =
            (own.as_dict(), self.variants.first().map(|variant| &variant.content))
        else {
            return Ok(false);
        };
        if !is_bare(own) {
            return Ok(false);
        }
        let keys = dict.iter().map(|(name, _)| KeyId::of(&dict.key(name).unwrap_or_default()));
        Ok(!keys.collect::<Result<Vec<_>>>()?.iter().filter_map(|key| positions.get(key)).is_sorted())
    }

    /// Adds a rank to the variant of this signature, which is made of `content` if it is new.
    fn join(
        &mut self,
        signature: KeyId,
        rank: usize,
        tie: Option<String>,
        attributes: Dict,
        content: impl FnOnce() -> Content,
    ) -> &mut Content {
        let number = *self.by_signature.entry(signature).or_insert(self.variants.len());
        if number == self.variants.len() {
            let (ranks, tie) = (Vec::new(), tie.clone());
            self.variants.push(Variant { ranks, tie, attributes: Dict::new(), content: content() });
        }
        let variant = &mut self.variants[number];
        variant.ranks.push(rank as u32);
        variant.tie.take_if(|own| Some(&*own) != tie.as_ref());
        unite(&mut variant.attributes, attributes);
        &mut variant.content
    }
}

/// Each stage of a pipeline has the `_metadata` of its own modules.
fn unite(all: &mut Dict, more: Dict) {
    for (name, value) in more.iter() {
        match (all.get_mut(name), value.as_dict()) {
            (None, _) => _ = all.insert(name, value.clone()),
            (Some(known), Some(more))
                if more.iter().all(|(name, _)| more.key(name).is_some_and(|key| key.as_str().is_some())) =>
            {
                known.as_dict_mut().into_iter().for_each(|known| unite(known, more.clone()));
            }
            _ => {}
        }
    }
}
