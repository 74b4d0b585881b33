//! Hugging Face's models: an index of several files of weights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::Deserialize;
use treepack_codec::format::{Document, Entry};
use treepack_core::text::Excerpt;
use treepack_store::{Location, map_requests};

use super::json::Json;
use super::{File, FileFormat};
use crate::{Dict, Error, LeftOut, LoadOptions, Result, Value};

#[derive(Deserialize)]
struct Index {
    /// The file of each array, by its name.
    weight_map: Value,
}

pub(super) struct ShardedModel;

impl FileFormat for ShardedModel {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let (folder, path) = (file.folder()?, file.path);
        let index =
            Json.read(File { will_load: true, ..file }, &whole_file(options))?.deserialize::<Index>()?;
        let tree = join_shards(&folder, places_in(index.weight_map)?, options)?;
        Document::of_entry(Entry::Tree(tree.into()), path, &options.settings)
    }
}

/// The arrays of all the shards, unread, in the index's order.
fn join_shards(folder: &Location, places: Vec<(String, String)>, options: &LoadOptions) -> Result<Dict> {
    let names = Vec::from_iter(BTreeSet::from_iter(places.iter().map(|(_, shard)| shard)));
    let outer = options.clone();
    let whole = whole_file(options).keep_unreadable(true).on_left_out(move |what| match what {
        LeftOut::Metadata(_) => Ok(()),
        what => outer.leave_out(Some(what)),
    });
    let shards = map_requests(folder, &names, |name| match whole.open_shard(&folder.join(name))? {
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
    Ok(tree)
}

/// For the index and each shard. The selection and the progress are those of the model that they make up.
fn whole_file(options: &LoadOptions) -> LoadOptions {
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
