//! A step's manifest: its metrics, and the size and checksum of each of its files.

use std::collections::{BTreeMap, HashSet};
use std::time::SystemTime;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use treepack_core::text::Excerpt;
use treepack_step::{Summary, check_size};
use treepack_store::Location;

use super::health::Health;
use super::names::is_data_file;
use super::seal::{deserialize, hex, long_hex, seal, unseal};
use crate::{Error, ErrorKind, Result, Value, to_value};

/// A tree in one file.
const ONE_FILE_VERSION: u64 = 1;
/// A document for each rank. It is no longer written.
const SHARDED_VERSION: u64 = 2;
/// A tree with its large arrays in files beside it.
const ARRAYS_VERSION: u64 = 3;
/// What an index may stand for grows with the ranks, so their count needs a bound.
const MAX_RANKS: usize = 1 << 20;
/// Far more than any metrics take.
pub(super) const MAX_MANIFEST_LEN: u64 = 64 << 20;

/// What a save says of its step.
#[derive(Default)]
pub(crate) struct Metrics {
    pub values: BTreeMap<String, f64>,
    /// Those that a rule ranks by, and that the save has not given.
    pub missing: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Manifest {
    #[serde(rename = "treepack_checkpoint")]
    version: u64,
    pub step: u64,
    /// In seconds since 1970.
    pub saved_at: u64,
    pub metrics: BTreeMap<String, f64>,
    #[serde(default)]
    pub missing_metrics: Vec<String>,
    /// The tree, or the index of the shards.
    #[serde(rename = "tree", alias = "index")]
    pub main: FileEntry,
    /// By rank, in version 2.
    #[serde(default)]
    pub shards: Vec<FileEntry>,
    /// How many wrote it, if it is a sharded step of version 3.
    #[serde(default)]
    pub ranks: Option<usize>,
    #[serde(default)]
    pub arrays: Option<Vec<ArrayFileEntry>>,
    /// `None` if its NaNs were not counted.
    #[serde(default)]
    pub health: Option<Health>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ArrayFileEntry {
    #[serde(rename = "file", deserialize_with = "data_file_name")]
    pub name: String,
    pub bytes: u64,
    #[serde(rename = "xxh3", with = "long_hex")]
    pub hash: u128,
    /// The step that wrote the bytes. It is an earlier one if the file is shared.
    pub written_at: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
}

impl ArrayFileEntry {
    pub fn summary(&self) -> Summary {
        Summary { bytes: self.bytes, hash: self.hash }
    }

    /// Equal for the files of two steps if they may be one file.
    pub fn identity(&self) -> (u64, u128) {
        (self.written_at, self.hash)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    #[serde(rename = "file", deserialize_with = "data_file_name")]
    pub name: String,
    pub bytes: u64,
    #[serde(rename = "crc32", with = "hex")]
    pub crc: u32,
}

/// The name is used to remove the file, so it must not lead anywhere else.
fn data_file_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match String::deserialize(deserializer)? {
        name if is_data_file(&name) => Ok(name),
        name => Err(D::Error::custom(format_args!("a step has no file named {}", Excerpt(&name)))),
    }
}

impl FileEntry {
    pub fn check_size(&self, found: u64) -> Result<()> {
        check_size(found, self.bytes)
    }
}

impl Manifest {
    /// Its main file is for the caller to set.
    pub fn now(step: u64, metrics: Metrics) -> Self {
        Self {
            version: ONE_FILE_VERSION,
            step,
            saved_at: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            metrics: metrics.values,
            missing_metrics: metrics.missing,
            main: FileEntry::default(),
            shards: Vec::new(),
            ranks: None,
            arrays: None,
            health: None,
        }
    }

    pub fn with_arrays(self, main: FileEntry, arrays: Vec<ArrayFileEntry>) -> Self {
        Self { version: ARRAYS_VERSION, main, arrays: Some(arrays), ..self }
    }

    pub fn with_tree(self, main: FileEntry) -> Self {
        Self { main, ..self }
    }

    pub fn is_sharded(&self) -> bool {
        self.ranks.is_some() || !self.shards.is_empty()
    }

    pub fn array_files(&self) -> &[ArrayFileEntry] {
        self.arrays.as_deref().unwrap_or_default()
    }

    /// The name and the size of each file but the manifest.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let whole = std::iter::once(&self.main).chain(&self.shards).map(|file| (&*file.name, file.bytes));
        whole.chain(self.array_files().iter().map(|file| (&*file.name, file.bytes)))
    }

    pub fn names(&self) -> HashSet<&str> {
        self.files().map(|(name, _)| name).collect()
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files().any(|(own, _)| own == name)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let entries = [
            ("treepack_checkpoint", self.version.into()),
            ("step", self.step.into()),
            ("saved_at", self.saved_at.into()),
            ("metrics", to_value(&self.metrics)?),
            (if self.is_sharded() { "index" } else { "tree" }, to_value(&self.main)?),
        ];
        let optional = [
            self.ranks.map(|count| ("ranks", (count as u64).into())),
            self.arrays.is_some().then_some(("arrays", to_value(&self.arrays)?)),
            (!self.missing_metrics.is_empty())
                .then_some(("missing_metrics", to_value(&self.missing_metrics)?)),
            self.health.is_some().then_some(("health", to_value(&self.health)?)),
        ];
        seal(Value::dict(entries.into_iter().chain(optional.into_iter().flatten())))
    }

    pub fn read(file: &Location) -> Result<Self> {
        Self::parse(&file.read(MAX_MANIFEST_LEN)?).map_err(|error| error.in_file(Some(file.path())))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let tree = unseal(text, "manifest")?;
        // A later version may have other fields, and must not pass for damage.
        if let Some(later) = tree.get("treepack_checkpoint").and_then(Value::as_u64)
            && later > ARRAYS_VERSION
        {
            let message = format!(
                "the step is of version {later}, and this treepack knows only up to {ARRAYS_VERSION}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let manifest: Self = deserialize(tree, "manifest")?;
        if manifest.shards.is_empty() == (manifest.version == SHARDED_VERSION) {
            return Err(Error::malformed("the manifest's version does not fit its list of shards"));
        } else if manifest.arrays.is_some() != (manifest.version == ARRAYS_VERSION)
            || (manifest.ranks.is_some() && manifest.arrays.is_none())
        {
            return Err(Error::malformed("the manifest's version does not fit its list of arrays"));
        } else if manifest.ranks.is_some_and(|count| !(1..=MAX_RANKS).contains(&count)) {
            return Err(Error::malformed("the manifest's count of ranks is not that of any job"));
        }
        Ok(manifest)
    }
}
