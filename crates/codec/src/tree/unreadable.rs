//! The node that stands where a file has something that cannot be read.

use treepack_core::{Error, ErrorKind, Result};

use super::Value;

/// Why a node cannot be read. It lets the rest of its file be selected, and a load that keeps it fails.
#[derive(Clone, Debug)]
pub struct Unreadable(Box<(ErrorKind, String)>);

impl Unreadable {
    /// The reason.
    pub fn error(&self) -> Error {
        Error::new(self.0.0, &self.0.1)
    }
}

impl Value {
    /// The node for a part of a file that gave this error. An I/O error or a passed limit concerns
    /// the whole load, so it is returned instead.
    pub fn unreadable(error: Error) -> Result<Self> {
        match error.blame_file() {
            error if matches!(error.kind(), ErrorKind::Io | ErrorKind::Limit) => Err(error),
            error => Ok(Self::Unreadable(Unreadable(Box::new((error.kind(), error.message().to_owned()))))),
        }
    }

    /// Fails if this node is [`Value::Unreadable`].
    #[inline]
    pub fn check_readable(&self) -> Result<()> {
        if let Self::Unreadable(node) = self { Err(node.error()) } else { Ok(()) }
    }
}
