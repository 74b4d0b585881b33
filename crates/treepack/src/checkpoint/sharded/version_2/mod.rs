//! Reading a sharded step of manifest 2: a document for each rank, and an index of their skeletons.

mod merge;
mod skeleton;

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use treepack_codec::format::{Document, Entry, ReadSettings};
use treepack_core::io::{Input, ReadPlan};
use treepack_core::source::check_crc;
use treepack_store::Location;

use self::merge::merge;
use self::skeleton::Skeleton;
use crate::checkpoint::manifest::FileEntry;
use crate::checkpoint::step::Step;
use crate::{Error, LoadOptions, Result, Value};

pub(crate) struct Shards {
    folder: Location,
    shards: Vec<Arc<ShardInput>>,
}

impl Shards {
    fn new(folder: &Location, files: &[FileEntry], skeletons: &[Value]) -> Result<Self> {
        let shard = |(rank, file): (usize, &FileEntry)| {
            Some(Arc::new(ShardInput {
                skeleton: Skeleton::of_value(skeletons.get(rank)?, file.bytes)?,
                file: folder.join(&file.name),
                opened: OnceLock::new(),
            }))
        };
        let shards = files.iter().enumerate().map(shard).collect::<Option<_>>();
        let shards = shards.ok_or_else(|| {
            Error::malformed("the index does not fit the shards").in_file(Some(folder.path()))
        })?;
        Ok(Self { folder: folder.clone(), shards })
    }

    /// Checks the index, and that each shard is there with its size.
    pub fn open(step: &Step, options: &LoadOptions) -> Result<Self> {
        let (saved, file) = (&step.manifest.main, step.folder.join(&step.manifest.main.name));
        let text = file.read(saved.bytes.saturating_add(1))?;
        let parse = || {
            saved.check_size(text.len() as u64)?;
            if !options.settings.skip_checksums {
                check_crc(crc32fast::hash(&text), saved.crc)?;
            }
            LoadOptions::new().limits(options.settings.limits).from_slice::<Vec<Value>>(&text)
        };
        let skeletons = parse().map_err(|error| error.in_file(Some(file.path())))?;
        let shards = Self::new(&step.folder, &step.manifest.shards, &skeletons)?;
        shards.check_sizes(&step.manifest.shards).map(|()| shards)
    }

    /// A bucket's listing has the sizes, which saves a request for each shard.
    fn check_sizes(&self, files: &[FileEntry]) -> Result<()> {
        let listed: HashMap<_, _> =
            self.folder.list()?.into_iter().map(|entry| (entry.name, entry.bytes)).collect();
        files.iter().zip(&self.shards).try_for_each(|(saved, shard)| {
            let size = match listed.get(&saved.name) {
                Some(Some(size)) => Ok(*size),
                Some(None) => shard.open().map(|file| file.size()),
                None => Err(Error::io("cannot open", io::ErrorKind::NotFound.into())),
            };
            size.and_then(|size| saved.check_size(size))
                .map_err(|error| error.in_file(Some(shard.file.path())))
        })
    }

    fn merged(self, settings: &ReadSettings) -> Result<Value> {
        let settings = ReadSettings {
            limits: settings.limits,
            skip_checksums: settings.skip_checksums,
            ..Default::default()
        };
        let parse = |shard: Arc<ShardInput>| {
            Document::parse(shard.clone(), None, Some(shard.file.path()), &settings, false)
        };
        merge(self.shards.into_iter().map(|shard| parse(shard).map(Document::into_tree)))
    }

    pub fn into_document(self, settings: &ReadSettings) -> Result<Document> {
        let step = self.folder.path().to_owned();
        let tree = self.merged(settings).map_err(|error| error.blame_file().in_file(Some(&step)))?;
        Document::of_entry(Entry::Tree(tree), Some(&step), settings)
    }
}

/// A shard's bytes. They come from its skeleton where that has them, and else from its file.
struct ShardInput {
    skeleton: Skeleton,
    file: Location,
    opened: OnceLock<Arc<dyn Input>>,
}

impl ShardInput {
    fn open(&self) -> Result<Arc<dyn Input>> {
        let file = self.opened.get().cloned().map_or_else(|| self.file.open_one_of_many(), Ok)?;
        Ok(self.opened.get_or_init(|| file).clone())
    }
}

impl Input for ShardInput {
    fn size(&self) -> u64 {
        self.skeleton.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self.skeleton.has(&(offset..offset.saturating_add(out.len() as u64))) {
            true => self.skeleton.read_at(offset, out),
            false => self.open()?.read_at(offset, out),
        }
    }

    fn plan(&self, range: Range<u64>, plan: &mut ReadPlan) {
        // A failure to open is left for the read to report.
        if self.file.is_remote()
            && !self.skeleton.has(&range)
            && let Ok(file) = self.open()
        {
            file.plan(range, plan);
        }
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn structure(&self) -> Option<&dyn Input> {
        Some(&self.skeleton)
    }
}
