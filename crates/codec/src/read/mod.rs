//! Parsing a document into a tree: its structure now, and each array's data when it is wanted.

mod array;
mod container;
mod cursor;
mod embedded;
mod listed;
mod lookahead;
mod members;
mod payload;
mod placed;
mod position;
mod shortcut;
mod sniff;
mod stored;
mod tokens;
mod tree;

use treepack_core::io::lease;
use treepack_core::{Error, Limits, Result};

pub(crate) use self::container::Contained;
pub use self::container::{Container, Entry, Externals, Reference};
pub(crate) use self::cursor::Cursor;
pub use self::embedded::split_base64;
pub(crate) use self::placed::place_all;
pub use self::placed::{StoredArray, place_in_file};
pub(crate) use self::sniff::may_be_document;
pub(crate) use self::stored::Origin;
pub(crate) use self::tree::{NODE_BYTES, Parser};
use crate::tree::Value;

/// Reads text that this crate made from someone else's JSON, so positions in it would only mislead.
pub(crate) fn parse_copy(text: &[u8]) -> Result<Value> {
    lease(text, |input| {
        let (origin, limits) = (Origin::new(input, None, true, None), Limits::new());
        let cursor = Cursor::new(&*origin.input, Some(text), limits.budget());
        let mut tree = Parser::new(cursor, &origin, limits, true).document()?;
        tree.load().map(|()| tree)
    })
    .map_err(Error::without_position)
}
