//! Sending a path to the disk or, if it is a URL, to its bucket.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use treepack_codec::internal::{Input, ReadPlan, Sink, split_url, without_credentials};
use treepack_codec::{Error, ErrorKind, Limits, Result};

use crate::file::Mapping;
use crate::publish::Publication;
use crate::spool::Vet;
use crate::storage::{Disk, Storage};
use crate::wrapping::{HEAD_LEN, is_wrapped, read_stream};

/// A file being written, which is not there until it is committed.
pub trait Pending: Sink + Send {
    fn commit(self: Box<Self>) -> Result<()>;
}

impl Pending for Publication {
    fn commit(self: Box<Self>) -> Result<()> {
        Publication::commit(*self)
    }
}

/// Such a path is never taken for a local one, even if it cannot be reached.
pub fn is_url(path: &Path) -> bool {
    split_url(path).is_some()
}

/// The path that a change of the working directory cannot move.
pub fn absolute(path: &Path) -> PathBuf {
    match split_url(path) {
        Some((scheme, rest)) => format!("{scheme}://{rest}").into(),
        None => std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
    }
}

pub fn storage_of(path: &Path) -> Result<Arc<dyn Storage>> {
    let refuse = |kind, message: &str| Err(Error::new(kind, message).in_file(Some(path)));
    match split_url(path) {
        None => Ok(Arc::new(Disk)),
        Some(_) if without_credentials(path) != path => {
            refuse(ErrorKind::Invalid, "give credentials in environment variables, and not in the URL")
        }
        #[cfg(feature = "object-store")]
        Some(("s3" | "gs" | "az", _)) => Ok(Arc::new(crate::bucket::Buckets)),
        #[cfg(not(feature = "object-store"))]
        Some(("s3" | "gs" | "az", _)) => {
            refuse(ErrorKind::Unsupported, "a URL needs treepack's `object-store` feature")
        }
        Some(_) => refuse(ErrorKind::Unsupported, "a URL must start with s3://, gs:// or az://"),
    }
}

/// In a bucket, that is a prefix that some object has.
pub fn is_folder(path: &Path) -> bool {
    match is_url(path) {
        true => {
            storage_of(path).is_ok_and(|storage| storage.list(path).is_ok_and(|entries| !entries.is_empty()))
        }
        false => path.is_dir(),
    }
}

/// Opens the content of `path`. What is compressed, is UTF-16 or cannot seek is read to its end first.
pub fn open(path: &Path, mapping: Option<Mapping>, vet: Vet<'_>, limits: &Limits) -> Result<Arc<dyn Input>> {
    if !is_url(path) {
        return crate::file::open(path, mapping, vet, limits);
    }
    let input = storage_of(path)?.open(path, None)?;
    if !is_wrapped(input.head(&mut [0; HEAD_LEN])?) {
        return Ok(input);
    }
    let mut plan = ReadPlan::default();
    input.plan(0..input.size(), &mut plan);
    read_stream(&mut InOrder { input, offset: 0 }, vet, limits)
}

/// The bytes as they are stored, for reading the first of them.
pub fn open_stream(path: &Path) -> Result<Box<dyn Read>> {
    Ok(match is_url(path) {
        true => Box::new(InOrder { input: storage_of(path)?.open(path, None)?, offset: 0 }),
        false => Box::new(File::open(path).map_err(|cause| Error::io("cannot open", cause))?),
    })
}

struct InOrder {
    input: Arc<dyn Input>,
    offset: u64,
}

impl Read for InOrder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = (self.input.size() - self.offset).min(out.len() as u64) as usize;
        self.input.read_at(self.offset, &mut out[..len])?;
        self.offset += len as u64;
        Ok(len)
    }
}

/// Starts to replace `path`. Without `may_replace`, the commit fails if there is such a file by then.
pub fn begin(path: &Path, sync: bool, may_replace: bool) -> Result<Box<dyn Pending>> {
    if is_url(path) {
        storage_of(path)?;
        #[cfg(feature = "object-store")]
        return Ok(Box::new(crate::bucket::Upload::begin(path, may_replace)?));
    }
    Ok(Box::new(Publication::begin(path, sync)?.may_replace(may_replace)))
}
