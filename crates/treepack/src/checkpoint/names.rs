//! The names of steps and of their files. A file with any other name is never removed.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

pub(super) const MANIFEST: &str = "manifest.json";
/// What the manifest is renamed to, which ends the step and says which files are left to remove.
pub(super) const REMOVED_MANIFEST: &str = ".removed-manifest.json";
pub(super) const SET_ASIDE_PREFIX: &str = "damaged-";
/// Ends the name of a message that is not whole yet.
pub(super) const PARTIAL_SUFFIX: &str = ".part";

pub(super) fn step_name(number: u64) -> String {
    format!("step-{number:08}")
}

pub(super) fn step_number(name: &str) -> Option<u64> {
    name.strip_prefix("step-")?.parse().ok().filter(|&number| step_name(number) == name)
}

/// The number of the step that was set aside under this name.
pub(super) fn set_aside_number(name: &str) -> Option<u64> {
    name.strip_prefix(SET_ASIDE_PREFIX)?.strip_prefix("step-")?.split('-').next()?.parse().ok()
}

/// Tells the files of one try at saving a step from those of any other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token(u64);

impl Token {
    pub fn random() -> Self {
        Self(RandomState::new().hash_one((SystemTime::now(), std::process::id())))
    }

    /// A hash that is the same in every process. It is FNV-1a, since the standard hasher may differ between builds.
    pub fn of(text: &str) -> Self {
        let add = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(text.bytes().fold(0xcbf2_9ce4_8422_2325, add))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The `KIND` of a file named `KIND-TOKEN[-RANK][-NUMBER].EXTENSION`, `tree.EXTENSION` or `arrays-NUMBER.EXTENSION`.
fn kind_of(name: &str) -> Option<&str> {
    let (stem, extension) = name.split_once('.')?;
    let (kind, token, number) = match stem.split('-').collect::<Vec<_>>()[..] {
        ["tree"] => ("tree", None, ""),
        ["arrays", number] if !number.is_empty() => ("arrays", None, number),
        [kind, token] => (kind, Some(token), ""),
        [kind, token, number] => (kind, Some(token), number),
        ["arrays", token, rank, number] if rank.parse::<u64>().is_ok() => ("arrays", Some(token), number),
        _ => return None,
    };
    let is_ours = extension.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && token.is_none_or(|token| token.len() == 16 && token.bytes().all(|byte| byte.is_ascii_hexdigit()))
        && number.bytes().all(|byte| byte.is_ascii_digit());
    is_ours.then_some(kind)
}

/// Whether a manifest may list it.
pub(super) fn is_data_file(name: &str) -> bool {
    matches!(kind_of(name), Some("tree" | "arrays" | "index" | "shard"))
}

pub(super) fn is_tree_file(name: &str) -> bool {
    kind_of(name) == Some("tree") && name.ends_with(".json")
}

/// Whether a tree may refer to it.
pub(super) fn is_array_file(name: &str) -> bool {
    kind_of(name) == Some("arrays")
}

/// Whether it is a message between the ranks of a job, or between the managers of a folder, or is not whole yet.
pub(super) fn is_message(name: &str) -> bool {
    name.strip_suffix(PARTIAL_SUFFIX) == Some(MANIFEST)
        || name
            .strip_suffix(treepack_store::UPLOAD_SUFFIX)
            .is_some_and(|name| name == MANIFEST || kind_of(name).is_some())
        || matches!(
            kind_of(name.strip_suffix(PARTIAL_SUFFIX).unwrap_or(name)),
            Some("start" | "offer" | "plan" | "receipt" | "refusal" | "commit")
        )
}

/// The name that NFS or FUSE gives a removed file, until it is closed.
pub(super) fn is_removed_but_open(name: &str) -> bool {
    name.starts_with(".nfs") || name.starts_with(".fuse_hidden")
}

/// Whether a step has, or may leave, a file of this name.
pub(super) fn is_step_file(name: &str) -> bool {
    name == MANIFEST || name == REMOVED_MANIFEST || is_data_file(name) || is_message(name)
}
