//! The folder of `torch.distributed.checkpoint`, in whose files each chunk of a tensor is a `torch.save` archive.

mod metadata;
mod window;

use std::collections::BTreeMap;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;
use std::sync::Arc;

use treepack_codec::format::{ReadSettings, Tile, is_selected, join_tiles, place_in_file};
use treepack_codec::{Array, Dict, Error, ErrorKind, Result, Value};
use treepack_core::io::{Input, ReadPlan};
use treepack_core::path::Segment;
use treepack_core::text::Excerpt;
use treepack_store::zip::Archive;
use treepack_store::{Location, Region, map_requests};

use self::metadata::{Chunk, Content, Leaf, Stored};
use self::window::Window;
use super::archive::read_within;
use crate::expansion::{Expansion, NODE_BYTES, Size};
use crate::parse::parse;

/// The nested state of the checkpoint in `folder`, with its tensors joined and unread.
///
/// `None` if `metadata` is some other pickle. A tensor that the settings do not select is null, and its files are not
/// opened. If each rank has saved its own metadata, `other_ranks` gives theirs, for the rest of a sharded tensor.
pub fn read_dcp(
    folder: &Location,
    metadata: &Region,
    other_ranks: impl FnOnce() -> Result<Vec<Region>>,
    settings: &ReadSettings,
) -> Result<Option<Value>> {
    let expansion = Expansion::new(&settings.limits);
    let graph = parse(metadata, &expansion)?;
    if !metadata::is_metadata(&graph) {
        return Ok(None);
    }
    let mut leaves = metadata::leaves(&graph)?;
    let spell = |leaf: &Leaf<'_>| String::from_iter(leaf.path.iter().map(Segment::to_string));
    let paths = Vec::from_iter(leaves.iter().map(spell));

    let has_gap = |index: &usize| leaves[*index].content.as_ref().is_ok_and(Content::has_gap);
    let partial = BTreeMap::from_iter((0..leaves.len()).filter(has_gap).map(|index| (&paths[index], index)));
    let others = if partial.is_empty() { Vec::new() } else { other_ranks()? };
    let others = others.iter().map(|other| parse(other, &expansion)).collect::<Result<Vec<_>>>()?;
    for graph in &others {
        for other in metadata::leaves(graph)? {
            if let Some(Ok(own)) = partial.get(&spell(&other)).map(|&index| &mut leaves[index].content) {
                own.add_chunks(other.content?);
            }
        }
    }

    let selected = settings.selection().map(|patterns| is_selected(&patterns, &paths));
    // A pattern may reach into any other value.
    let is_wanted = |index: usize| {
        !matches!(leaves[index].content, Ok(Content::Tensor { .. }))
            || selected.as_ref().is_none_or(|is| is[index])
    };
    let is_wanted = Vec::from_iter((0..leaves.len()).map(is_wanted));
    let wanted = leaves.iter().zip(&is_wanted).filter(|(_, is_wanted)| **is_wanted);
    let stored = Vec::from_iter(wanted.flat_map(|(leaf, _)| &leaf.content).flat_map(Content::stored));

    let files = Files::open(folder, &stored, settings, &expansion)?;
    let mut plan = ReadPlan::default();
    for stored in stored {
        files.of(stored).iter().for_each(|(_, file)| Window::plan_opening(&**file, &stored.range, &mut plan));
    }
    let mut tree = Value::Dict(Dict::new());
    for ((Leaf { path, content }, is_wanted), spelled) in leaves.into_iter().zip(is_wanted).zip(paths) {
        let node =
            if is_wanted { content.and_then(|content| files.value(content, &path)) } else { Ok(Value::Null) };
        let placed = node.or_else(Value::unreadable).and_then(|node| {
            *place_of(&mut tree, &path, &expansion)? = node;
            Ok(())
        });
        placed.map_err(|error| error.at(spelled))?;
    }
    Ok(Some(tree))
}

/// Makes the containers on the way. DCP stores no empty dict, and so leaves a null in a list for one.
fn place_of<'t>(
    mut node: &'t mut Value,
    path: &[Segment<'_>],
    expansion: &Expansion,
) -> Result<&'t mut Value> {
    let clash = || Error::malformed("the metadata puts two things in one place");
    for &segment in path {
        if node.is_null() {
            *node = if let Segment::Key(_) = segment { Dict::new().into() } else { Value::List(Vec::new()) };
        }
        node = match (node, segment) {
            (Value::Dict(dict), Segment::Key(key)) => {
                if dict.get(key).is_none() {
                    expansion.spend(Size { structure: NODE_BYTES + key.len() as u64, arrays: 0 })?;
                    dict.insert(key, Value::Null);
                }
                dict.get_mut(key).ok_or_else(clash)?
            }
            (Value::List(items), Segment::Index(index)) => {
                let more = index.saturating_add(1).saturating_sub(items.len());
                expansion.spend(Size { structure: NODE_BYTES.saturating_mul(more as u64), arrays: 0 })?;
                items.resize(items.len() + more, Value::Null);
                &mut items[index]
            }
            _ => return Err(clash()),
        };
    }
    if node.is_null() { Ok(node) } else { Err(clash()) }
}

type Shard = (PathBuf, Arc<dyn Input>);

struct Files<'a> {
    /// `None` for one that is missing.
    open: BTreeMap<&'a str, Option<Shard>>,
    settings: &'a ReadSettings,
    expansion: &'a Expansion,
}

impl<'a> Files<'a> {
    fn open(
        folder: &Location,
        stored: &[&Stored<'a>],
        settings: &'a ReadSettings,
        expansion: &'a Expansion,
    ) -> Result<Self> {
        let mut ranges = BTreeMap::<_, Vec<_>>::new();
        stored.iter().for_each(|stored| ranges.entry(stored.file).or_default().push(&stored.range));
        // Ranges that overlap could make a small file stand for any number of large archives.
        for (name, ranges) in &mut ranges {
            ranges.sort_by_key(|range| range.start);
            if ranges.windows(2).any(|pair| pair[1].start < pair[0].end) {
                return Err(Error::malformed(format_args!(
                    "the metadata has chunks that overlap in {}",
                    Excerpt(name)
                )));
            }
        }
        let names = Vec::from_iter(ranges.into_keys());
        let files = map_requests(folder, &names, |name| {
            let file = folder.inside(name)?;
            match file.open_one_of_many() {
                Err(error) if error.io_error().is_some_and(|cause| cause.kind() == NotFound) => Ok(None),
                opened => Ok(Some((file.path().to_owned(), opened?))),
            }
        })?;
        Ok(Self { open: names.into_iter().zip(files).collect(), settings, expansion })
    }

    fn of(&self, stored: &Stored<'_>) -> Result<Shard> {
        let (name, advice) = (Excerpt(stored.file), "copy it again from where it was saved");
        match self.open.get(stored.file).cloned().flatten() {
            None => Err(Error::malformed(format_args!("the shard {name} is missing; {advice}"))),
            Some((_, file)) if file.size() < stored.range.end => {
                Err(Error::new(ErrorKind::Truncated, format_args!("the shard {name} is cut off; {advice}")))
            }
            Some(found) => Ok(found),
        }
    }

    fn read(&self, stored: &Stored<'_>, path: &[Segment<'_>]) -> Result<Value> {
        let (file, input) = self.of(stored)?;
        let tree = Window::open(input, stored.range.clone(), |window| {
            let archive = Archive::open(window, &self.settings.limits)?;
            let folder =
                archive.torch_folder().ok_or_else(|| Error::malformed("it is no torch.save archive"))?;
            read_within(&archive, folder, self.settings, self.expansion)
        });
        let place = || format!("byte {} of {}", stored.range.start, Excerpt(stored.file));
        let mut tree = tree.map_err(|error| error.about(place()))?;
        place_in_file(&mut tree, &file, path).map(|()| tree)
    }

    fn value(&self, content: Content<'_>, path: &[Segment<'_>]) -> Result<Value> {
        let (dtype, shape, chunks) = match content {
            Content::Object(stored) => return self.read(&stored, path),
            Content::Tensor { dtype, shape, .. } if shape.contains(&0) => {
                return Ok(Array::from_bytes(dtype, &shape, Vec::new())?.with_hint("torch")?.into());
            }
            Content::Tensor { dtype, shape, chunks } => (dtype, shape, chunks),
        };
        let tile = |Chunk { offset, shape, stored }| {
            let node = self.read(&stored, path)?;
            node.check_readable()?;
            match node {
                Value::Array(array) if (array.dtype(), array.shape()) == (&dtype, &shape) => {
                    Ok(Tile { offset, array })
                }
                other => Err(Error::malformed(format_args!(
                    "the chunk at {offset:?} should be {dtype}{shape:?}, but {} has {}",
                    Excerpt(stored.file),
                    other.summary()
                ))),
            }
        };
        join_tiles(&shape, chunks.into_iter().map(tile).collect::<Result<_>>()?).map(Value::from)
    }
}
