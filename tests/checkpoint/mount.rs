//! One host's view of the model, under the rules of a file system that is not a local disk.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use treepack::{Error, Result};
use treepack_core::io::{Input, Sink};
use treepack_store::{FolderEntry, Mapping, Opened, PendingFile, Storage, WriteMode};

use crate::model::{Image, Model};

#[derive(Clone, Debug)]
pub enum Rules {
    /// A mounted bucket: no renames, links or locks, and a file appears when it is closed. Until then, its own host
    /// lists it and cannot open it.
    Bucket,
    /// One that renames files, and puts them in the place of any that is there.
    BucketWithRenames,
    /// A name that was not found stays so until its folder is read again. A removed file that this host has open keeps
    /// a hidden name, and one that another host has removed is stale.
    Nfs,
    /// As on some Lustre mounts.
    NoLocks,
    /// The folders of this image cannot be renamed.
    Overlay(Image),
}

#[derive(Debug)]
pub struct Mount {
    model: Arc<Model>,
    rules: Rules,
    missing: Mutex<HashSet<PathBuf>>,
    uploading: Mutex<HashSet<PathBuf>>,
    /// By node.
    handles: Mutex<HashMap<usize, Weak<Handle>>>,
}

impl Mount {
    pub fn new(model: &Arc<Model>, rules: Rules) -> Arc<Self> {
        let (missing, uploading, handles) = Default::default();
        Arc::new(Self { model: model.clone(), rules, missing, uploading, handles })
    }

    fn handle(&self, file: &Path) -> Option<Arc<Handle>> {
        self.handles.lock().unwrap().get(&self.model.image().find(file).ok()?)?.upgrade()
    }
}

struct Handle {
    model: Arc<Model>,
    node: usize,
    content: Arc<dyn Input>,
}

fn hidden_name(node: usize) -> String {
    format!(".nfs{node:024x}")
}

impl Input for Handle {
    fn size(&self) -> u64 {
        self.content.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if self.model.image().paths_of(self.node).is_empty() {
            return Err(Error::io("cannot read", ErrorKind::StaleNetworkFileHandle.into()));
        }
        self.content.read_at(offset, out)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        for path in self.model.image().paths_of(self.node) {
            if path.ends_with(hidden_name(self.node)) {
                self.model.remove_file(&path).unwrap();
            }
        }
    }
}

struct Upload<'a> {
    mount: &'a Mount,
    file: PathBuf,
    content: Vec<u8>,
}

impl Sink for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.content.extend_from_slice(bytes);
        Ok(())
    }
}

impl PendingFile for Upload<'_> {
    fn commit(self: Box<Self>) -> Result<()> {
        self.mount.uploading.lock().unwrap().insert(self.file.clone());
        let put = self.mount.model.put(&self.file, self.content);
        std::thread::sleep(Duration::from_millis(5));
        self.mount.uploading.lock().unwrap().remove(&self.file);
        put.map_err(|cause| Error::io("cannot close", cause))
    }
}

impl Storage for Mount {
    fn is_remote(&self) -> bool {
        false
    }

    fn has_atomic_renames(&self, _: &Path) -> bool {
        !matches!(self.rules, Rules::Bucket | Rules::BucketWithRenames)
    }

    fn refresh(&self, folder: &Path) {
        self.missing.lock().unwrap().retain(|path| path.parent() != Some(folder));
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        self.refresh(folder);
        self.model.list(folder)
    }

    fn walk(&self, path: &Path, is_wanted: &dyn Fn(&Path, bool) -> bool) -> Result<Vec<PathBuf>> {
        self.model.walk(path, is_wanted)
    }

    fn open(&self, file: &Path, mapping: Option<Mapping>) -> Result<Opened> {
        if self.uploading.lock().unwrap().contains(file) {
            return Err(Error::io("cannot open", ErrorKind::ResourceBusy.into()));
        } else if !matches!(self.rules, Rules::Nfs) {
            return self.model.open(file, mapping);
        }
        let (mut missing, image) = (self.missing.lock().unwrap(), self.model.image());
        missing.extend(file.ancestors().filter(|path| image.find(path).is_err()).last().map(Path::to_owned));
        if file.ancestors().any(|path| missing.contains(path)) {
            return Err(Error::io("cannot open", ErrorKind::NotFound.into()));
        }
        let Opened::Seekable(content) = self.model.open(file, mapping)? else { unreachable!() };
        let node = image.find(file).unwrap();
        let handle = self
            .handle(file)
            .unwrap_or_else(|| Arc::new(Handle { model: self.model.clone(), node, content }));
        self.handles.lock().unwrap().insert(node, Arc::downgrade(&handle));
        Ok(Opened::Seekable(handle))
    }

    fn create(&self, file: &Path, mode: WriteMode) -> Result<Box<dyn PendingFile + '_>> {
        self.missing.lock().unwrap().remove(file);
        match self.rules {
            Rules::Bucket | Rules::BucketWithRenames => {
                Ok(Box::new(Upload { mount: self, file: file.into(), content: Vec::new() }))
            }
            _ => self.model.create(file, mode),
        }
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.missing.lock().unwrap().remove(folder);
        self.model.create_folder(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.model.sync_folder(folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.missing.lock().unwrap().retain(|path| !path.starts_with(to));
        match &self.rules {
            Rules::Bucket => Err(ErrorKind::Unsupported.into()),
            Rules::BucketWithRenames if self.model.list(from).is_ok() => Err(ErrorKind::Unsupported.into()),
            Rules::Overlay(lower) if lower.find(from).is_ok() && self.model.list(from).is_ok() => {
                Err(ErrorKind::CrossesDevices.into())
            }
            _ => self.model.rename(from, to),
        }
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        match self.rules {
            Rules::Bucket | Rules::BucketWithRenames => Err(ErrorKind::Unsupported.into()),
            _ => self.model.link(from, to),
        }
    }

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        match self.handle(file) {
            Some(handle) if file.ends_with(hidden_name(handle.node)) => Err(ErrorKind::ResourceBusy.into()),
            Some(handle) => self.model.rename(file, &file.with_file_name(hidden_name(handle.node))),
            None => self.model.remove_file(file),
        }
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.model.remove_folder(folder)
    }

    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        match self.rules {
            Rules::Bucket | Rules::BucketWithRenames | Rules::NoLocks => Err(ErrorKind::Unsupported.into()),
            _ => self.model.lock(file),
        }
    }
}
