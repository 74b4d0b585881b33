//! A file that has been parsed, on its way to the caller: selected, and then opened, deserialized or restored.

mod binary;
mod settings;
mod tied;

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use treepack_core::io::{Input, lease};
use treepack_core::limits::Budget;
use treepack_core::{ErrorKind, Limits, Result};

pub use self::settings::{Leeway, LeewayFn, LeftOut, ReadSettings};
pub use self::tied::add_tied_names;
use crate::de::deserialize;
use crate::read::{Cursor, Externals, Origin, Parser, may_be_document};
use crate::registry::Context;
use crate::restore::Targets;
use crate::tree::Value;

/// Loads a document into any serde type, or into a [`Value`]. Fails if it is damaged, or does not fit `T`.
pub fn from_slice<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    lease(text, |input| {
        Document::parse(input, Some(text), None, &ReadSettings::default(), true)?.deserialize()
    })
}

/// A parsed document, whose larger arrays are still in the input.
#[allow(missing_debug_implementations)]
pub struct Document {
    tree: Value,
    origin: Arc<Origin>,
    budget: Budget,
    array_bytes: u64,
    has_lazy_arrays: bool,
    context: Context,
}

impl Document {
    /// Parses `input`, which is UTF-8 with no compression.
    ///
    /// `in_memory` is the same bytes, if the caller has them. With `will_load`, small arrays are decoded
    /// while the parser has their text.
    #[inline]
    pub fn parse(
        input: Arc<dyn Input>,
        in_memory: Option<&[u8]>,
        file: Option<&Path>,
        settings: &ReadSettings,
        will_load: bool,
    ) -> Result<Self> {
        Self::parse_with(input, in_memory, file, settings, will_load, None)
    }

    /// Like [`parse`](Self::parse), for a document that may refer to arrays in other files.
    #[inline]
    pub fn parse_with(
        input: Arc<dyn Input>,
        in_memory: Option<&[u8]>,
        file: Option<&Path>,
        settings: &ReadSettings,
        will_load: bool,
        externals: Option<&mut dyn Externals>,
    ) -> Result<Self> {
        let origin = settings.origin(input, file);
        let structure = origin.input.structure().filter(|_| !will_load);
        let cursor = Cursor::new(structure.unwrap_or(&*origin.input), in_memory, settings.limits.budget());
        let mut parser = Parser::new(cursor, &origin, settings.limits, will_load && !settings.selects());
        parser.externals = externals.map(|externals| externals as _);
        let mut tree = parser.document().map_err(|error| origin.attribute(error))?;
        let (budget, decoded) = (parser.cursor.budget, parser.decoded_bytes);
        let mut array_bytes = parser.lazy_bytes.saturating_add(decoded);

        if let Some(patterns) = settings.selection() {
            let selected = tree.select(patterns).and_then(|tree| settings.take_root(tree));
            tree = selected.map_err(|error| origin.attribute(error))?;
            array_bytes = tree.array_bytes();
        }
        settings.context.registry.apply_renames(&mut tree)?;
        origin.meter.iter().for_each(|meter| meter.start(decoded, array_bytes));
        // Each lazy array holds the origin.
        let has_lazy_arrays = Arc::strong_count(&origin) > 1;
        Ok(Self { tree, origin, budget, array_bytes, has_lazy_arrays, context: settings.context.clone() })
    }

    /// Fails if no document can start with `head`, whatever follows it.
    pub fn check_start(head: &[u8], file: Option<&Path>, limits: &Limits) -> Result<()> {
        if may_be_document(head, limits) {
            return Ok(());
        }
        // The parser has the better message, and may find that the flaw is in data that can be jumped over.
        let settings = ReadSettings { limits: *limits, ..ReadSettings::default() };
        match lease(head, |input| Self::parse(input, Some(head), file, &settings, false).map(drop)) {
            Err(error) if error.kind() != ErrorKind::Truncated => Err(error),
            _ => Ok(()),
        }
    }

    /// The size of the selected arrays.
    pub fn array_bytes(&self) -> u64 {
        self.array_bytes
    }

    /// The tree, with its arrays unread.
    pub fn into_tree(self) -> Value {
        self.tree
    }

    /// Reads the arrays that `T` takes.
    pub fn deserialize<T: DeserializeOwned>(self) -> Result<T> {
        self.origin.conclude(deserialize(self.tree, self.budget, self.has_lazy_arrays, self.context))
    }

    /// Reads the arrays that have a buffer.
    pub fn restore_into(self, targets: Targets<'_>) -> Result<()> {
        self.origin.conclude(self.tree.restore_into(targets))
    }
}
