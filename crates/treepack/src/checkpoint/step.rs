//! What is known of a step without reading its tree.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use treepack_store::Location;

use super::manifest::Manifest;

/// A step, as its manifest describes it.
#[derive(Clone, Debug)]
pub struct Step {
    pub(super) folder: Location,
    pub(super) manifest: Manifest,
}

impl Step {
    /// The number that it was saved with.
    pub fn number(&self) -> u64 {
        self.manifest.step
    }

    /// Its folder, which [`load`](crate::load), [`open`](crate::open) and the command take like a file.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The metrics that it was saved with.
    pub fn metrics(&self) -> &BTreeMap<String, f64> {
        &self.manifest.metrics
    }

    /// The size of its tree's file, or of its shards and their index.
    pub fn bytes(&self) -> u64 {
        self.manifest.files().fold(0, |total, file| total.saturating_add(file.bytes))
    }

    /// When it was written, to the second, by the clock of the machine that wrote it.
    pub fn saved_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(self.manifest.saved_at))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
