//! A step's manifest: its metrics, and the size and checksum of each of its files.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use treepack_core::text::Excerpt;
use treepack_store::Location;

use super::names::is_data_file;
use super::seal::{deserialize, hex, seal, unseal};
use crate::{Error, ErrorKind, Result, Value, to_value};

const PLAIN_VERSION: u64 = 1;
const SHARDED_VERSION: u64 = 2;
/// Far more than any metrics take.
pub(super) const MAX_MANIFEST_LEN: u64 = 64 << 20;

/// What a save says of its step.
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
    /// By rank. A plain step has none.
    #[serde(default)]
    pub shards: Vec<FileEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
        if found == self.bytes {
            return Ok(());
        }
        let kind = if found < self.bytes { ErrorKind::Truncated } else { ErrorKind::Malformed };
        Err(Error::new(kind, format_args!("the file has {found} bytes, but {} were saved", self.bytes)))
    }
}

impl Manifest {
    pub fn now(step: u64, metrics: Metrics, main: FileEntry, shards: Vec<FileEntry>) -> Self {
        let version = if shards.is_empty() { PLAIN_VERSION } else { SHARDED_VERSION };
        let saved_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        Self {
            version,
            step,
            saved_at,
            metrics: metrics.values,
            missing_metrics: metrics.missing,
            main,
            shards,
        }
    }

    pub fn is_sharded(&self) -> bool {
        !self.shards.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &FileEntry> {
        std::iter::once(&self.main).chain(&self.shards)
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files().any(|file| file.name == name)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let entries = [
            ("treepack_checkpoint", self.version.into()),
            ("step", self.step.into()),
            ("saved_at", self.saved_at.into()),
            ("metrics", to_value(&self.metrics)?),
            (if self.is_sharded() { "index" } else { "tree" }, to_value(&self.main)?),
        ];
        let shards = self.is_sharded().then_some(("shards", to_value(&self.shards)?));
        let missing = (!self.missing_metrics.is_empty())
            .then_some(("missing_metrics", to_value(&self.missing_metrics)?));
        seal(Value::dict(entries.into_iter().chain(shards).chain(missing)))
    }

    pub fn read(file: &Location) -> Result<Self> {
        Self::parse(&file.read(MAX_MANIFEST_LEN)?).map_err(|error| error.in_file(Some(file.path())))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let tree = unseal(text, "manifest")?;
        // A later version may have other fields, and must not pass for damage.
        if let Some(later) = tree.get("treepack_checkpoint").and_then(Value::as_u64)
            && later > SHARDED_VERSION
        {
            let message = format!(
                "the step is of version {later}, and this treepack knows only up to {SHARDED_VERSION}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let manifest: Self = deserialize(tree, "manifest")?;
        if manifest.is_sharded() != (manifest.version == SHARDED_VERSION) {
            return Err(Error::malformed("the manifest's version does not fit its list of shards"));
        }
        Ok(manifest)
    }
}
