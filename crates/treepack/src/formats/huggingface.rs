//! Hugging Face's models: a folder with one file of weights, or with an index of several.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::IsADirectory;
use std::path::{Component, Path};

use serde::Deserialize;
use treepack_codec::format::{Document, Entry};
use treepack_core::text::Excerpt;
use treepack_store::{Location, map_requests};

use crate::{Dict, Error, LeftOut, LoadOptions, Result, Value};

/// In the order in which transformers, peft and diffusers prefer them.
const WEIGHTS: [&str; 6] = [
    "model.safetensors",
    "pytorch_model.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin",
];
const INDEX_SUFFIX: &str = ".index.json";

#[derive(Deserialize)]
struct Index {
    /// The file of each array, by its name.
    weight_map: Value,
}

/// The file that stands for a folder, given why that has not opened as a step. A damaged step is no model.
pub(crate) fn weights_in(folder: &Location, as_a_step: Option<&Error>) -> Result<Option<Location>> {
    if as_a_step.and_then(Error::io_error).is_none_or(|cause| cause.kind() != IsADirectory) {
        return Ok(None);
    }
    let names = BTreeSet::from_iter(folder.list()?.into_iter().map(|entry| entry.name));
    let mut known = WEIGHTS.iter().flat_map(|name| [name.to_string(), format!("{name}{INDEX_SUFFIX}")]);
    Ok(known.find(|name| names.contains(name)).map(|name| folder.join(name)))
}

/// As `model.safetensors.index.json` is, or with a variant such as `fp16` before `.json`.
pub(crate) fn is_index(file: &Path) -> bool {
    let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.ends_with(".json") && [".safetensors.index.", ".bin.index."].iter().any(|part| name.contains(part))
}

/// The arrays of all the shards, unread, in the index's order. `index` is the index's own document.
pub(crate) fn join_shards(file: &Location, index: Document, options: &LoadOptions) -> Result<Document> {
    let in_index = |error: Error| error.in_file(Some(file.path()));
    let places = places_in(index.deserialize::<Index>()?.weight_map).map_err(in_index)?;
    let folder = Location::new(file.storage().clone(), file.path().parent().unwrap_or(Path::new("")));
    let names = Vec::from_iter(BTreeSet::from_iter(places.iter().map(|(_, shard)| shard)));
    let outer = options.clone();
    let whole = whole_file(options).keep_unreadable(true).on_left_out(move |what| match what {
        LeftOut::Metadata(_) => Ok(()),
        what => outer.leave_out(Some(what)),
    });
    let shards = map_requests(&folder, &names, |name| match whole.open_shard(&folder.join(name))? {
        mut tree if tree.as_dict().is_some() => {
            Ok(tree.as_dict_mut().map(std::mem::take).unwrap_or_default())
        }
        tree => Err(Error::malformed(format_args!("a shard is a dict of arrays, not {}", tree.summary()))
            .in_file(Some(folder.join(name).path()))),
    })?;
    let shards = BTreeMap::from_iter(names.into_iter().zip(shards));

    let mut tree = Dict::new();
    for (name, shard) in &places {
        let lacks = || {
            let message =
                format!("the shard lacks {}, which the index puts there; download it again", Excerpt(name));
            Error::malformed(message).in_file(Some(folder.join(shard).path()))
        };
        tree.insert(&**name, shards[shard].get(name).ok_or_else(lacks)?.clone());
    }
    // transformers loads these too.
    for (name, node) in shards.values().flat_map(Dict::iter) {
        if tree.get(name).is_none() {
            tree.insert(name, node.clone());
        }
    }
    Document::of_entry(Entry::Tree(tree.into()), Some(file.path()), &options.settings)
}

/// For the index and each shard. The selection and the progress are those of the model that they make up.
pub(crate) fn whole_file(options: &LoadOptions) -> LoadOptions {
    let mut whole = options.clone().opens_to_load(false).root("");
    (whole.settings.patterns, whole.settings.progress) = (None, None);
    whole
}

fn places_in(map: Value) -> Result<Vec<(String, String)>> {
    let entries = map.as_dict().ok_or_else(|| Error::malformed("`weight_map` is not a dict"))?;
    let place = |(name, shard): (&str, &Value)| {
        let is_beside = |shard: &&str| {
            matches!(Vec::from_iter(Path::new(shard).components())[..], [Component::Normal(_)])
        };
        let shard = shard.as_str().filter(is_beside).ok_or_else(|| {
            Error::malformed(format_args!(
                "the shard of {} is not the name of a file beside the index",
                Excerpt(name)
            ))
        })?;
        Ok((name.to_owned(), shard.to_owned()))
    };
    entries.iter().map(place).collect()
}
