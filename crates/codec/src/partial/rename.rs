//! A tree with new paths for its leaves.

use std::collections::HashMap;

use treepack_core::path::unescape;
use treepack_core::text::Excerpt;
use treepack_core::{Error, Result};

use super::leaves::{canonical, rename, renamed};
use crate::tree::{Dict, Record, Tuple, Value};

/// The old containers, by their new paths.
type Containers<'a> = HashMap<String, Vec<&'a Value>>;

impl Value {
    /// The tree with the prefixes of its paths changed, as by [`PartialRestore::rename`](super::PartialRestore::rename).
    ///
    /// Fails if a prefix fits nothing, or two nodes get one path. Containers that are merged become a dict, and so
    /// does a list that no longer counts from 0.
    ///
    /// ```
    /// use treepack_codec::Value;
    ///
    /// let tree = Value::dict([("module.w", 1), ("module.b", 2)]);
    /// assert_eq!(tree.renamed(&[("/module.", "/")])?, Value::dict([("w", 1), ("b", 2)]));
    /// # Ok::<(), treepack_codec::Error>(())
    /// ```
    pub fn renamed(&self, renames: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Value> {
        let renames = Vec::from_iter(
            renames.iter().map(|(old, new)| (canonical(old.as_ref()), canonical(new.as_ref()))),
        );
        let (mut leaves, mut containers) = (Vec::new(), Containers::new());
        take_apart(self, String::new(), &mut |path, node, is_leaf| {
            if is_leaf {
                return leaves.push((path.clone(), (path, node)));
            }
            // A container goes where a child would that no rule names. No key is spelled with a star.
            let mut child = path + "/*";
            rename(&mut child, &renames);
            if let Some(path) = child.strip_suffix("/*") {
                containers.entry(path.to_owned()).or_default().push(node);
            }
        });
        assemble("", renamed(leaves, &renames)?, &containers)
    }
}

fn take_apart<'a>(node: &'a Value, path: String, found: &mut impl FnMut(String, &'a Value, bool)) {
    let is_leaf = matches!(node, Value::Objects(_) | Value::Callable(_)) || node.children().next().is_none();
    for (segment, child) in node.children().take_while(|_| !is_leaf) {
        take_apart(child, format!("{path}{segment}"), found);
    }
    found(path, node, is_leaf);
}

/// Each of `leaves` is at `path` or below it, and comes with its old path.
fn assemble(
    path: &str,
    leaves: Vec<(String, (String, &Value))>,
    containers: &Containers<'_>,
) -> Result<Value> {
    if let Some((_, (old, leaf))) = leaves.iter().find(|(new, _)| new == path) {
        return match leaves.iter().find(|(_, (other, _))| other != old) {
            None => Ok((*leaf).clone()),
            Some((_, (other, _))) => {
                let (old, other, path) = (Excerpt(old), Excerpt(other), Excerpt(path));
                Err(Error::invalid(format_args!("the renames make {old} and {other} collide at {path}")))
            }
        };
    }
    let (mut groups, mut positions) = (Vec::<(String, Vec<_>)>::new(), HashMap::new());
    for leaf in leaves {
        let segment = leaf.0[path.len() + 1..].split('/').next().unwrap_or_default();
        let position = *positions.entry(segment.to_owned()).or_insert_with(|| {
            groups.push((segment.to_owned(), Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(leaf);
    }
    let olds = containers.get(path).map_or(&[][..], Vec::as_slice);
    let is_list = matches!(olds, [Value::List(_) | Value::Tuple(_)])
        && (0..groups.len()).all(|index| positions.contains_key(&index.to_string()));
    if is_list {
        groups.sort_by_key(|(segment, _)| segment.parse::<usize>().ok());
    }
    let entry = |(segment, leaves): (String, _)| {
        let name = unescape(&segment);
        let key = olds.iter().find_map(|old| old.as_dict()?.key(&name)).unwrap_or_else(|| (*name).into());
        Ok((key, assemble(&format!("{path}/{segment}"), leaves, containers)?))
    };
    let entries = groups.into_iter().map(entry).collect::<Result<Vec<_>>>()?;
    let mut made: Value = match olds {
        [Value::Tuple(old)] if is_list => {
            let tuple = Tuple::new(entries.into_iter().map(|(_, item)| item));
            old.hint()
                .into_iter()
                .fold(old.class().into_iter().fold(tuple, Tuple::with_class), Tuple::with_hint)
                .into()
        }
        _ if is_list => Value::list(entries.into_iter().map(|(_, item)| item)),
        [Value::Record(old)] => old
            .hint()
            .into_iter()
            .fold(Record::new(old.class(), Dict::from_entries(entries)?), Record::with_hint)
            .into(),
        _ => Dict::from_entries(entries)?.into(),
    };
    if let [old] = olds {
        made.set_marks(old.marks().clone());
    }
    Ok(made)
}
