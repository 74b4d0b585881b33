//! Noticing other tools' checkpoints, so that a run that has some is not taken for a fresh start.

use treepack_store::{FolderEntry, Location};

use super::files::list_if_present;
use super::names::{set_aside_number, step_number};
use crate::{Error, Result};

/// What counts a run's progress in a name, from the finest.
const COUNTERS: [&str; 3] = ["step", "iter", "epoch"];
const WORDS: [&str; 3] = ["checkpoint", "ckpt", "model"];
const EXTENSIONS: [&str; 8] =
    [".bin", ".ckpt", ".distcp", ".msgpack", ".pt", ".pth", ".pth.tar", ".safetensors"];
/// In the folders of DCP, Orbax and Hugging Face's Trainer.
const MARKERS: [&str; 4] = [".metadata", "_CHECKPOINT_METADATA", "_METADATA", "trainer_state.json"];

/// Fails if the folder has any. The caller has found no good step in it.
pub(super) fn check_has_no_foreign(root: &Location) -> Result<()> {
    let entries = root.list()?.into_iter().filter(|entry| !entry.name.starts_with('.'));
    let mut numbered = Vec::from_iter(entries.filter_map(|entry| Some((number_in(&entry.name)?, entry))));
    numbered.sort_by(|a, b| (b.0, &b.1.name).cmp(&(a.0, &a.1.name)));
    for (_, entry) in numbered {
        if is_checkpoint(root, &entry)? {
            return Err(Error::mismatch(format_args!(
                "there is no step here, but there are another tool's checkpoints, of which the newest is {}; to go on from \
                 it, load it into your state, with that tool or `warm_start`, and `save` that as a step before you restore; \
                 to start afresh, use another folder",
                entry.name
            )));
        }
    }
    Ok(())
}

fn has_weights(file: &str) -> bool {
    EXTENSIONS.iter().any(|extension| file.ends_with(extension))
}

/// The one after a counter, or else the last. Others may be a loss or a version.
fn number_in(name: &str) -> Option<u64> {
    let (name, is_gap) = (name.to_ascii_lowercase(), |character: char| !character.is_ascii_digit());
    let after = |counter| {
        name.split_once(counter)?
            .1
            .trim_start_matches(['s', '=', '-', '_'])
            .split(is_gap)
            .next()?
            .parse()
            .ok()
    };
    COUNTERS
        .into_iter()
        .find_map(after)
        .or_else(|| name.rsplit(is_gap).find_map(|digits| digits.parse().ok()))
}

fn is_checkpoint(root: &Location, FolderEntry { name, is_folder, .. }: &FolderEntry) -> Result<bool> {
    let lower = name.to_ascii_lowercase();
    // `model-00001-of-00002` is a part of one model.
    let is_named_so = name.bytes().all(|byte| byte.is_ascii_digit())
        || (COUNTERS.iter().chain(&WORDS).any(|word| lower.contains(word)) && !lower.contains("-of-"));
    if !is_folder {
        // flax's files have no extension.
        return Ok(
            is_named_so && (has_weights(name) || (name.starts_with("checkpoint_") && !name.contains('.')))
        );
    }
    // Our own steps have weights too.
    let goes_by_weights = is_named_so && step_number(name).is_none() && set_aside_number(name).is_none();
    let inside = list_if_present(&root.join(name))?.unwrap_or_default();
    Ok(inside
        .iter()
        .any(|entry| MARKERS.contains(&&*entry.name) || (goes_by_weights && has_weights(&entry.name))))
}
