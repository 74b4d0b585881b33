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
    #[serde(default)]
    metadata: Value,
}

pub(super) struct ShardedModel;

impl FileFormat for ShardedModel {
    fn read(&self, file: File<'_>, options: &LoadOptions) -> Result<Document> {
        let (folder, path) = (file.folder()?, file.path);
        let index =
            Json.read(File { will_load: true, ..file }, &for_part(options))?.deserialize::<Index>()?;
        let mut tree = join_shards(&folder, &places_in(index.weight_map)?, options)?;
        let texts = index.metadata.as_dict().into_iter().flat_map(Dict::iter);
        let metadata = texts.filter_map(|(name, text)| Some((name.to_owned(), text.as_str()?.to_owned())));
        let metadata = BTreeMap::from_iter(metadata);
        options.settings.offer_tied_names(&mut tree, &metadata);
        options.leave_out((!metadata.is_empty()).then_some(LeftOut::Metadata(metadata)))?;
        Document::of_entry(Entry::Tree(tree.into()), path, &options.settings)
    }
}

/// The arrays of all the shards, unread, in the index's order.
fn join_shards(folder: &Location, places: &[(String, String)], options: &LoadOptions) -> Result<Dict> {
    let names = Vec::from_iter(BTreeSet::from_iter(places.iter().map(|(_, shard)| shard)));
    let outer = options.clone();
    let whole = for_part(options).on_left_out(move |what| match what {
        LeftOut::Metadata(_) => Ok(()),
        what => outer.leave_out(Some(what)),
    });
    let shards = map_requests(folder, &names, |name| match whole.open_shard(&folder.join(name))? {
        tree if tree.as_dict().is_some() => Ok(tree),
        tree => Err(Error::malformed(format_args!("a shard is a dict of arrays, not {}", tree.summary()))
            .in_file(Some(folder.join(name).path()))),
    })?;
    let shards = BTreeMap::from_iter(names.into_iter().zip(shards));

    let mut tree = Dict::new();
    for (name, shard) in places {
        match shards[shard].as_dict().and_then(|arrays| arrays.get(name)) {
            Some(node) => drop(tree.insert(name, node.clone())),
            // flax's shards are nested, and their index has paths.
            None if name.contains('/') && shards[shard].get(name).is_some() => {}
            None => {
                let message = format!(
                    "the shard lacks {}, which the index puts there; download it again",
                    Excerpt(name)
                );
                return Err(Error::malformed(message).in_file(Some(folder.join(shard).path())));
            }
        }
    }
    // transformers also loads what the index does not list.
    shards.values().filter_map(Value::as_dict).for_each(|shard| add_missing(&mut tree, shard));
    Ok(tree)
}

fn add_missing(tree: &mut Dict, shard: &Dict) {
    for (name, node) in shard.iter() {
        match (tree.get_mut(name), node) {
            (None, _) => drop(tree.insert(name, node.clone())),
            (Some(Value::Dict(tree)), Value::Dict(shard)) => add_missing(tree, shard),
            _ => {}
        }
    }
}

fn for_part(options: &LoadOptions) -> LoadOptions {
    let mut part = options.clone().opens_to_load(false);
    part.settings = options.settings.for_part();
    part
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
