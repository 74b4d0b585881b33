//! What is known of a step without reading its tree.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use treepack_store::Location;

use super::health::Nans;
use super::manifest::Manifest;

/// A step, as its manifest describes it.
#[derive(Clone, Debug)]
pub struct Step {
    pub(super) folder: Location,
    pub(super) manifest: Arc<Manifest>,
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

    /// The size of its files but the manifest. Those that it shares with other steps count in full.
    pub fn bytes(&self) -> u64 {
        self.manifest.files().fold(0, |total, (_, bytes)| total.saturating_add(bytes))
    }

    /// What makes it unhealthy: NaNs in arrays that had none in the last healthy step.
    pub fn nans(&self) -> Option<&Nans> {
        self.manifest.health.as_ref()?.nans.as_ref()
    }

    /// Whether it has no such [NaNs](Self::nans). A step of release 0.1 always passes, since they were not counted.
    pub fn is_healthy(&self) -> bool {
        self.nans().is_none()
    }

    /// When it was written, to the second, by the clock of the machine that wrote it.
    pub fn saved_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(self.manifest.saved_at))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
