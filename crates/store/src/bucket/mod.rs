//! S3, Google Cloud Storage and Azure, through `object_store`, with calls that block.

mod client;
mod download;
mod failure;
mod read_ahead;
mod runtime;
mod upload;

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};
use treepack_codec::Result;
use treepack_codec::internal::{Input, Sink};

use self::client::Location;
use self::download::Download;
use self::runtime::run;
pub(crate) use self::upload::Upload;
use crate::file::Mapping;
use crate::location::Pending;
use crate::storage::{FolderEntry, Storage};

/// Whichever bucket a URL names. A folder is a prefix, and is always there.
#[derive(Debug)]
pub(crate) struct Buckets;

/// Without the empty object that some programs make to stand for the folder itself.
fn file_below(folder: &object_store::path::Path, object: &ObjectMeta) -> Option<FolderEntry> {
    let parts: Vec<_> = object.location.prefix_match(folder)?.map(|part| part.as_ref().to_owned()).collect();
    (!parts.is_empty()).then(|| FolderEntry {
        name: parts.join("/"),
        is_folder: false,
        bytes: Some(object.size),
    })
}

impl Storage for Buckets {
    fn has_renames(&self) -> bool {
        false
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let Location { store, key } = Location::of(folder)?;
        run(async move {
            // It follows the continuation tokens, so the list is whole.
            let listed = store.list_with_delimiter(Some(&key)).await?;
            let names = listed.common_prefixes.iter().filter_map(|prefix| prefix.filename());
            let folders =
                names.map(|name| FolderEntry { name: name.to_owned(), is_folder: true, bytes: None });
            Ok(folders.chain(listed.objects.iter().filter_map(|object| file_below(&key, object))).collect())
        })
    }

    fn list_deep(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let Location { store, key } = Location::of(folder)?;
        run(async move {
            let objects: Vec<_> = store.list(Some(&key)).try_collect().await?;
            Ok(objects.iter().filter_map(|object| file_below(&key, object)).collect())
        })
    }

    fn open(&self, file: &Path, _: Option<Mapping>) -> Result<Arc<dyn Input>> {
        Ok(Arc::new(Download::open(file)?))
    }

    fn write(
        &self,
        file: &Path,
        content: &mut dyn FnMut(&mut (dyn Sink + Send)) -> Result<()>,
    ) -> Result<()> {
        let mut upload = Box::new(Upload::begin(file, false)?);
        content(&mut *upload).and_then(|()| upload.commit())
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

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        let Location { store, key } = Location::of(file)?;
        run(async move { store.delete(&key).await })
    }

    fn remove_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }
}
