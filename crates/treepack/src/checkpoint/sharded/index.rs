//! Reading a sharded step through its index, which is the outlines of its shards.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use treepack_codec::internal::{Document, Entry, Input, ReadPlan, ReadSettings, check_crc};
use treepack_store::Storage;

use super::merge::merge;
use super::outline::Outline;
use crate::checkpoint::folder::{Folder, cannot};
use crate::checkpoint::manifest::FileEntry;
use crate::checkpoint::step::Step;
use crate::{Error, LoadOptions, Result, Value};

/// On a disk, any further shard is opened for each read, since a process may have only 1,024 files open.
const MOST_KEPT_OPEN: usize = 256;

pub(crate) struct Shards {
    step: PathBuf,
    shards: Vec<Arc<ShardInput>>,
}

impl Shards {
    pub(in crate::checkpoint) fn new(
        folder: &Folder,
        step: &Path,
        files: &[FileEntry],
        outlines: &[Value],
    ) -> Result<Self> {
        let shard = |(rank, file): (usize, &FileEntry)| {
            Some(Arc::new(ShardInput {
                outline: Outline::of_value(outlines.get(rank)?, file.bytes)?,
                storage: folder.storage.clone(),
                file: step.join(&file.name),
                opened: (rank < MOST_KEPT_OPEN || !folder.storage.has_renames()).then(OnceLock::new),
            }))
        };
        let shards = files.iter().enumerate().map(shard).collect::<Option<_>>();
        let shards = shards
            .ok_or_else(|| Error::malformed("the index does not fit the shards").in_file(Some(step)))?;
        Ok(Self { step: step.to_owned(), shards })
    }

    /// Checks the index, and that each shard is there with its size.
    pub(in crate::checkpoint) fn open(folder: &Folder, step: &Step, options: &LoadOptions) -> Result<Self> {
        let (saved, file) = (&step.manifest.main, step.path.join(&step.manifest.main.name));
        let text = folder.read_file(&file, saved.bytes.saturating_add(1))?;
        let parse = || {
            saved.check_size(text.len() as u64)?;
            if !options.settings.skip_checksums {
                check_crc(crc32fast::hash(&text), saved.crc)?;
            }
            LoadOptions::new().limits(options.settings.limits).from_slice::<Vec<Value>>(&text)
        };
        let outlines = parse().map_err(|error| error.in_file(Some(&file)))?;
        let shards = Self::new(folder, &step.path, &step.manifest.shards, &outlines)?;
        shards.check_sizes(folder, &step.manifest.shards).map(|()| shards)
    }

    /// A bucket's listing has the sizes, which saves a request for each shard.
    pub(in crate::checkpoint) fn check_sizes(&self, folder: &Folder, files: &[FileEntry]) -> Result<()> {
        let listed: HashMap<_, _> =
            folder.list(&self.step)?.into_iter().map(|entry| (entry.name, entry.bytes)).collect();
        files.iter().zip(&self.shards).try_for_each(|(saved, shard)| {
            let size = match listed.get(&saved.name) {
                Some(Some(size)) => Ok(*size),
                Some(None) => shard.file().map(|file| file.size()),
                None => Err(cannot("open", &shard.file)(io::ErrorKind::NotFound.into())),
            };
            size.and_then(|size| saved.check_size(size)).map_err(|error| error.in_file(Some(&shard.file)))
        })
    }

    pub(super) fn merged(self, settings: &ReadSettings) -> Result<Value> {
        let settings = ReadSettings {
            limits: settings.limits,
            skip_checksums: settings.skip_checksums,
            ..Default::default()
        };
        let parse = |shard: Arc<ShardInput>| {
            Document::parse(shard.clone(), None, Some(&shard.file), &settings, false)
        };
        merge(self.shards.into_iter().map(|shard| parse(shard).map(Document::into_tree)))
    }

    pub fn into_document(self, settings: &ReadSettings) -> Result<Document> {
        let step = self.step.clone();
        let tree = self.merged(settings).map_err(|error| error.blame_file().in_file(Some(&step)))?;
        Document::of_entry(Entry::Tree(tree), Some(&step), settings)
    }
}

/// A shard, of which only the data that its outline lacks is read.
struct ShardInput {
    outline: Outline,
    storage: Arc<dyn Storage>,
    file: PathBuf,
    opened: Option<OnceLock<Arc<dyn Input>>>,
}

impl ShardInput {
    fn file(&self) -> Result<Arc<dyn Input>> {
        let Some(opened) = &self.opened else { return self.storage.open(&self.file, None) };
        let file = opened.get().cloned().map_or_else(|| self.storage.open(&self.file, None), Ok)?;
        Ok(opened.get_or_init(|| file).clone())
    }
}

impl Input for ShardInput {
    fn size(&self) -> u64 {
        self.outline.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self.outline.has(&(offset..offset.saturating_add(out.len() as u64))) {
            true => self.outline.read_at(offset, out),
            false => self.file()?.read_at(offset, out),
        }
    }

    fn plan(&self, range: Range<u64>, plan: &mut ReadPlan) {
        // A failure to open is left for the read to report.
        if !self.storage.has_renames()
            && !self.outline.has(&range)
            && let Ok(file) = self.file()
        {
            file.plan(range, plan);
        }
    }

    fn is_distant(&self) -> bool {
        true
    }

    fn structure(&self) -> Option<&dyn Input> {
        Some(&self.outline)
    }
}
