//! Adding a step to its folder, and then removing the old ones.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use treepack_codec::internal::lock;

use super::folder::Folder;
use super::manifest::Manifest;
use super::names::{STAGING, Token};
use super::retention::Retention;
use super::sharded::Round;
use crate::save::span;
use crate::{Format, Result, SaveOptions, Value};

pub(super) type Metrics = BTreeMap<String, f64>;

/// Whoever uses it has the folder's lock, and does one thing with it at a time.
#[derive(Clone, Debug)]
pub(super) struct Writer {
    pub folder: Folder,
    pub options: SaveOptions,
    pub retention: Retention,
    pub last_durable: Arc<Mutex<Option<u64>>>,
}

impl Writer {
    pub fn save<T: Serialize + ?Sized>(&self, step: u64, value: &T, metrics: Metrics) -> Result<()> {
        let clear = || match self.folder.storage.has_renames() {
            true => self.folder.clear(&self.folder.path.join(STAGING)),
            // The commit may have happened, and only its answer have been lost.
            false => Ok(()),
        };
        // The next save clears again, and the error that matters is the first.
        let saved = clear().and_then(|()| self.publish(step, value, metrics)).inspect_err(|_| drop(clear()));
        self.conclude(step, saved.map(Some))
    }

    pub fn save_shard(&self, round: &Round, tree: Value, metrics: Metrics) -> Result<()> {
        let saved = round.save(&self.options, tree, metrics);
        let cleared = if saved.is_ok() { round.clear() } else { Ok(()) };
        let about = format!("step {} is saved, but removing its messages failed", round.step);
        self.conclude(round.step, saved).and(cleared.map_err(|error| error.about(about)))
    }

    /// Old steps go only once the new one is durable. Only the rank that has committed it has the manifest.
    fn conclude(&self, step: u64, saved: Result<Option<Manifest>>) -> Result<()> {
        let manifest = saved.map_err(|error| error.about(format_args!("saving step {step} failed")))?;
        *lock(&self.last_durable) = Some(step);
        manifest
            .map_or(Ok(()), |manifest| self.remove_expired(&manifest))
            .map_err(|error| error.about(format_args!("step {step} is saved, but removing old steps failed")))
    }

    /// By the manifests as they are now, since one may have been damaged or removed since the last save.
    fn remove_expired(&self, newest: &Manifest) -> Result<()> {
        if !self.folder.storage.has_renames() {
            self.folder.sweep(newest.step, |name| newest.has_file(name))?;
        }
        if self.retention.keeps_all() {
            return Ok(());
        }
        let expired = self.retention.expired(&self.folder.tidy_and_sweep()?);
        // One that cannot go must not keep the others.
        Vec::from_iter(expired.into_iter().map(|number| self.folder.remove(number))).into_iter().collect()
    }

    fn publish<T: Serialize + ?Sized>(&self, step: u64, value: &T, metrics: Metrics) -> Result<Manifest> {
        let (staging, format) =
            (self.folder.staging(step, STAGING), self.options.format.unwrap_or(Format::Json));
        let name = match self.folder.storage.has_renames() {
            true => format!("tree.{}", format.extension()),
            false => format!("tree-{}.{}", Token::random(), format.extension()),
        };
        let span = span(Some(&self.folder.step_path(step))).entered();
        self.folder.make(&staging)?;
        let tree = self.folder.write_summed(&staging, name, |sink| {
            self.options.write(None, format, sink, &span, |sink| self.options.encode(format, value, sink))
        })?;
        let manifest = Manifest::now(step, metrics, tree, Vec::new());
        self.folder.commit(&staging, &manifest).map(|()| manifest)
    }
}
