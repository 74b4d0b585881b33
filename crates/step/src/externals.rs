//! The arrays that a step's tree refers to.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use treepack_codec::Array;
use treepack_codec::format::{Externals, Reference, StoredArray};
use treepack_core::shape::byte_len;
use treepack_core::source::{Source, verify_all};
use treepack_core::text::Excerpt;
use treepack_core::{DType, Error, Result, view};
use treepack_store::{Location, map_requests};

use crate::header::Summary;
use crate::source::{Blocks, LazyFile};

/// Says whether a step has a file of this name, and then what its manifest keeps of it, if that is known.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<Option<Summary>>;

/// The files beside a tree. None is opened while the tree is parsed.
pub struct ArrayFiles<'a> {
    folder: &'a Location,
    lookup: Lookup<'a>,
    checks: bool,
    files: HashMap<String, Arc<LazyFile>>,
    /// By file, name, size and hash, since tied arrays refer to the same one.
    indices: HashMap<(String, String, usize, u128), usize>,
    sources: Vec<Weak<Blocks>>,
}

impl<'a> ArrayFiles<'a> {
    /// With `checks` off, no hash is looked at.
    pub fn new(folder: &'a Location, lookup: Lookup<'a>, checks: bool) -> Self {
        Self { folder, lookup, checks, files: HashMap::new(), indices: HashMap::new(), sources: Vec::new() }
    }

    /// The arrays that the parsed tree still has, after its selection.
    pub fn into_wanted(self) -> Wanted {
        Wanted {
            folder: Some(self.folder.clone()),
            sources: self.sources.iter().filter_map(Weak::upgrade).collect(),
        }
    }

    fn file(&mut self, name: &str) -> Result<Arc<LazyFile>> {
        if !self.files.contains_key(name) {
            let unknown = || Error::malformed(format_args!("a step has no file named {}", Excerpt(name)));
            let file =
                LazyFile::new(self.folder.join(name), (self.lookup)(name).ok_or_else(unknown)?, self.checks);
            self.files.insert(name.to_owned(), Arc::new(file));
        }
        Ok(self.files[name].clone())
    }
}

impl Externals for ArrayFiles<'_> {
    fn take(&mut self, reference: Reference<'_>, dtype: &DType, shape: &[usize]) -> Result<StoredArray> {
        let unplaced =
            || Error::malformed("the array is stored elsewhere, and has no \"__file__\" and \"__xxh3__\"");
        let (name, (file_name, hash)) = (reference.name, reference.file.ok_or_else(unplaced)?);
        let file = self.file(file_name)?;
        // Only the file tells the size of an unknown dtype.
        let len = match dtype.item_size() {
            Some(size) => byte_len(shape, size)?,
            None => file.get().and_then(|file| Ok(file.arrays[file.index_of(name)?].len))?,
        };
        let key = (file_name.to_owned(), name.to_owned(), len, hash);
        let source =
            self.indices.get(&key).and_then(|&index| self.sources[index].upgrade()).unwrap_or_else(|| {
                let source = Arc::new(Blocks::new(file, name.to_owned(), len, hash));
                self.indices.insert(key, self.sources.len());
                self.sources.push(Arc::downgrade(&source));
                source
            });
        Ok(StoredArray { stored: Array::from_source(dtype.clone(), shape, source)?, is_fortran: false })
    }
}

/// The stored arrays of a tree that is being read.
#[derive(Default)]
pub struct Wanted {
    folder: Option<Location>,
    sources: Vec<Arc<Blocks>>,
}

impl Wanted {
    /// Opens their files and checks the headers. On a disk, the arrays then stay readable if the step is removed.
    pub fn open(&self) -> Result<()> {
        let mut seen = HashSet::new();
        let files =
            self.sources.iter().map(|source| &source.file).filter(|file| seen.insert(Arc::as_ptr(file)));
        if let Some(folder) = &self.folder {
            map_requests(folder, &Vec::from_iter(files), |file| file.get().map(drop))?;
        }
        self.sources.iter().try_for_each(|source| source.open())
    }

    /// Whether a read of any of them has met damage.
    pub fn has_met_damage(&self) -> bool {
        self.sources.iter().any(|source| source.is_damaged.load(Relaxed))
    }

    /// Checks the blocks that no read has checked.
    pub fn check_unread(&self) -> Result<()> {
        let (damaged, others) =
            self.sources.iter().partition::<Vec<_>, _>(|source| source.is_damaged.load(Relaxed));
        let mut runs = Vec::new();
        for source in damaged.into_iter().chain(others) {
            runs.extend(
                source
                    .unchecked()?
                    .into_iter()
                    .map(|run| view::slice(source.clone(), &[source.len()], 1, &[run])),
            );
        }
        verify_all(&Vec::from_iter(runs.iter().map(|run| &**run)))
    }
}
