//! Noticing other tools' checkpoints, so that a run that has some is not taken for a fresh start.

use treepack_store::{FolderEntry, Location};

use super::files::list_if_present;
use crate::{Error, Result};

/// One of these is in the name, unless that is only a number, as Orbax's are.
const WORDS: [&str; 6] = ["checkpoint", "ckpt", "epoch", "iter", "model", "step"];
const EXTENSIONS: [&str; 7] = ["bin", "ckpt", "distcp", "msgpack", "pt", "pth", "safetensors"];
/// In the folders of DCP, Orbax and Hugging Face's Trainer.
const MARKERS: [&str; 6] =
    [".metadata", "_CHECKPOINT_METADATA", "_METADATA", "checkpoint", "default", "trainer_state.json"];

/// Fails if the folder has any. The caller has found no step in it.
pub(super) fn check_has_no_foreign(root: &Location) -> Result<()> {
    let mut numbered =
        Vec::from_iter(root.list()?.into_iter().filter_map(|entry| Some((number_of(&entry)?, entry))));
    numbered.sort_by(|a, b| (b.0, &b.1.name).cmp(&(a.0, &a.1.name)));
    for (number, FolderEntry { name, is_folder, .. }) in numbered {
        let is_sign = |entry: &FolderEntry| MARKERS.contains(&&*entry.name) || stem(&entry.name).is_some();
        if !is_folder || list_if_present(&root.join(&name))?.iter().flatten().any(is_sign) {
            return Err(Error::mismatch(format_args!(
                "there is no step here, but there are another tool's checkpoints, of which the newest is {name}; to go on \
                 from it, load it into your state, with that tool or `warm_start`, and `save` that as step {number} before \
                 you restore; to start afresh, use another folder"
            )));
        }
    }
    Ok(())
}

fn stem(file: &str) -> Option<&str> {
    file.rsplit_once('.').filter(|(_, extension)| EXTENSIONS.contains(extension)).map(|(stem, _)| stem)
}

fn number_of(FolderEntry { name, is_folder, .. }: &FolderEntry) -> Option<u64> {
    // flax's files have no extension.
    let stem =
        if *is_folder { name } else { stem(name).or(name.starts_with("checkpoint_").then_some(name))? };
    let word = stem.trim_end_matches(|character: char| character.is_ascii_digit()).to_ascii_lowercase();
    let is_named_so = word.is_empty() || WORDS.iter().any(|known| word.contains(known));
    let is_ours = super::names::step_number(name).is_some() || name.starts_with('.');
    stem[word.len()..].parse().ok().filter(|_| is_named_so && !is_ours)
}
