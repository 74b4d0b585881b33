//! A step's manifest: its metrics, and the size and checksum of each of its files and of itself.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::names::is_data_file;
use super::seal::{parse_crc, seal, spell_crc, unseal};
use crate::{Error, ErrorKind, Result, Value};

const PLAIN_VERSION: u64 = 1;
const SHARDED_VERSION: u64 = 2;

#[derive(Clone, Debug)]
pub(super) struct Manifest {
    pub step: u64,
    /// In seconds since 1970.
    pub saved_at: u64,
    pub metrics: BTreeMap<String, f64>,
    /// The tree, or the index of the shards.
    pub main: FileEntry,
    /// By rank. A plain step has none.
    pub shards: Vec<FileEntry>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct FileEntry {
    pub name: String,
    pub bytes: u64,
    pub crc: u32,
}

impl FileEntry {
    pub fn to_value(&self) -> Value {
        let Self { name, bytes, crc } = self;
        Value::dict([
            ("file", Value::from(&**name)),
            ("bytes", (*bytes).into()),
            ("crc32", spell_crc(*crc).into()),
        ])
    }

    pub fn of_value(entry: &Value) -> Option<Self> {
        // The name is used to remove the file, so it must not lead anywhere else.
        let name = entry.get("file")?.as_str().filter(|name| is_data_file(name))?.to_owned();
        Some(Self {
            name,
            bytes: entry.get("bytes")?.as_u64()?,
            crc: parse_crc(entry.get("crc32")?.as_str()?)?,
        })
    }

    pub fn check_size(&self, found: u64) -> Result<()> {
        if found == self.bytes {
            return Ok(());
        }
        let kind = if found < self.bytes { ErrorKind::Truncated } else { ErrorKind::Malformed };
        Err(Error::new(kind, format_args!("the file has {found} bytes, but {} were saved", self.bytes)))
    }
}

impl Manifest {
    pub fn now(step: u64, metrics: BTreeMap<String, f64>, main: FileEntry, shards: Vec<FileEntry>) -> Self {
        let saved_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        Self { step, saved_at, metrics, main, shards }
    }

    pub fn files(&self) -> impl Iterator<Item = &FileEntry> {
        std::iter::once(&self.main).chain(&self.shards)
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files().any(|file| file.name == name)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let is_plain = self.shards.is_empty();
        let entries = [
            ("treepack_checkpoint", if is_plain { PLAIN_VERSION } else { SHARDED_VERSION }.into()),
            ("step", self.step.into()),
            ("saved_at", self.saved_at.into()),
            ("metrics", Value::dict(self.metrics.iter().map(|(name, &metric)| (name, metric)))),
            (if is_plain { "tree" } else { "index" }, self.main.to_value()),
        ];
        let shards =
            (!is_plain).then(|| ("shards", Value::list(self.shards.iter().map(FileEntry::to_value))));
        seal(entries.into_iter().chain(shards))
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let tree = unseal(text, "manifest")?;
        let manifest = match tree.get("treepack_checkpoint").and_then(Value::as_u64) {
            Some(later) if later > SHARDED_VERSION => {
                let message = format!(
                    "the step is of version {later}, and this treepack knows only up to {SHARDED_VERSION}"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            version => version.and_then(|version| Self::of_tree(&tree, version)),
        };
        manifest.ok_or_else(|| Error::malformed("this is not the manifest of a step"))
    }

    fn of_tree(tree: &Value, version: u64) -> Option<Self> {
        let metrics = tree.get("metrics")?.as_dict()?.iter();
        let metrics = metrics.map(|(name, metric)| Some((name.to_owned(), metric.as_f64()?)));
        let (main, shards) = match version {
            SHARDED_VERSION => ("index", tree.get("shards")?.as_items().filter(|shards| !shards.is_empty())?),
            _ => ("tree", &[][..]),
        };
        Some(Self {
            step: tree.get("step")?.as_u64()?,
            saved_at: tree.get("saved_at")?.as_u64()?,
            metrics: metrics.collect::<Option<_>>()?,
            main: FileEntry::of_value(tree.get(main)?)?,
            shards: shards.iter().map(FileEntry::of_value).collect::<Option<_>>()?,
        })
    }
}
