//! Writing blocks as numbered files.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use treepack_codec::{Array, Error, Result, Value};
use treepack_store::{Compression, FolderEntry, Location};

use super::block::{Block, DATA};
use super::regroup::Regroup;
use crate::descr::dtype_read_back;

type Save = dyn Fn(&Path, &Value) -> Result<()> + Send + Sync;

/// So that the names sort as the numbers do.
const DIGITS: usize = 8;

/// Writes blocks to a folder as `part-00000000.npy`, `part-00000001.npy` and so on.
///
/// Blocks of the one column `data` make .npy files if those keep the dtype, and others .npz, unless the options
/// name a format. Each file is published like any save, but never replaces another. The folder is made if it
/// is missing, and must have no files with this prefix yet, since a reader would mix them with the new ones.
#[must_use = "the last rows are not saved until `finish`"]
pub struct DatasetWriter {
    folder: PathBuf,
    prefix: String,
    rows_per_file: Option<usize>,
    extension: Option<&'static str>,
    compression: Compression,
    save: Box<Save>,
    /// `None` until the first block.
    regroup: Option<Regroup>,
    files: Vec<PathBuf>,
    /// Why nothing more can be written.
    failure: Option<&'static str>,
}

impl DatasetWriter {
    /// A writer whose files are saved by `save(path, tree)`, which must not replace a file.
    ///
    /// The names end in `extension`, or else in `npy` or `npz`, and then in that of `compression`. For the usual
    /// formats, use `treepack::npy::dataset_writer`.
    pub fn with_saver(
        folder: &Path,
        extension: Option<&'static str>,
        compression: Compression,
        save: impl Fn(&Path, &Value) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (folder, prefix, files) = (folder.to_owned(), "part".to_owned(), Vec::new());
        Self {
            folder,
            prefix,
            rows_per_file: None,
            extension,
            compression,
            save: Box::new(save),
            regroup: None,
            files,
            failure: None,
        }
    }

    /// Puts this many rows in each file but the last, instead of one block. Set it before the first write.
    pub fn rows_per_file(mut self, rows: usize) -> Self {
        self.rows_per_file = Some(rows);
        self.unless_started()
    }

    /// Starts the names with this instead of `part`, so that several writers can share a folder. Set it
    /// before the first write.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self.unless_started()
    }

    /// Takes a [`Block`], an array or a dict of arrays, with the columns and dtypes of the first.
    ///
    /// A block that does not fit changes nothing. After a file has failed to save, so does every later call.
    pub fn write(&mut self, block: impl Into<Value>) -> Result<()> {
        self.check_sound()?;
        let block = Block::new(block.into())?;
        block.verify()?;
        let regroup = match &mut self.regroup {
            Some(regroup) => regroup,
            none => none.insert(prepare(&self.folder, &self.prefix, self.rows_per_file)?),
        };
        regroup.push(block)?;
        self.save_ready(false)
    }

    /// Saves the last rows, and returns all the files in order.
    pub fn finish(mut self) -> Result<Vec<PathBuf>> {
        self.check_sound()?;
        self.save_ready(true).map(|()| self.files)
    }

    fn check_sound(&self) -> Result<()> {
        self.failure.map_or(Ok(()), |failure| Err(Error::invalid(failure).in_file(Some(&self.folder))))
    }

    fn unless_started(mut self) -> Self {
        self.failure =
            self.failure.or(self.regroup.as_ref().map(|_| "an option was set after the first write"));
        self
    }

    fn save_ready(&mut self, is_at_end: bool) -> Result<()> {
        while let Some(block) = self.regroup.as_mut().and_then(|regroup| regroup.pop(is_at_end)) {
            block.and_then(|block| self.save_file(block)).inspect_err(|_| {
                self.failure = Some("an earlier file failed to save, so its rows are missing")
            })?;
        }
        Ok(())
    }

    fn save_file(&mut self, block: Block) -> Result<()> {
        let only = block.node(DATA).ok().filter(|_| block.columns().len() == 1);
        let keeps_dtype =
            |array: &Array| dtype_read_back(array.dtype()).is_ok_and(|dtype| dtype == *array.dtype());
        let extension = self
            .extension
            .unwrap_or(if only.and_then(Value::as_array).is_some_and(keeps_dtype) { "npy" } else { "npz" });
        let mut name = format!("{}-{:0DIGITS$}.{extension}", self.prefix, self.files.len());
        name.extend(self.compression.extension().map(|outer| format!(".{outer}")));
        let tree = only.filter(|_| extension == "npy").cloned().unwrap_or_else(|| block.into());
        let file = self.folder.join(name);
        (self.save)(&file, &tree).map(|()| self.files.push(file))
    }
}

fn prepare(folder: &Path, prefix: &str, rows_per_file: Option<usize>) -> Result<Regroup> {
    if prefix.starts_with(['.', '_']) || prefix.contains(std::path::is_separator) {
        return Err(Error::invalid(format_args!(
            "the prefix {prefix:?} must not start with . or _, or have a slash"
        )));
    }
    let regroup = Regroup::new(rows_per_file)?;
    let location = Location::parse(folder)?;
    if !location.is_remote() {
        fs::create_dir_all(folder)
            .map_err(|cause| Error::io("cannot use the folder", cause).in_file(Some(folder)))?;
    }
    for FolderEntry { name, .. } in location.list()? {
        let number = name.strip_prefix(prefix).and_then(|name| name.strip_prefix('-')?.split_once('.'));
        if number.is_some_and(|(number, _)| number.parse::<u64>().is_ok()) {
            let error = Error::invalid(
                "the file is from an earlier dataset; remove it, or give another folder or prefix",
            );
            return Err(error.in_file(Some(&folder.join(name))));
        }
    }
    Ok(regroup)
}

impl fmt::Debug for DatasetWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatasetWriter")
            .field("folder", &self.folder)
            .field("files", &self.files.len())
            .finish_non_exhaustive()
    }
}
