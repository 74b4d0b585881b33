//! Adding a step to its folder, and then removing the old ones.

use std::sync::{Arc, Mutex};

use serde::Serialize;
use treepack_core::parallel::lock;

use super::cleanup::Cleanup;
use super::files::write_checksummed;
use super::manifest::{Manifest, Metrics};
use super::sharded::Round;
use super::step_store::{Staging, StepStore};
use crate::save::span;
use crate::{Format, Result, SaveOptions, Value};

/// Its user holds the folder's lock, and makes one call at a time.
#[derive(Clone)]
pub(super) struct Writer {
    pub store: Arc<dyn StepStore>,
    pub options: SaveOptions,
    pub cleanup: Arc<Cleanup>,
    pub last_durable: Arc<Mutex<Option<u64>>>,
}

impl Writer {
    pub fn save<T: Serialize + ?Sized>(&self, step: u64, value: &T, metrics: Metrics) -> Result<()> {
        let staging = self.store.stage(step, None);
        let saved = self.store.discard(&staging).and_then(|()| self.write(&staging, step, value, metrics));
        // If this fails too, the next save tries again. The first error is the one that matters.
        self.finish(step, saved.map(Some).inspect_err(|_| drop(self.store.discard(&staging))))
    }

    pub fn save_shard(&self, round: &Round, tree: Value, metrics: Metrics) -> Result<()> {
        self.finish(round.step, round.save(&self.options, tree, metrics))
    }

    fn write<T: Serialize + ?Sized>(
        &self,
        staging: &Staging,
        step: u64,
        value: &T,
        metrics: Metrics,
    ) -> Result<Manifest> {
        let format = self.options.format.unwrap_or(Format::Json);
        let name = format!("tree{}.{}", staging.suffix, format.extension());
        let span = span(Some(self.store.step_folder(step).path())).entered();
        staging.folder.create_folder()?;
        let tree = write_checksummed(&staging.folder, name, |sink| {
            self.options.write(None, format, sink, &span, |sink| self.options.encode(format, value, sink))
        })?;
        let manifest = Manifest::now(step, metrics, tree, Vec::new());
        self.store.commit(staging, &manifest).map(|()| manifest)
    }

    /// Old steps go only once the new one is durable. Only the rank that has committed it has the manifest.
    fn finish(&self, step: u64, saved: Result<Option<Manifest>>) -> Result<()> {
        let manifest = saved.map_err(|error| {
            self.cleanup.forget();
            error.about(format_args!("saving step {step} failed"))
        })?;
        *lock(&self.last_durable) = Some(step);
        manifest.into_iter().for_each(|manifest| self.cleanup.after_commit(manifest));
        Ok(())
    }
}
