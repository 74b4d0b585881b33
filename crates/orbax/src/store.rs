//! The keys and values that zarr arrays are made of: a folder's files, or the entries of an OCDBT database.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use treepack_core::Result;
use treepack_core::io::{Input, ReadPlan};
use treepack_core::memory::Buffer;
use treepack_core::parallel::lock;
use treepack_core::source::Source;
use treepack_core::text::Excerpt;
use treepack_store::{Location, Region};

use crate::files::{cut_off, damaged, required};

pub struct Store {
    pub folder: Location,
    entries: HashMap<String, Entry>,
    is_database: bool,
}

/// Where a value is.
pub enum Entry {
    /// The file that the key names.
    File,
    Range(Arc<DataFile>, Range<u64>),
    /// In a node of the database.
    Inline(Blob),
}

/// A value's bytes, unread.
#[derive(Clone)]
pub struct Blob {
    pub region: Region,
    pub file: Arc<Location>,
    /// Whether they have passed a checksum already.
    pub is_checked: bool,
}

/// A file of many values, which is opened when the first is wanted.
pub struct DataFile {
    pub location: Arc<Location>,
    input: Mutex<Option<Arc<dyn Input>>>,
}

impl Store {
    pub fn of_files(folder: &Location) -> Result<Self> {
        let files = folder.storage().walk(folder.path(), &|_, _| true)?;
        let entries = files.iter().filter_map(|file| {
            let names = file.strip_prefix(folder.path()).ok()?.iter().map(|name| name.to_str());
            Some((names.collect::<Option<Vec<_>>>()?.join("/"), Entry::File))
        });
        Ok(Self { folder: folder.clone(), entries: entries.collect(), is_database: false })
    }

    pub fn of_database(folder: &Location, entries: HashMap<String, Entry>) -> Self {
        Self { folder: folder.clone(), entries, is_database: true }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// What the keys of the array with this name start with.
    pub fn prefix(&self, name: &str) -> String {
        match self.is_database {
            true if name.is_empty() || name.ends_with('/') => name.to_owned(),
            true => format!("{name}/"),
            false => name
                .split('/')
                .filter(|part| !matches!(*part, "" | "."))
                .flat_map(|part| [part, "/"])
                .collect(),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Fails if the key is missing.
    pub fn get(&self, key: &str) -> Result<Blob> {
        match self.entries.get(key) {
            Some(Entry::File) => {
                let file = Arc::new(self.folder.inside(key)?);
                let region = Region::whole(required(&file, file.open_one_of_many())?)?;
                Ok(Blob { region, file, is_checked: false })
            }
            Some(Entry::Range(file, range)) => file.range(range),
            Some(Entry::Inline(blob)) => Ok(blob.clone()),
            None if self.is_database => Err(damaged(format_args!("the database lacks {}", Excerpt(key)))),
            None => Err(damaged(format_args!("the file {} is missing", Excerpt(key)))),
        }
    }
}

impl DataFile {
    pub fn new(location: Location) -> Self {
        Self { location: Arc::new(location), input: Mutex::default() }
    }

    pub fn range(&self, range: &Range<u64>) -> Result<Blob> {
        let (file, mut opened) = (self.location.clone(), lock(&self.input));
        let input = match &*opened {
            Some(input) => input.clone(),
            None => opened.insert(required(&file, file.open_one_of_many())?).clone(),
        };
        if range.end > input.size() {
            return Err(cut_off(input.size(), range.end).in_file(Some(file.path())));
        }
        let region = Region::whole(input)?.slice(range.start as usize..range.end as usize);
        Ok(Blob { region, file, is_checked: false })
    }
}

impl Blob {
    /// A range that the caller has checked is inside it.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { region: self.region.slice(range), file: self.file.clone(), ..*self }
    }

    /// All the bytes, whose number the caller has checked.
    pub fn read(&self) -> Result<Vec<u8>> {
        // With no plan, a bucket would take many such reads for a scan, and fetch what is between them.
        let _plan = ReadPlan::of([&self.region as &dyn Source]);
        let mut buffer = Buffer::zeroed(self.region.len, 1)?;
        self.blame(self.region.read_at(0, buffer.bytes_mut())).map(|()| buffer.into_vec())
    }

    /// Names the file in an error.
    pub fn blame<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| error.in_file(Some(self.file.path())))
    }
}
