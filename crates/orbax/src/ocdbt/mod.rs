//! TensorStore's OCDBT: a B+tree of keys, whose nodes and larger values are ranges of data files.
//!
//! Only the newest version of the tree is read. When several processes save, each writes a database of its own, and
//! the top one then refers to their data files.

mod decode;
mod format;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use treepack_codec::format::ReadSettings;
use treepack_core::Result;
use treepack_core::limits::Budget;
use treepack_core::text::Excerpt;
use treepack_store::{Location, Region, map_requests};

use self::decode::{Cursor, unwrap};
use self::format::{Child, Content, Reference, parse_manifest, parse_node};
use crate::files::{damaged, required};
use crate::store::{Blob, DataFile, Entry, Store};

pub const MANIFEST: &str = "manifest.ocdbt";
const MANIFEST_MAGIC: u32 = 0x0cdb_3a2a;
const NODE_MAGIC: u32 = 0x0cdb_20de;

/// Reads all the nodes, and none of the values that are outside them.
pub fn open(folder: &Location, settings: &ReadSettings, budget: &mut Budget) -> Result<Store> {
    let (checks, files, entries) = (!settings.skip_checksums, HashMap::new(), HashMap::new());
    let mut walk = Walk { folder, checks, budget, files, entries };
    let (mut level, mut seen) = (Vec::from_iter(walk.root()?), HashSet::new());
    while !level.is_empty() {
        let mut places = Vec::new();
        for Child { node, .. } in &level {
            let file = walk.file(node)?;
            // Shared nodes would let a small file stand for a tree of any size.
            if !seen.insert((node.file.clone(), node.range.start)) {
                return Err(damaged("a node has two parents").in_file(Some(file.location.path())));
            }
            places.push((file, node.range.clone()));
        }
        let blobs = map_requests(folder, &places, |(file, range)| file.range(range))?;
        blobs.iter().try_for_each(|blob| walk.budget.spend(blob.region.len))?;
        let nodes = map_requests(folder, &blobs, Blob::read)?;
        for ((child, blob), node) in std::mem::take(&mut level).iter().zip(&blobs).zip(nodes) {
            level.extend(blob.blame(walk.node(child, blob, &node))?);
        }
    }
    Ok(Store::of_database(folder, walk.entries))
}

struct Walk<'a> {
    folder: &'a Location,
    checks: bool,
    budget: &'a mut Budget,
    files: HashMap<Arc<str>, Arc<DataFile>>,
    entries: HashMap<String, Entry>,
}

impl Walk<'_> {
    /// `None` if the database is empty.
    fn root(&mut self) -> Result<Option<Child>> {
        let file = Arc::new(self.folder.join(MANIFEST));
        let blob =
            Blob { region: Region::whole(required(&file, file.open(None))?)?, file, is_checked: false };
        self.budget.spend(blob.region.len)?;
        let body =
            blob.blame(unwrap(&blob.read()?, MANIFEST_MAGIC, "the manifest", self.checks, self.budget))?;
        blob.blame(parse_manifest(&mut Cursor::new(&body, self.budget)))
    }

    /// Keeps a leaf's entries, or returns an interior node's children.
    fn node(&mut self, child: &Child, stored: &Blob, bytes: &[u8]) -> Result<Vec<Child>> {
        let body = Arc::new(unwrap(bytes, NODE_MAGIC, "a node of the database", self.checks, self.budget)?);
        let (children, values) = parse_node(&mut Cursor::new(&body, self.budget), child)?;
        let inline =
            Blob { region: Region::whole(body)?, file: stored.file.clone(), is_checked: self.checks };
        for (key, content) in values {
            let entry = match content {
                Content::Inline(range) => Entry::Inline(inline.slice(range)),
                Content::Indirect(value) => Entry::Range(self.file(&value)?, value.range),
            };
            if self.entries.contains_key(&key) {
                return Err(damaged(format_args!("the key {} is repeated", Excerpt(&key))));
            }
            self.entries.insert(key, entry);
        }
        Ok(children)
    }

    fn file(&mut self, reference: &Reference) -> Result<Arc<DataFile>> {
        if let Some(file) = self.files.get(&reference.file) {
            return Ok(file.clone());
        }
        let file = Arc::new(DataFile::new(self.folder.inside(&reference.file)?));
        self.files.insert(reference.file.clone(), file.clone());
        Ok(file)
    }
}
