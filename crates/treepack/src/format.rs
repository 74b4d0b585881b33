//! Choosing the format to write.

use std::path::Path;

use treepack_codec::{Error, ErrorKind, Result};
use treepack_store::Compression;

/// A file format. Saving goes by the file's extension unless one is given; loading goes by content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Tagged JSON, `.json`.
    Json,
    /// NumPy's file of one array, `.npy`. It needs the `npy` feature.
    Npy,
    /// NumPy's archive, `.npz`, which can hold any tree. It needs the `npy` feature.
    Npz,
    /// `.safetensors`, which can hold any tree. It needs the `safetensors` feature.
    Safetensors,
    /// A pickle of protocol 4, `.pkl` or `.pickle`. It needs the `pickle` feature.
    Pickle,
}

impl Format {
    /// The format that a save to `path` writes unless it is given one. It looks past a `.gz` or `.zst`.
    pub fn from_extension(path: impl AsRef<Path>) -> Option<Self> {
        let found = Compression::inner_extension(path.as_ref())?;
        let all = [Self::Json, Self::Npy, Self::Npz, Self::Safetensors, Self::Pickle];
        let mut named =
            all.into_iter().map(|format| (format.extension(), format)).chain([("pickle", Self::Pickle)]);
        named.find(|(extension, _)| found.eq_ignore_ascii_case(extension)).map(|(_, format)| format)
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
            Self::Pickle => "pkl",
        }
    }

    pub(crate) fn of_path(path: &Path) -> Result<Self> {
        if let Some(format) = Self::from_extension(path) {
            return Ok(format);
        }
        let problem = match Compression::inner_extension(path) {
            Some(extension) => {
                format!("no format that can be written has the extension .{}", extension.display())
            }
            None => "the name has no extension to choose a format by".to_owned(),
        };
        Err(Error::new(
            ErrorKind::Unsupported,
            format_args!("{problem}; use .json, .npy, .npz, .safetensors or .pkl, or give the format"),
        ))
    }

    /// The error for a binary format that is not built in.
    #[allow(dead_code, reason = "every format may be")]
    pub(crate) fn needs_its_feature(self) -> Error {
        let feature = match self {
            Self::Safetensors => "safetensors",
            Self::Pickle => "pickle",
            _ => "npy",
        };
        let message = format!("a .{} file needs treepack's `{feature}` feature", self.extension());
        Error::new(ErrorKind::Unsupported, message)
    }
}
