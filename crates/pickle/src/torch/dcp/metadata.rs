//! DCP's `.metadata`: a pickle that says what each entry is, where its pieces are stored, and how the entries nest.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use treepack_codec::{DType, Error, Result};
use treepack_core::path::Segment;
use treepack_core::shape::byte_len;

use crate::graph::{Graph, Id};
use crate::torch::dtype_named;
use crate::{misshapen, unsupported};

/// One leaf of the state.
pub(super) struct Leaf<'a> {
    pub path: Vec<Segment<'a>>,
    pub content: Result<Content<'a>>,
}

pub(super) enum Content<'a> {
    /// Any other value, saved whole.
    Object(Stored<'a>),
    /// It has no empty chunk.
    Tensor { dtype: DType, shape: Vec<usize>, chunks: Vec<Chunk<'a>> },
}

pub(super) struct Chunk<'a> {
    pub offset: Vec<usize>,
    pub shape: Vec<usize>,
    pub stored: Stored<'a>,
}

/// A range of a file that is a whole `torch.save` archive.
#[derive(Clone)]
pub(super) struct Stored<'a> {
    pub file: &'a str,
    pub range: Range<u64>,
}

/// Each `_StorageInfo`, by its entry's name and its chunk's offset.
type Places<'a> = HashMap<(&'a str, Option<Vec<usize>>), Id>;

impl<'a> Content<'a> {
    pub fn stored(&self) -> impl Iterator<Item = &Stored<'a>> {
        let (object, chunks) = match self {
            Self::Object(stored) => (Some(stored), &[][..]),
            Self::Tensor { chunks, .. } => (None, &chunks[..]),
        };
        object.into_iter().chain(chunks.iter().map(|chunk| &chunk.stored))
    }

    pub fn has_gap(&self) -> bool {
        let Self::Tensor { shape, chunks, .. } = self else { return false };
        let len = |shape| byte_len(shape, 1).unwrap_or(usize::MAX);
        chunks.iter().map(|chunk| len(&chunk.shape)).fold(0, usize::saturating_add) < len(shape)
    }

    /// Takes the chunks that it lacks from another rank's part of the same tensor.
    pub fn add_chunks(&mut self, other: Self) {
        if let (Self::Tensor { chunks, .. }, Self::Tensor { chunks: others, .. }) = (self, other) {
            let own = HashSet::<_>::from_iter(chunks.iter().map(|chunk| chunk.offset.clone()));
            chunks.extend(others.into_iter().filter(|chunk| !own.contains(&chunk.offset)));
        }
    }
}

/// Whether the pickle is DCP's.
pub(super) fn is_metadata(graph: &Graph<'_>) -> bool {
    graph.attribute(graph.root, "state_dict_metadata").is_some()
}

pub(super) fn leaves<'a>(graph: &'a Graph<'_>) -> Result<Vec<Leaf<'a>>> {
    let bad = || misshapen("DCP's metadata");
    let pairs = |field| Some(graph.entries(graph.attribute(graph.root, field)?)?.chunks_exact(2));
    let mut places = Places::new();
    for pair in pairs("storage_data").ok_or_else(bad)? {
        let name = graph.attribute(pair[0], "fqn").and_then(|name| graph.text(name)).ok_or_else(bad)?;
        places.insert(
            (name, graph.attribute(pair[0], "offset").and_then(|offset| graph.shape(offset))),
            pair[1],
        );
        graph.expansion.check_work()?;
    }
    let paths = pairs("planner_data").into_iter().flatten();
    let paths = HashMap::<_, _>::from_iter(paths.map(|pair| (graph.text(pair[0]), pair[1])));

    let leaf = |pair: &[Id]| {
        let name = graph.text(pair[0]).ok_or_else(bad)?;
        let segment =
            |&key: &Id| graph.text(key).map(Segment::Key).or_else(|| graph.size(key).map(Segment::Index));
        let path = match paths.get(&Some(name)) {
            Some(&path) => {
                graph.items(path).and_then(|keys| keys.iter().map(segment).collect()).ok_or_else(bad)?
            }
            None => vec![Segment::Key(name)],
        };
        graph.expansion.limits.check_depth(path.len())?;
        let content = content(graph, name, pair[1], &places);
        graph.expansion.check_work().map(|()| Leaf { path, content })
    };
    pairs("state_dict_metadata").ok_or_else(bad)?.map(leaf).collect()
}

fn content<'a>(graph: &'a Graph<'_>, name: &'a str, entry: Id, places: &Places<'a>) -> Result<Content<'a>> {
    let bad = || misshapen("the metadata of a tensor");
    let Some(properties) = graph.attribute(entry, "properties") else {
        return stored(graph, places.get(&(name, None))).map(Content::Object);
    };
    // Their state has been a tuple since torch 2.3.
    let dtype = graph
        .attribute(properties, "dtype")
        .or_else(|| graph.items(graph.call(properties)?.state?)?.first().copied());
    let dtype = dtype.and_then(|dtype| graph.global(dtype)?.strip_prefix("torch.")).ok_or_else(bad)?;
    let lens = |object, field| {
        let lens = graph.attribute(object, field).and_then(|lens| graph.shape(lens)).ok_or_else(bad)?;
        graph.expansion.limits.check_dimensions(lens.len()).map(|()| lens)
    };
    let ((dtype, item_size), mut chunks) = (dtype_named(dtype)?, Vec::new());
    for &chunk in graph.attribute(entry, "chunks").and_then(|chunks| graph.items(chunks)).ok_or_else(bad)? {
        let (offset, shape) = (lens(chunk, "offsets")?, lens(chunk, "sizes")?);
        if !shape.contains(&0) {
            let stored = stored(graph, places.get(&(name, Some(offset.clone()))))?;
            // An archive is longer than its data.
            if byte_len(&shape, item_size)? as u64 == stored.range.end - stored.range.start {
                return Err(unsupported(
                    "this was saved with DCP's `SerializationFormat.SAFETENSORS`; save it with the default format",
                ));
            }
            chunks.push(Chunk { offset, shape, stored });
        }
        graph.expansion.check_work()?;
    }
    Ok(Content::Tensor { dtype, shape: lens(entry, "size")?, chunks })
}

fn stored<'a>(graph: &'a Graph<'_>, place: Option<&Id>) -> Result<Stored<'a>> {
    let &place = place.ok_or_else(|| Error::malformed("the metadata does not say where this is stored"))?;
    let field = |name| graph.attribute(place, name);
    if field("transform_descriptors").and_then(|list| graph.items(list)).is_some_and(|list| !list.is_empty())
    {
        return Err(unsupported(
            "this was saved with one of DCP's extensions, such as ZStandard; load it with DCP, and save it with none",
        ));
    }
    let number = |name| graph.scalar(field(name)?)?.as_u64();
    let stored = || {
        let start = number("offset")?;
        Some(Stored {
            file: graph.text(field("relative_path")?)?,
            range: start..start.checked_add(number("length")?)?,
        })
    };
    stored().ok_or_else(|| misshapen("the place of a chunk"))
}
