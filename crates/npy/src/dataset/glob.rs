//! Matching paths against a glob, one name at a time.

use std::ffi::OsStr;
use std::path::Path;

use ::glob::Pattern;
use treepack_codec::{Error, Result};

pub(super) fn is_glob(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// The part of an input after its last literal folder. With no segments, it matches every file that is not hidden.
pub(super) struct Glob<'a>(Vec<(&'a OsStr, Pattern)>);

impl<'a> Glob<'a> {
    pub fn new(segments: impl Iterator<Item = &'a OsStr>) -> Result<Self> {
        let compile = |text: &'a OsStr| match Pattern::new(&text.to_string_lossy()) {
            Ok(pattern) => Ok((text, pattern)),
            Err(error) => {
                Err(Error::invalid(format_args!("there is no such path, and as a glob it has {}", error.msg)))
            }
        };
        segments.map(compile).collect::<Result<_>>().map(Self)
    }

    /// For a folder, whether anything inside it could match.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        matches(&self.0, &Vec::from_iter(path), is_folder)
    }
}

fn matches(segments: &[(&OsStr, Pattern)], names: &[&OsStr], is_folder: bool) -> bool {
    match (segments, names) {
        // The glob has matched a folder, so everything in that counts.
        ([], _) => !names.iter().any(|name| is_hidden(name)),
        (_, []) => is_folder,
        ([(text, _), rest @ ..], [name, below @ ..]) if *text == "**" => {
            matches(rest, names, is_folder) || (!is_hidden(name) && matches(segments, below, is_folder))
        }
        ([(text, pattern), rest @ ..], [name, below @ ..]) => {
            let is_visible = is_hidden(text) || !is_hidden(name);
            let is_match = text == name || (is_visible && pattern.matches(&name.to_string_lossy()));
            is_match && matches(rest, below, is_folder)
        }
    }
}

/// Only a segment that starts in the same way matches such a name.
fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}
