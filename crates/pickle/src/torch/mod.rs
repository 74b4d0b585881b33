//! torch's files, in each of which a pickle describes storages that are kept beside it.

mod archive;
mod dcp;
mod dtypes;
pub(crate) mod legacy;
mod storage;

use std::collections::HashMap;
use std::rc::Rc;

use treepack_codec::{DType, Error, Placement, Result};
use treepack_core::text::Excerpt;

pub use self::archive::read_torch;
pub use self::dcp::read_dcp;
pub(crate) use self::dtypes::{dtype_named, dtype_of_storage, quantized_dtype, storage_of};
pub(crate) use self::storage::{Signs, Storage};
use crate::graph::{Graph, Id};
use crate::misshapen;

/// What a pickle's persistent id says of a storage.
pub(crate) struct Description<'a> {
    class: &'a str,
    dtype: (DType, usize),
    key: &'a str,
    placement: Placement,
    count: usize,
    /// Before 0.4, a storage could be a part of another: its first element there, and its count.
    part: Option<(usize, usize)>,
}

impl<'a> Description<'a> {
    pub fn of(graph: &'a Graph<'_>, id: Id) -> Result<Self> {
        let bad = || misshapen("a torch storage");
        let Some(&[kind, class, key, location, count, ref more @ ..]) = graph.items(id) else {
            return Err(bad());
        };
        let (Some("storage"), Some(class), Some(key), Some(location), Some(count)) =
            (graph.text(kind), graph.global(class), graph.text(key), graph.text(location), graph.size(count))
        else {
            return Err(bad());
        };
        let part = match more.first().filter(|&&part| !graph.is_none(part)).map(|&part| graph.items(part)) {
            None => None,
            Some(Some(&[_, start, count])) => Some(graph.size(start).zip(graph.size(count)).ok_or_else(bad)?),
            Some(_) => return Err(bad()),
        };
        let placement = if location == "cpu" { Placement::Host } else { Placement::Device };
        Ok(Self { class, dtype: dtype_of_storage(class)?, key, placement, count, part })
    }

    fn byte_len(&self) -> usize {
        self.count.saturating_mul(self.dtype.1)
    }
}

/// A storage, as a pickle refers to it.
#[derive(Clone)]
pub(crate) struct Typed {
    pub storage: Storage,
    /// Such as `torch.FloatStorage`.
    pub class: Rc<str>,
    /// With the size of an element.
    pub dtype: (DType, usize),
    pub placement: Placement,
    /// The same for each reference to these bytes.
    pub key: String,
}

/// Where a file keeps its storages.
pub(crate) enum Storages<'a> {
    Archive(archive::Members<'a>),
    Legacy(HashMap<String, Storage>),
}

impl Storages<'_> {
    pub fn get(&mut self, described: &Description<'_>) -> Result<Typed> {
        let (key, len, size) = (described.key, described.byte_len(), described.dtype.1);
        let storage = match self {
            Self::Archive(members) => members.storage(key)?,
            Self::Legacy(storages) => storages.get(key).ok_or_else(|| {
                Error::malformed(format_args!("the file lacks the storage {}", Excerpt(key)))
            })?,
        };
        if storage.len() != len {
            let (key, found) = (Excerpt(key), storage.len());
            return Err(Error::malformed(format_args!(
                "the storage {key} should have {len} bytes, but has {found}"
            )));
        }
        let (storage, key) = match described.part {
            None => (storage.clone(), key.to_owned()),
            Some((start, count)) => {
                let bytes = start.saturating_mul(size)..start.saturating_add(count).saturating_mul(size);
                (storage.part(bytes)?, format!("{key}\0{start}"))
            }
        };
        let Description { class, ref dtype, placement, .. } = *described;
        Ok(Typed { storage, class: class.into(), dtype: dtype.clone(), placement, key })
    }
}
