//! The form that `torch.save` wrote before 1.6, and that `pickle` still embeds each storage in.
//!
//! It is five pickles in a row: a mark, a version, the system, the object and its storages' keys. Each storage
//! follows as a count of elements and their bytes, which are always little-endian. It has no checksum.

use std::collections::HashMap;

use treepack_codec::{Error, ErrorKind, Limits, Result, Value};
use treepack_core::io::ReadPlan;
use treepack_core::source::Source;
use treepack_core::text::Excerpt;
use treepack_store::Region;

use super::{Description, Storage, Storages, Typed};
use crate::expansion::Expansion;
use crate::graph::{Graph, Node};
use crate::parse::parse;
use crate::unsupported;

const MARK: u128 = 0x1950_a86a_20f9_469c_fc6c;
const VERSION: usize = 1001;
/// Ten times what the pickles around one storage take.
pub(crate) const MAX_EMBEDDED_HEADER: usize = 4096;

/// Whether this pickle is the first of the five.
pub(crate) fn is_mark(first: &Graph<'_>) -> bool {
    first.scalar(first.root) == Some(&MARK.into()) && first.end < first.region.len
}

/// The tree, and where its last storage ends. `mark` is the file's first pickle.
pub(crate) fn read(mark: &Graph<'_>) -> Result<(Value, usize)> {
    let (file, expansion) = (mark.region, mark.expansion);
    let from_object = from_object(mark)?;
    let object = parse(&from_object, expansion)?;
    let (storages, end) = locate(&object, file)?;
    expansion.allow_for(0, end as u64);
    Ok((crate::recognise::tree(&object, Some(&mut Storages::Legacy(storages)))?, end))
}

/// The one storage of the bytes that `torch.storage._load_from_bytes` is given.
pub(crate) fn embedded_storage(file: &Region, limits: &Limits) -> Result<Typed> {
    // An expansion of its own, or each call would raise what the outer pickle is allowed.
    let (header, expansion) = (file.slice(0..file.len.min(MAX_EMBEDDED_HEADER)), Expansion::new(limits));
    let (mark, misshapen) = (parse(&header, &expansion)?, || Error::malformed("the bytes hold no storage"));
    let from_object = from_object(Some(&mark).filter(|mark| is_mark(mark)).ok_or_else(misshapen)?)?;
    let object = parse(&from_object, &expansion)?;
    let Node::Persistent(description) = object.nodes[object.root] else { return Err(misshapen()) };
    Storages::Legacy(locate(&object, file)?.0).get(&Description::of(&object, description)?)
}

fn after(pickle: &Graph<'_>) -> Region {
    pickle.region.slice(pickle.end..pickle.region.len)
}

fn from_object(mark: &Graph<'_>) -> Result<Region> {
    let from_version = after(mark);
    let version = parse(&from_version, mark.expansion)?;
    if version.size(version.root) != Some(VERSION) {
        return Err(unsupported(format_args!("this torch.save file is not of the version {VERSION}")));
    }
    parse(&after(&version), mark.expansion).map(|system| after(&system))
}

/// Each storage by its key, and where the last one ends in `file`.
fn locate(object: &Graph<'_>, file: &Region) -> Result<(HashMap<String, Storage>, usize)> {
    let described = object.nodes.iter().filter_map(|node| match node {
        Node::Persistent(description) => Description::of(object, *description).ok(),
        _ => None,
    });
    let described = HashMap::<_, _>::from_iter(described.map(|storage| (storage.key, storage)));
    let from_keys = after(object);
    let keys = parse(&from_keys, object.expansion)?;
    let not_keys = || Error::malformed("the pickle after the object is not a list of storages");

    let (mut end, mut plan) = ((from_keys.start - file.start) as usize + keys.end, ReadPlan::default());
    let mut places = Vec::new();
    for &key in keys.items(keys.root).ok_or_else(not_keys)? {
        let key = keys.text(key).ok_or_else(not_keys)?;
        let storage = described.get(key).ok_or_else(|| {
            Error::malformed(format_args!("the storage {} is of no known type", Excerpt(key)))
        })?;
        let start = end + size_of::<u64>();
        end = start.saturating_add(storage.byte_len());
        if end > file.len {
            let message = format!("the file is cut off in the storage {}", Excerpt(key));
            return Err(Error::new(ErrorKind::Truncated, message));
        }
        file.plan(start - size_of::<u64>()..start, &mut plan);
        places.push((storage, start..end));
    }

    let mut storages = HashMap::new();
    for (storage, range) in places {
        let mut count = [0; size_of::<u64>()];
        file.read_at(range.start - count.len(), &mut count)?;
        if u64::from_le_bytes(count) != storage.count as u64 {
            let (key, wanted, found) = (Excerpt(storage.key), storage.count, u64::from_le_bytes(count));
            return Err(Error::malformed(format_args!(
                "the storage {key} should have {wanted} elements, but has {found}"
            )));
        }
        storages.insert(storage.key.to_owned(), Storage::unchecked(file.slice(range))?);
    }
    Ok((storages, end))
}
