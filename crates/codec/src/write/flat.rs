//! A tree as named arrays, with its structure as text where the names alone do not give it back.

use std::collections::HashMap;

use treepack_core::path::{Segment, Trail};
use treepack_core::{Limits, Result};

use super::filled;
use super::template::{Style, Template};
use crate::read::Reference;
use crate::tree::{Array, Placement, Tagged, Value};

/// What a file of named arrays can hold.
pub trait Naming {
    /// What joins the keys on the way to an array.
    const SEPARATOR: char;

    /// `name`, or the nearest one that the file can have, with room for a number after it.
    fn fit(name: String) -> String;

    /// Takes the name, unless it is reserved or would be confused with one that was taken.
    fn claim(&mut self, name: &str) -> bool;

    /// Whether the file gives back the array's dtype as it is.
    fn keeps_dtype(array: &Array) -> bool;
}

/// The content of a file of named arrays.
#[derive(Debug)]
pub struct Flat<'a> {
    /// In the tree's order.
    pub arrays: Vec<(String, &'a Array)>,
    /// A native document that refers to the arrays by name. `None` for a plain dict.
    pub structure: Option<Vec<u8>>,
}

impl<'a> Flat<'a> {
    /// Names the arrays after their paths. It reads none of them.
    pub fn of<N: Naming>(tree: &'a Value, mut naming: N, limits: &Limits) -> Result<Self> {
        let mut arrays = Vec::new();
        tree.visit(|trail, node| {
            node.child(0).map_or(Ok(()), |_| limits.check_depth(trail.depth))?;
            let Value::Array(array) = node else { return Ok(()) };
            arrays.push((flat_name(trail, N::SEPARATOR), array));
            limits.check_array(array.dtype(), array.shape())
        })?;
        let is_bare = |array: &Array| {
            array.hint().is_none()
                && array.marks().is_empty()
                && array.placement() == Placement::Host
                && N::keeps_dtype(array)
        };
        let dict = tree.as_dict().filter(|_| Tagged::of(tree).is_none());
        let mut is_plain =
            dict.is_some_and(|dict| dict.iter().all(|(_, node)| node.as_array().is_some_and(is_bare)));

        let mut uses = HashMap::<String, usize>::new();
        for (name, _) in &mut arrays {
            let base = N::fit(name.clone());
            let mut claimed = base.clone();
            while !naming.claim(&claimed) {
                let number = uses.entry(base.clone()).and_modify(|number| *number += 1).or_insert(2);
                claimed = format!("{base}#{number}");
            }
            is_plain &= claimed == *name;
            *name = claimed;
        }
        if is_plain {
            return Ok(Self { arrays, structure: None });
        }
        let names =
            arrays.iter().map(|(name, array)| (*array as _, Reference { name, file: None })).collect();
        let structure = filled(Template::with_externals(tree, Style::Native, limits, Some(&names))?)?;
        Ok(Self { arrays, structure: Some(structure) })
    }
}

/// The keys on the way to an array, joined.
pub fn flat_name(trail: &Trail<'_>, separator: char) -> String {
    let mut name = String::from(if trail.depth == 0 { "data" } else { "" });
    for (position, segment) in trail.segments().into_iter().enumerate() {
        name.extend((position > 0).then_some(separator));
        match segment {
            Segment::Key(key) => name.push_str(key),
            Segment::Index(index) => name.push_str(itoa::Buffer::new().format(index)),
        }
    }
    name
}
