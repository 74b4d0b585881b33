//! S3, Google Cloud Storage and Azure as a [`Storage`], through `object_store`, with calls that block.

mod client;
mod connection;
mod download;
mod failure;
mod read_ahead;
mod retry;
mod runtime;
mod settings;
mod upload;

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};
use treepack_core::{Error, Result};

pub(crate) use self::client::Bucket;
use self::download::Download;
use self::retry::{Attempt, Pace};
use self::runtime::run;
use self::upload::{Upload, abort_noted, delete};
use crate::file_input::Mapping;
use crate::storage::{FolderEntry, Opened, PendingFile, Storage, UPLOAD_SUFFIX, WriteMode};

/// `None` for the empty object that some programs make to stand for the folder itself.
fn relative_name(folder: &object_store::path::Path, object: &ObjectMeta) -> Option<String> {
    let names: Vec<_> = object.location.prefix_match(folder)?.map(|name| name.as_ref().to_owned()).collect();
    (!names.is_empty()).then(|| names.join("/"))
}

impl Storage for Bucket {
    fn is_remote(&self) -> bool {
        true
    }

    fn has_atomic_renames(&self, _: &Path) -> bool {
        false
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        run(self.object(folder)?.request(Pace::Quick, async |Attempt { store, key, .. }| {
            // It follows the continuation tokens, so the list is whole.
            let listed = store.list_with_delimiter(Some(&key)).await?;
            let folders = listed.common_prefixes.iter().filter_map(|prefix| {
                Some(FolderEntry { name: prefix.filename()?.to_owned(), is_folder: true, bytes: None })
            });
            let files = listed.objects.iter().filter_map(|object| {
                Some(FolderEntry {
                    name: relative_name(&key, object)?,
                    is_folder: false,
                    bytes: Some(object.size),
                })
            });
            Ok(folders.chain(files).collect())
        }))
    }

    /// One listing of the whole prefix is quicker than a request for each folder.
    fn walk(&self, path: &Path, is_wanted: &dyn Fn(&Path, bool) -> bool) -> Result<Vec<PathBuf>> {
        let listed = self.object(path).and_then(|object| {
            run(object.request(Pace::Slow, async |Attempt { store, key, .. }| {
                let objects: Vec<_> = store.list(Some(&key)).try_collect().await?;
                Ok(Vec::from_iter(objects.iter().filter_map(|object| relative_name(&key, object))))
            }))
        });
        let names = listed.map_err(|cause| Error::io("cannot list the folder", cause))?;
        if names.is_empty() {
            self.open(path, None)?;
            return Ok(Vec::from_iter(is_wanted(Path::new(""), false).then(|| path.to_owned())));
        }
        Ok(names.iter().filter(|name| is_wanted(name.as_ref(), false)).map(|name| path.join(name)).collect())
    }

    fn open(&self, file: &Path, _: Option<Mapping>) -> Result<Opened> {
        let download = self.object(file).and_then(Download::open);
        Ok(Opened::Seekable(Arc::new(download.map_err(|cause| Error::io("cannot open", cause))?)))
    }

    fn create(&self, file: &Path, mode: WriteMode) -> Result<Box<dyn PendingFile + '_>> {
        let object = self.object(file).map_err(|cause| Error::io("cannot create", cause))?;
        if object.key.as_ref().is_empty() || file.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Error::io("cannot create", io::ErrorKind::IsADirectory.into()));
        }
        let mut note = file.as_os_str().to_owned();
        note.push(UPLOAD_SUFFIX);
        let note = self.object(note.as_ref()).ok().filter(|_| mode == WriteMode::InPlace);
        Ok(Box::new(Upload::new(object, matches!(mode, WriteMode::Atomic { overwrite: true, .. }), note)))
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = self.object(to)?.key;
        run(self.object(from)?.request(Pace::Slow, move |Attempt { store, key, .. }| {
            let to = to.clone();
            async move { Ok(store.copy(&key, &to).await?) }
        }))
    }

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        if let Some(unfinished) = file.to_str().and_then(|path| path.strip_suffix(UPLOAD_SUFFIX)) {
            // It may have ended after all.
            let _ = run(abort_noted(self.object(unfinished.as_ref())?, self.object(file)?));
        }
        run(delete(self.object(file)?))
    }

    fn remove_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
