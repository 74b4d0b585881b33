//! A tree as a list of leaves with their paths, and new names for those.

use treepack_core::path::{Segment, segments, unescape};
use treepack_core::text::Excerpt;
use treepack_core::{Error, Result};

use crate::tree::{Dict, Value, json_key_name};
use crate::write::key_text;

pub(super) type Leaves<'a> = Vec<(String, &'a mut Value)>;

/// An array of objects and a callable are leaves, since their parts mean nothing alone.
///
/// A key such as a tuple is named `key`, `key#2` and so on, which depends on its position. With `spells_keys` its
/// JSON text is used instead, so that two trees match in any order and a report can say which key is missing.
pub(super) fn leaves_of(tree: &mut Value, spells_keys: bool) -> Result<Leaves<'_>> {
    fn collect<'a>(
        node: &'a mut Value,
        path: String,
        spells_keys: bool,
        leaves: &mut Leaves<'a>,
    ) -> Result<()> {
        let mut visit =
            |segment: Segment<'_>, child| collect(child, format!("{path}{segment}"), spells_keys, leaves);
        match node {
            Value::Dict(_) | Value::Record(_) => {
                let (entries, keys) = node.as_dict_mut().map(Dict::parts_mut).unwrap_or_default();
                for (position, (name, child)) in entries.iter_mut().enumerate() {
                    let key = keys
                        .get(position)
                        .and_then(Option::as_ref)
                        .filter(|key| spells_keys && json_key_name(key).is_none());
                    let text = key.map(key_text).transpose()?;
                    let line = text.map(|text| {
                        String::from_utf8_lossy(&text).lines().map(str::trim).collect::<String>()
                    });
                    visit(Segment::Key(line.as_deref().unwrap_or(name)), child)?;
                }
                Ok(())
            }
            Value::List(_) | Value::Tuple(_) => (0..)
                .zip(node.as_items_mut().unwrap_or_default())
                .try_for_each(|(index, child)| visit(Segment::Index(index), child)),
            leaf => {
                leaves.push((path, leaf));
                Ok(())
            }
        }
    }
    let mut leaves = Vec::new();
    collect(tree, String::new(), spells_keys, &mut leaves).map(|()| leaves)
}

/// The one spelling of a path that a walk of the tree would give.
pub(super) fn canonical(path: &str) -> String {
    segments(path).map(|segment| Segment::Key(&unescape(segment)).to_string()).collect()
}

/// Applies the rule with the longest prefix that fits, and gives its position.
pub(super) fn rename(path: &mut String, renames: &[(String, String)]) -> Option<usize> {
    const JOINTS: [char; 2] = ['/', '.'];
    let fits = |old: &str| {
        path.strip_prefix(old)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(JOINTS) || old.ends_with(JOINTS))
    };
    let fitting = renames.iter().enumerate().filter(|(_, (old, _))| fits(old));
    let (position, (old, new)) = fitting.max_by_key(|(_, (old, _))| old.len())?;
    // The new prefix's own joint takes the place of the old, and the root's is a slash.
    let rest = &path[old.strip_suffix(JOINTS).unwrap_or(old).len()..];
    let new = if new.is_empty() && !rest.is_empty() { "/" } else { new };
    *path = format!("{new}{}", rest.strip_prefix(JOINTS).filter(|_| new.ends_with(JOINTS)).unwrap_or(rest));
    Some(position)
}

pub(super) fn renamed<T>(
    mut leaves: Vec<(String, T)>,
    renames: &[(String, String)],
) -> Result<Vec<(String, T)>> {
    let mut is_used = vec![false; renames.len()];
    for position in leaves.iter_mut().filter_map(|(path, _)| rename(path, renames)) {
        is_used[position] = true;
    }
    match renames.iter().zip(is_used).find(|(_, is_used)| !is_used) {
        Some(((old, _), _)) => {
            Err(Error::mismatch(format_args!("no saved path is renamed by the prefix {}", Excerpt(old))))
        }
        None => Ok(leaves),
    }
}
