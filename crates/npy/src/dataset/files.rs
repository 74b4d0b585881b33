//! From files, folders and globs to an ordered list of files.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use glob::Pattern;
use treepack_codec::{Error, Result};
use treepack_store::Compression;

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
            let mut found = Vec::new();
            match expand(input, &mut found) {
                Err(error) if self.ignores_missing && is_missing(&error) && error.file() == Some(input) => {
                    continue;
                }
                expanded => expanded?,
            }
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

fn is_missing(error: &Error) -> bool {
    error.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

fn has_extension(file: &Path, extensions: &[String]) -> bool {
    let inner = file.file_stem().filter(|_| Compression::from_extension(file) != Compression::None);
    let mut names =
        file.file_name().into_iter().chain(inner).map(|name| name.to_string_lossy().to_ascii_lowercase());
    names.any(|name| extensions.iter().any(|extension| name.ends_with(extension)))
}

/// A path that exists is never taken for a glob.
fn expand(input: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    if treepack_store::is_url(input) {
        return super::objects::expand(input, found).map_err(|error| error.in_file(Some(input)));
    }
    let missing = match fs::metadata(input) {
        Ok(_) => return Walk { found, ancestors: Vec::new() }.everything(input),
        Err(cause) if !is_glob(input.as_os_str()) => {
            return Err(Error::io("cannot open", cause).in_file(Some(input)));
        }
        Err(_) => Error::io("nothing matches the glob", io::ErrorKind::NotFound.into()),
    };
    let components: Vec<_> = input.components().map(Component::as_os_str).collect();
    Walk { found, ancestors: Vec::new() }
        .matching(Path::new(""), &components)
        .map_err(|error| error.in_file(Some(input)))?;
    if found.is_empty() { Err(missing.in_file(Some(input))) } else { Ok(()) }
}

pub(super) fn is_glob(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

pub(super) fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

/// One segment of a glob. It matches a hidden name only if it starts as one does.
pub(super) struct NamePattern {
    pattern: Pattern,
    shows_hidden: bool,
}

impl NamePattern {
    pub fn new(text: &OsStr) -> Result<Self> {
        let pattern = Pattern::new(&text.to_string_lossy()).map_err(|error| {
            Error::invalid(format_args!("there is no such path, and as a glob it has {}", error.msg))
        })?;
        Ok(Self { pattern, shows_hidden: is_hidden(text) })
    }

    pub fn matches(&self, name: &OsStr) -> bool {
        (self.shows_hidden || !is_hidden(name)) && self.pattern.matches(&name.to_string_lossy())
    }
}

struct Walk<'a> {
    found: &'a mut Vec<PathBuf>,
    /// The real paths of the folders being listed, so that a link back to one is not followed.
    ancestors: Vec<PathBuf>,
}

impl Walk<'_> {
    /// A link to nothing counts as a file, and fails when it is read.
    fn everything(&mut self, path: &Path) -> Result<()> {
        if !or_here(path).is_dir() {
            self.found.push(path.to_owned());
            return Ok(());
        }
        self.descend(path, Self::everything)
    }

    fn descend(
        &mut self,
        folder: &Path,
        mut visit: impl FnMut(&mut Self, &Path) -> Result<()>,
    ) -> Result<()> {
        let real = fs::canonicalize(or_here(folder)).map_err(|cause| cannot_list(folder, cause))?;
        if self.ancestors.contains(&real) {
            return Ok(());
        }
        self.ancestors.push(real);
        list(folder)?
            .iter()
            .filter(|name| !is_hidden(name))
            .try_for_each(|name| visit(self, &folder.join(name)))?;
        self.ancestors.pop();
        Ok(())
    }

    fn matching(&mut self, path: &Path, components: &[&OsStr]) -> Result<()> {
        match components {
            [] if or_here(path).symlink_metadata().is_ok() => self.everything(path),
            [] => Ok(()),
            [name, rest @ ..] if !is_glob(name) || path.join(name).exists() => {
                self.matching(&path.join(name), rest)
            }
            _ if !or_here(path).is_dir() => Ok(()),
            [levels] if *levels == "**" => self.everything(path),
            [levels, rest @ ..] if *levels == "**" => self.any_levels(path, rest),
            [pattern, rest @ ..] => {
                let (pattern, mut names) = (NamePattern::new(pattern)?, list(path)?);
                names.retain(|name| pattern.matches(name));
                names.iter().try_for_each(|name| self.matching(&path.join(name), rest))
            }
        }
    }

    fn any_levels(&mut self, folder: &Path, rest: &[&OsStr]) -> Result<()> {
        if !fs::canonicalize(or_here(folder))
            .is_ok_and(|real| real.is_dir() && !self.ancestors.contains(&real))
        {
            return Ok(());
        }
        self.matching(folder, rest)?;
        self.descend(folder, |walk, child| walk.any_levels(child, rest))
    }
}

/// A relative glob starts from the empty path, so that its matches are spelled as it is.
fn or_here(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

fn list(folder: &Path) -> Result<Vec<std::ffi::OsString>> {
    let names = fs::read_dir(or_here(folder))
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    names.map_err(|cause| cannot_list(folder, cause))
}

fn cannot_list(folder: &Path, cause: io::Error) -> Error {
    Error::io("cannot list the folder", cause).in_file(Some(or_here(folder)))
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
