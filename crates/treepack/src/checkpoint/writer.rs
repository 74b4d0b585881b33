//! Adding a step to its folder, in the order that keeps it whole or absent through a kill or a power cut.

use std::collections::BTreeMap;
use std::io::ErrorKind::{AlreadyExists, DirectoryNotEmpty};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crc32fast::Hasher;
use serde::Serialize;
use treepack_codec::internal::{Sink, lock};

use super::folder::{Folder, MANIFEST, REMOVED_MANIFEST, cannot};
use super::manifest::{FileEntry, Manifest};
use super::retention::Retention;
use crate::save::span;
use crate::{Format, Result, SaveOptions};

/// There is one writer, so one name is enough.
pub(super) const STAGING: &str = ".treepack-saving";

/// Whoever uses it has the folder's lock, and does one thing with it at a time.
#[derive(Clone, Debug)]
pub(super) struct Writer {
    pub folder: Folder,
    pub options: SaveOptions,
    pub retention: Retention,
    pub last_durable: Arc<Mutex<Option<u64>>>,
}

impl Writer {
    /// Makes the step durable, and only then removes old ones.
    pub fn save<T: Serialize + ?Sized>(
        &self,
        step: u64,
        value: &T,
        metrics: BTreeMap<String, f64>,
    ) -> Result<()> {
        let staging = self.folder.path.join(STAGING);
        if let Err(error) =
            self.folder.clear(&staging).and_then(|()| self.publish(&staging, step, value, metrics))
        {
            // The next save tries this again, and the error that matters is the first.
            let _ = self.folder.clear(&staging);
            return Err(error.about(format_args!("saving step {step} failed")));
        }
        *lock(&self.last_durable) = Some(step);
        self.remove_expired()
            .map_err(|error| error.about(format_args!("step {step} is saved, but removing old steps failed")))
    }

    /// By the manifests as they are now, since one may have been damaged or removed since the last save.
    fn remove_expired(&self) -> Result<()> {
        if self.retention.keeps_all() {
            return Ok(());
        }
        let expired = self.retention.expired(&self.folder.tidy()?);
        // One that cannot go must not keep the others.
        Vec::from_iter(expired.into_iter().map(|number| self.folder.remove(number))).into_iter().collect()
    }

    fn publish<T: Serialize + ?Sized>(
        &self,
        staging: &Path,
        step: u64,
        value: &T,
        metrics: BTreeMap<String, f64>,
    ) -> Result<()> {
        let (Folder { path, storage }, format) = (&self.folder, self.options.format.unwrap_or(Format::Json));
        let (destination, name) = (self.folder.step_path(step), format!("tree.{}", format.extension()));
        let span = span(Some(&destination)).entered();
        self.folder.make(staging)?;

        let (file, mut crc, mut bytes) = (staging.join(&name), Hasher::new(), 0);
        let written = storage.write(&file, &mut |sink| {
            let mut sink = Summing { sink, crc: &mut crc, bytes: &mut bytes };
            self.options
                .write(None, format, &mut sink, &span, |sink| self.options.encode(format, value, sink))
        });
        written.map_err(|error| error.in_file(Some(&file)))?;
        let saved_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let manifest =
            Manifest { step, saved_at, metrics, tree: FileEntry { name, bytes, crc: crc.finalize() } };
        let (file, text) = (staging.join(MANIFEST), manifest.to_bytes()?);
        storage.write(&file, &mut |sink| sink.write(&text)).map_err(|error| error.in_file(Some(&file)))?;

        self.folder.sync(staging)?;
        match storage.rename(staging, &destination) {
            Err(cause) if matches!(cause.kind(), DirectoryNotEmpty | AlreadyExists) => {
                self.move_in(staging, &destination, &manifest.tree.name)
            }
            renamed => renamed.map_err(cannot("give the step its name", &destination)),
        }?;
        self.folder.sync(path)
    }

    /// For a step's folder that has someone else's files already. Until the last rename, it is a step that
    /// is being removed.
    fn move_in(&self, staging: &Path, destination: &Path, tree: &str) -> Result<()> {
        let storage = &self.folder.storage;
        let entries = self.folder.list(destination)?;
        if let Some(taken) = entries.iter().find(|entry| entry.name == MANIFEST || entry.name == tree) {
            return Err(cannot("put the step's file there", &destination.join(&taken.name))(
                AlreadyExists.into(),
            ));
        }
        let marker = destination.join(REMOVED_MANIFEST);
        let moves = [
            (staging.join(MANIFEST), marker.clone()),
            (staging.join(tree), destination.join(tree)),
            (marker, destination.join(MANIFEST)),
        ];
        for (from, to) in moves {
            storage.rename(&from, &to).map_err(cannot("put the step's file there", &to))?;
            self.folder.sync(destination)?;
        }
        self.folder.clear(staging)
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
