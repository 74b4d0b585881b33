//! What a manager does to its folder before it saves anything there.

use std::any::Any;
use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem, WouldBlock};

use super::folder::{Folder, cannot};
use crate::{Error, Result};

const LOCK_FILE: &str = ".treepack-lock";

impl Folder {
    /// Syncs the whole way to the folder even if it is there, since whoever made it may not have.
    pub fn make_durable(&self) -> Result<()> {
        if treepack_store::is_url(&self.path) || !self.storage.has_renames() {
            return Ok(());
        }
        let mut absent = Vec::new();
        for folder in self.path.ancestors() {
            match self.storage.list(folder) {
                Err(cause) if cause.kind() == NotFound => absent.push(folder),
                Err(cause) if cause.kind() != PermissionDenied => {
                    return Err(cannot("list the folder", folder)(cause));
                }
                _ => break,
            }
        }
        absent.into_iter().rev().try_for_each(|absent| self.make(absent))?;
        self.path.ancestors().try_for_each(|folder| match self.storage.sync_folder(folder) {
            Err(cause) if matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem) => Ok(()),
            synced => synced.map_err(cannot("sync the folder", folder)),
        })
    }

    pub fn take_lock(&self) -> Result<Box<dyn Any + Send + Sync>> {
        self.storage.lock(&self.path.join(LOCK_FILE)).map_err(|cause| match cause.kind() {
            WouldBlock => Error::io(
                "another manager is writing to this folder; to read it, use a `CheckpointReader`",
                cause,
            )
            .in_file(Some(&self.path)),
            _ => cannot("lock the folder", &self.path)(cause),
        })
    }
}
