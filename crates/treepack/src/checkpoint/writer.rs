//! Every change to a folder of checkpoints, in the order that keeps it sound through a kill or a power cut.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crc32fast::Hasher;
use serde::Serialize;
use treepack_codec::internal::Sink;

use super::folder::{
    Folder, MANIFEST, REMOVED_MANIFEST, SET_ASIDE_PREFIX, State, cannot, is_damage, is_missing, step_name,
    step_number,
};
use super::manifest::{FileEntry, Manifest, is_tree_file};
use super::retention::Retention;
use super::step::Step;
use crate::save::span;
use crate::{Format, Result, SaveOptions};

/// There is one writer, so one name is enough.
const STAGING: &str = ".treepack-saving";

/// It must have the folder's lock.
#[derive(Debug)]
pub(super) struct Writer {
    pub folder: Folder,
    pub options: SaveOptions,
    pub retention: Retention,
    /// The manifests that have been read, so that a save need not read them all again.
    pub known: BTreeMap<u64, Step>,
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|cause| if is_missing(&cause) { Ok(()) } else { Err(cause) })
}

impl Writer {
    /// Makes the step durable, and only then removes old ones.
    pub fn save<T: Serialize + ?Sized>(
        &mut self,
        step: u64,
        value: &T,
        metrics: BTreeMap<String, f64>,
    ) -> Result<()> {
        let published = self.clear_staging().and_then(|()| self.publish(step, value, metrics));
        if let Err(error) = published {
            // The next save tries this again, and the error that matters is the first.
            let _ = self.clear_staging();
            return Err(error.about(format_args!("saving step {step} failed")));
        }
        let expired = self.tidy().map(|()| self.retention.expired(&Vec::from_iter(self.known.values())));
        let removals = expired.and_then(|expired| {
            let results: Vec<_> = expired.into_iter().map(|number| self.remove(number)).collect();
            results.into_iter().collect()
        });
        removals
            .map_err(|error| error.about(format_args!("step {step} is saved, but removing old steps failed")))
    }

    fn publish<T: Serialize + ?Sized>(
        &self,
        step: u64,
        value: &T,
        metrics: BTreeMap<String, f64>,
    ) -> Result<()> {
        let (Folder { path, storage }, format) = (&self.folder, self.options.format.unwrap_or(Format::Json));
        let (staging, destination, name) =
            (path.join(STAGING), self.folder.step_path(step), format!("tree.{}", format.extension()));
        let span = span(Some(&destination)).entered();
        storage.create_folder(&staging).map_err(cannot("make the folder", &staging))?;

        let (file, mut crc, mut bytes) = (staging.join(&name), Hasher::new(), 0);
        let written = storage.write(&file, &mut |sink| {
            let mut sink = Summing { sink, crc: &mut crc, bytes: &mut bytes };
            self.options
                .write(None, format, &mut sink, &span, |sink| self.options.encode(format, value, sink))
        });
        written.map_err(|error| error.in_file(Some(&file)))?;
        let saved_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let text = Manifest { step, saved_at, metrics, tree: FileEntry { name, bytes, crc: crc.finalize() } }
            .to_bytes()?;
        let file = staging.join(MANIFEST);
        storage.write(&file, &mut |sink| sink.write(&text)).map_err(|error| error.in_file(Some(&file)))?;

        self.sync(&staging)?;
        storage.rename(&staging, &destination).map_err(cannot("give the step its name", &destination))?;
        self.sync(path)
    }

    fn sync(&self, folder: &Path) -> Result<()> {
        self.folder.storage.sync_folder(folder).map_err(cannot("sync the folder", folder))
    }

    fn remove_file(&self, file: &Path) -> Result<()> {
        unless_missing(self.folder.storage.remove_file(file)).map_err(cannot("remove", file))
    }

    /// It stays if someone else has put a file in it.
    fn remove_if_empty(&self, folder: &Path) -> Result<()> {
        match unless_missing(self.folder.storage.remove_folder(folder)) {
            Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => removed.map_err(cannot("remove", folder)),
        }
    }

    /// Removes what a save that was killed or failed has left.
    pub fn clear_staging(&self) -> Result<()> {
        let staging = self.folder.path.join(STAGING);
        let entries = match self.folder.storage.list(&staging) {
            Err(cause) if is_missing(&cause) => return Ok(()),
            entries => entries.map_err(cannot("list the folder", &staging))?,
        };
        let mut ours = entries.iter().filter(|entry| entry.name == MANIFEST || is_tree_file(&entry.name));
        ours.try_for_each(|entry| self.remove_file(&staging.join(&entry.name)))?;
        self.remove_if_empty(&staging)
    }

    /// Brings what is known up to date, and finishes the removals that were cut short.
    ///
    /// A link to a step is someone else's step, so it is never known, and never removed.
    pub fn tidy(&mut self) -> Result<()> {
        let entries = self.folder.entries()?;
        let mut known = BTreeMap::new();
        for number in
            entries.iter().filter(|entry| entry.is_folder).filter_map(|entry| step_number(&entry.name))
        {
            match self
                .known
                .remove(&number)
                .map_or_else(|| self.folder.state(number), |step| Ok(State::Whole(step)))?
            {
                State::Whole(step) => drop(known.insert(number, step)),
                State::Damaged(_) => {}
                State::Absent => self.finish_removal(&self.folder.step_path(number))?,
            }
        }
        self.known = known;
        Ok(())
    }

    /// Of a known step. It is gone for good before any of its bytes are.
    pub fn remove(&mut self, number: u64) -> Result<()> {
        let path = self.folder.step_path(number);
        let renamed = self.folder.storage.rename(&path.join(MANIFEST), &path.join(REMOVED_MANIFEST));
        unless_missing(renamed).map_err(cannot("remove", &path))?;
        self.known.remove(&number);
        self.finish_removal(&path)
    }

    fn finish_removal(&self, path: &Path) -> Result<()> {
        let marker = path.join(REMOVED_MANIFEST);
        match self.folder.manifest(&marker) {
            Ok(manifest) => {
                let entries = self.folder.storage.list(path).map_err(cannot("list the folder", path))?;
                let trees = entries.iter().filter(|entry| is_tree_file(&entry.name));
                let (ours, others): (Vec<_>, Vec<_>) =
                    trees.partition(|entry| entry.name == manifest.tree.name);
                if !ours.is_empty() {
                    self.sync(path)?;
                    self.remove_file(&path.join(&manifest.tree.name))?;
                }
                // Any tree with no manifest of either name would pass for a damaged step.
                if others.is_empty() {
                    self.sync(path)?;
                    self.remove_file(&marker)?;
                }
            }
            Err(error) if is_damage(&error) => {}
            Err(error) => return Err(error),
        }
        self.remove_if_empty(path)
    }

    /// Moves a damaged step out of the way, and returns where to.
    pub fn set_aside(&mut self, number: u64) -> Result<PathBuf> {
        let (entries, base) = (self.folder.entries()?, format!("{SET_ASIDE_PREFIX}{}", step_name(number)));
        let mut names = std::iter::once(base.clone()).chain((2u64..).map(|count| format!("{base}-{count}")));
        let name = names.find(|name| entries.iter().all(|entry| entry.name != *name)).unwrap_or_default();
        let (from, to) = (self.folder.step_path(number), self.folder.path.join(name));
        self.folder.storage.rename(&from, &to).map_err(cannot("set the damaged step aside", &from))?;
        self.known.remove(&number);
        self.sync(&self.folder.path).map(|()| to)
    }
}

/// Counts and checksums what passes through.
struct Summing<'a> {
    sink: &'a mut (dyn Sink + Send),
    crc: &'a mut Hasher,
    bytes: &'a mut u64,
}

impl Sink for Summing<'_> {
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.sink.reserve(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.crc.update(bytes);
        *self.bytes += bytes.len() as u64;
        self.sink.write(bytes)
    }

    fn for_any_thread(&mut self) -> Option<&mut (dyn Sink + Send)> {
        Some(self)
    }
}
