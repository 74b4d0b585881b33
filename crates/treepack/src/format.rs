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
    pub(crate) fn of_path(path: &Path) -> Result<Self> {
        let problem = match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("json") => return Ok(Self::Json),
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
