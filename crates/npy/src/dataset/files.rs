//! From files, folders and globs to an ordered list of files.

use std::io::{
    self,
    ErrorKind::{InvalidFilename, NotADirectory, NotFound},
};
use std::path::{Path, PathBuf};

use treepack_codec::{Error, Result};
use treepack_store::{Compression, Location};

use super::glob::{Glob, is_glob};

#[derive(Clone)]
pub(super) struct Search {
    pub inputs: Vec<PathBuf>,
    /// In lower case, each with its dot.
    pub extensions: Option<Vec<String>>,
    pub ignores_missing: bool,
}

impl Search {
    pub fn run(&self) -> Result<Vec<PathBuf>> {
        let usual = [".npy", ".npz"].map(String::from);
        let extensions = self.extensions.as_deref().unwrap_or(&usual);
        let mut files = Vec::new();
        for input in &self.inputs {
            let mut found = match expand(input) {
                Err(error) if self.ignores_missing && is_missing(&error, input) => continue,
                found => found?,
            };
            if self.extensions.is_some() || found != [input.as_path()] {
                found.retain(|file| extensions.is_empty() || has_extension(file, extensions));
            }
            // As whole strings, which is Ray's order.
            found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
            found.dedup();
            files.append(&mut found);
        }
        if files.is_empty() {
            let kinds = if extensions.is_empty() {
                String::new()
            } else {
                format!(" that ends in {}", extensions.join(" or "))
            };
            let error = Error::invalid(format_args!("the dataset has no file{kinds}"));
            return Err(
                error.in_file(self.inputs.first().filter(|_| self.inputs.len() == 1).map(PathBuf::as_path))
            );
        }
        Ok(files)
    }
}

/// Whether the error says that `path` itself is not there. Windows takes a glob for an invalid name.
fn is_missing(error: &Error, path: &Path) -> bool {
    let kind = error.io_error().map(io::Error::kind);
    error.file() == Some(path)
        && (kind == Some(NotFound)
            || (matches!(kind, Some(InvalidFilename | NotADirectory)) && is_glob(path)))
}

fn has_extension(file: &Path, extensions: &[String]) -> bool {
    let inner = file.file_stem().filter(|_| Compression::from_extension(file) != Compression::None);
    let mut names =
        file.file_name().into_iter().chain(inner).map(|name| name.to_string_lossy().to_ascii_lowercase());
    names.any(|name| extensions.iter().any(|extension| name.ends_with(extension)))
}

/// The files that one input names. A path that exists is never taken for a glob.
fn expand(input: &Path) -> Result<Vec<PathBuf>> {
    if input.as_os_str().is_empty() {
        return Err(Error::io("cannot open", NotFound.into()).in_file(Some(input)));
    }
    let location = Location::parse(input)?;
    let (path, storage) = (location.path(), location.storage());
    let walk = |base: &Path| {
        let glob =
            Glob::new(path.iter().skip(base.iter().count())).map_err(|error| error.in_file(Some(path)))?;
        let files = storage.walk(base, &|relative, is_folder| glob.matches(relative, is_folder));
        files.map_err(|error| error.in_file(Some(base)))
    };
    match walk(path) {
        Err(error) if is_glob(path) && is_missing(&error, path) => {}
        files => return files,
    }
    let is_literal = |base: &&Path| !is_glob(base) || Location::new(storage.clone(), base).is_folder();
    let base = path.ancestors().skip(1).find(is_literal).unwrap_or(path);
    match walk(base) {
        Ok(files) if !files.is_empty() => Ok(files),
        Err(error) if !is_missing(&error, base) => Err(error),
        _ => Err(Error::io("nothing matches the glob", NotFound.into()).in_file(Some(path))),
    }
}

/// Fisher-Yates, driven by SplitMix64. It is written out here because the order must never change.
pub(super) fn shuffle(files: &mut [PathBuf], mut state: u64) {
    for last in (1..files.len()).rev() {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut random = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        random = (random ^ random >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        random ^= random >> 31;
        files.swap(last, ((u128::from(random) * (last as u128 + 1)) >> 64) as usize);
    }
}
