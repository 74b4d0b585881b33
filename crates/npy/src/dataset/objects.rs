//! The objects that a URL or a glob of one names, from one listing of their common prefix.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use treepack_codec::{Error, Result};

use super::files::{NamePattern, is_glob, is_hidden};

pub(super) fn expand(input: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let (storage, url) = (treepack_store::storage_of(input)?, treepack_store::absolute(input));
    let list =
        |folder: &Path| storage.list_deep(folder).map_err(|cause| Error::io("cannot list the folder", cause));
    let text = url.to_string_lossy();
    let segments: Vec<_> = text.trim_end_matches('/').split('/').collect();
    let first_glob = segments.iter().position(|segment| is_glob(segment.as_ref()));
    // As on a disk, a name that exists is never taken for a glob.
    for literal in std::iter::once(segments.len()).chain(first_glob) {
        let folder = PathBuf::from(segments[..literal].join("/"));
        let segment = |&text: &&str| (text != "**").then(|| NamePattern::new(text.as_ref())).transpose();
        let patterns = segments[literal..].iter().map(segment).collect::<Result<Vec<_>>>()?;
        let entries = list(&folder)?;
        let names = entries.iter().map(|entry| &entry.name);
        let matching =
            names.filter(|name| matches(&patterns, &Vec::from_iter(name.split('/').map(OsStr::new))));
        found.extend(matching.map(|name| folder.join(name)));
        if !found.is_empty() || (patterns.is_empty() && !entries.is_empty()) {
            return Ok(());
        }
        match patterns.is_empty().then(|| storage.open(&url, None)) {
            Some(Ok(_)) => found.push(input.to_owned()),
            Some(Err(error)) if first_glob.is_none() => return Err(error),
            _ => continue,
        }
        return Ok(());
    }
    Err(Error::io("nothing matches the glob", io::ErrorKind::NotFound.into()))
}

/// `None` is `**`. What a whole glob matches may be a folder, and then all that is below it counts.
fn matches(patterns: &[Option<NamePattern>], names: &[&OsStr]) -> bool {
    match (patterns, names) {
        ([], _) => !names.iter().any(|name| is_hidden(name)),
        (_, []) => false,
        ([Some(pattern), rest @ ..], [name, below @ ..]) => pattern.matches(name) && matches(rest, below),
        ([None, rest @ ..], [name, below @ ..]) => {
            matches(rest, names) || (!is_hidden(name) && matches(patterns, below))
        }
    }
}
