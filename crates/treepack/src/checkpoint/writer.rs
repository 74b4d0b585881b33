//! Adding a step to its folder, and then removing the old ones.

use std::sync::{Arc, Mutex};

use serde::Serialize;
use treepack_codec::format::with_feed;
use treepack_core::parallel::lock;
use treepack_step::{Encoding, Reader};

use super::arrays::write_tree;
use super::claim::Claim;
use super::cleanup::Cleanup;
use super::file_jobs::Destination;
use super::files::write_checksummed;
use super::health::Health;
use super::manifest::{Manifest, Metrics};
use super::names::Token;
use super::packing::Packing;
use super::sharded::Round;
use super::sharing::{Sharing, separate};
use super::step::Step;
use super::step_store::{Staging, State, StepStore};
use crate::save::span;
use crate::{Format, Result, SaveOptions, Value};

/// How a step holds its tree.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// With the large arrays in files of their own.
    Arrays(Encoding),
    OneFile(Format),
}

/// Its user holds the folder's lock, and makes one call at a time.
#[derive(Clone)]
pub(super) struct Writer {
    pub store: Arc<dyn StepStore>,
    pub options: SaveOptions,
    pub layout: Layout,
    /// Where the folder has no lock.
    pub claim: Option<Arc<Claim>>,
    pub cleanup: Arc<Cleanup>,
    pub sharing: Arc<Mutex<Sharing>>,
    pub last_durable: Arc<Mutex<Option<u64>>>,
}

impl Writer {
    /// `is_snapshot` says that all of `value` is in host memory, and cannot change.
    pub fn save<T: Serialize + ?Sized>(
        &self,
        step: u64,
        value: &T,
        is_snapshot: bool,
        metrics: Metrics,
    ) -> Result<()> {
        // With no lock, a writer that has been displaced may still be writing, and then removes what it has staged.
        let mut staging = self.store.stage(step, self.claim.as_ref().map(|_| Token::random()));
        // A folder of its own is enough, where the step gets one.
        if self.store.trusts_locks() {
            staging.suffix.clear();
        }
        let manifest = Manifest::now(step, metrics);
        if let Err(error) = self.hold_the_folder() {
            return self.finish(step, Err(error));
        }
        let saved =
            self.store.discard(&staging).and_then(|()| self.write(&staging, manifest, value, is_snapshot));
        // If this fails too, the next save tries again. The first error is the one that matters.
        self.finish(step, saved.map(Some).inspect_err(|_| drop(self.store.discard(&staging))))
    }

    pub fn save_shard(&self, round: &Round, tree: Value, metrics: Metrics) -> Result<()> {
        self.finish(round.step, round.save(self, tree, metrics))
    }

    /// Call it before any change to the folder.
    pub fn hold_the_folder(&self) -> Result<()> {
        self.claim.as_ref().map_or(Ok(()), |claim| claim.hold())
    }

    pub fn commit(&self, staging: &Staging, manifest: &Manifest) -> Result<()> {
        match &self.claim {
            Some(claim) => claim.commit(staging, manifest),
            None => self.store.commit(staging, manifest),
        }
    }

    /// For when damage has been found. Shared files are then read back before they are shared again.
    pub fn forget(&self) {
        self.cleanup.forget();
        *lock(&self.sharing) = Sharing::default();
    }

    /// The two newest steps that are left may share files, so those are then copied.
    pub fn remove(&self, step: u64) -> Result<()> {
        let mut steps = self.hold_the_folder().and_then(|()| self.cleanup.good_steps())?;
        self.cleanup.forget();
        self.store.remove(step)?;
        steps.retain(|other| other.number() != step);
        if let [.., fallback, newest] = &steps[..]
            && step > fallback.number()
            && !self.store.root().is_remote()
            && let Err(error) = separate(newest, fallback)
        {
            self.cleanup.warn(error.about("the two newest steps share a file until the next save"));
        }
        Ok(())
    }

    /// The newest good steps in order, without those in whose headers it now finds damage.
    fn earlier_steps(&self) -> Result<Vec<Step>> {
        let steps = self.cleanup.good_steps()?;
        let damage = match self.layout {
            Layout::Arrays(_) => lock(&self.sharing).prepare(&steps),
            Layout::OneFile(_) => Vec::new(),
        };
        if damage.is_empty() {
            return Ok(steps);
        }
        damage.into_iter().for_each(|(step, cause)| self.cleanup.note_damage(step, cause));
        self.cleanup.good_steps()
    }

    /// What the next step's health is judged by. A run with no step of its own may start from a symlink to another's.
    pub fn previous_step(&self, steps: &[Step]) -> Result<Option<Step>> {
        if let Some(last) = steps.last() {
            return Ok(Some(last.clone()));
        }
        let state = self.store.numbers()?.pop().and_then(|number| self.store.state(number).ok());
        Ok(if let Some(State::Whole(step)) = state { Some(step) } else { None })
    }

    fn write<T: Serialize + ?Sized>(
        &self,
        staging: &Staging,
        mut manifest: Manifest,
        value: &T,
        is_snapshot: bool,
    ) -> Result<Manifest> {
        let span = span(Some(self.store.step_folder(manifest.step).path())).entered();
        // First, since it may clear the folder of leftovers.
        let steps = self.earlier_steps()?;
        let previous = self.previous_step(&steps)?;
        let previous = previous.as_ref();
        staging.folder.create_folder()?;
        let manifest = match self.layout {
            Layout::Arrays(encoding) => with_feed(value, &self.options.settings, |tree, feed| {
                let reader = if is_snapshot { Reader::Fixed } else { Reader::Live(feed) };
                let destination = Destination { staging, step: manifest.step, rank: None, encoding };
                let progress = self.options.settings.progress.clone();
                let packing = Packing { destination, ranks: 1, steps: &steps, reader, progress };
                let manifest = write_tree(self, packing, (tree, feed), previous, manifest.clone())?;
                span.record("bytes", manifest.files().map(|(_, bytes)| bytes).sum::<u64>());
                span.record("array_bytes", tree.array_bytes());
                Ok(manifest)
            })?,
            Layout::OneFile(format) => {
                let name = format!("tree{}.{}", staging.suffix, format.extension());
                let tree = write_checksummed(&staging.folder, name, |sink| {
                    self.options
                        .write(None, format, sink, &span, |sink| self.options.encode(format, value, sink))
                })?;
                manifest.health = Some(with_feed(value, &self.options.settings, |tree, feed| {
                    let mut arrays = Vec::new();
                    tree.for_each_array(&mut |array| arrays.push(array));
                    let digests = Reader::Live(feed).digests(&arrays)?;
                    Ok(Health::judge(manifest.step, tree, digests.iter(), previous))
                })?);
                manifest.with_tree(tree)
            }
        };
        self.commit(staging, &manifest).map(|()| manifest)
    }

    /// Old steps go only once the new one is durable. Only the rank that has committed it has the manifest.
    fn finish(&self, step: u64, saved: Result<Option<Manifest>>) -> Result<()> {
        let manifest = saved.map_err(|error| {
            self.forget();
            error.about(format_args!("saving step {step} failed"))
        })?;
        *lock(&self.last_durable) = Some(step);
        manifest.into_iter().for_each(|manifest| self.cleanup.after_commit(manifest));
        Ok(())
    }
}
