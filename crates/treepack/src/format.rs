//! Choosing the format to write.

use std::path::Path;

use treepack_codec::{Error, ErrorKind, Result};

/// A file format. Saving goes by the file's extension unless one is given; loading goes by content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Tagged JSON, `.json`.
    Json,
}

impl Format {
    /// The format that a save to `path` writes unless it is given one.
    pub fn from_extension(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().extension()?.eq_ignore_ascii_case("json").then_some(Self::Json)
    }

    pub(crate) fn of_path(path: &Path) -> Result<Self> {
        if let Some(format) = Self::from_extension(path) {
            return Ok(format);
        }
        let problem = match path.extension() {
            Some(extension) => {
                format!("no format that can be written has the extension .{}", extension.display())
            }
            None => "the name has no extension to choose a format by".to_owned(),
        };
        Err(Error::new(
            ErrorKind::Unsupported,
            format_args!("{problem}; end it in .json, or give the format"),
        ))
    }
}
