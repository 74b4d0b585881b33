//! A tree as a list of leaves with their paths, and new names for those.

use crate::error::{Error, Excerpt, Result};
use crate::path::{Step, segments, unescape};
use crate::value::Value;

pub(super) type Leaves<'a> = Vec<(String, &'a mut Value)>;

/// An array of objects and a callable are leaves, since their parts mean nothing alone.
pub(super) fn leaves_of(tree: &mut Value) -> Leaves<'_> {
    fn collect<'a>(node: &'a mut Value, path: String, leaves: &mut Leaves<'a>) {
        let mut visit = |step: Step<'_>, child| collect(child, format!("{path}{step}"), leaves);
        match node {
            Value::Dict(_) | Value::Record(_) => {
                node.as_dict_mut()
                    .into_iter()
                    .flat_map(|dict| dict.iter_mut())
                    .for_each(|(name, child)| visit(Step::Key(name), child));
            }
            Value::List(_) | Value::Tuple(_) => {
                (0..)
                    .zip(node.as_items_mut().unwrap_or_default())
                    .for_each(|(index, child)| visit(Step::Index(index), child));
            }
            leaf => leaves.push((path, leaf)),
        }
    }
    let mut leaves = Vec::new();
    collect(tree, String::new(), &mut leaves);
    leaves
}

/// The one spelling of a path that a walk of the tree would give.
pub(super) fn canonical(path: &str) -> String {
    segments(path).map(|segment| Step::Key(&unescape(segment)).to_string()).collect()
}

pub(super) fn renamed<'a>(mut leaves: Leaves<'a>, renames: &[(String, String)]) -> Result<Leaves<'a>> {
    const JOINTS: [char; 2] = ['/', '.'];
    let mut is_used = vec![false; renames.len()];
    for (path, _) in &mut leaves {
        let fits = |old: &str| {
            path.strip_prefix(old)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(JOINTS) || old.ends_with(JOINTS))
        };
        let fitting = renames.iter().zip(&mut is_used).filter(|((old, _), _)| fits(old));
        if let Some(((old, new), is_used)) = fitting.max_by_key(|((old, _), _)| old.len()) {
            *is_used = true;
            path.replace_range(..old.len(), new);
            if !path.is_empty() && !path.starts_with('/') {
                *path = format!("/{}", path.strip_prefix('.').unwrap_or(path));
            }
        }
    }
    match renames.iter().zip(is_used).find(|(_, is_used)| !is_used) {
        Some(((old, _), _)) => {
            Err(Error::mismatch(format_args!("no saved path is renamed by the prefix {}", Excerpt(old))))
        }
        None => Ok(leaves),
    }
}
