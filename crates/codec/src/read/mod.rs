//! Reading a document: its structure now, and each array's data when it is wanted.

mod array;
mod container;
mod cursor;
mod input;
mod listed;
mod lookahead;
mod members;
mod payload;
mod placed;
mod shortcut;
mod sniff;
mod stored;
mod tokens;
mod tree;
mod utf16;

use std::path::Path;
use std::sync::Arc;

use ::serde::de::DeserializeOwned;

pub use self::container::{Container, Entry};
use self::cursor::Cursor;
pub use self::input::Input;
pub(crate) use self::members::first_need;
pub use self::placed::{Found, refused};
pub use self::sniff::Binary;
use self::stored::Origin;
pub use self::stored::changed;
use self::tree::Parser;
pub use self::utf16::Utf16Reader;
use crate::borrow::lease;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::limits::{Budget, Limits};
use crate::progress::ProgressFn;
use crate::registry::Registry;
use crate::remote::Destinations;
use crate::restore::Targets;
use crate::serde::Context;
use crate::value::{Value, nothing_matches};

/// How to read.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct ReadSettings {
    /// Patterns for [`Value::select`]. `None` keeps everything.
    pub patterns: Option<Vec<String>>,
    /// The path of the node that stands for the whole tree. The patterns start there.
    pub root: String,
    pub limits: Limits,
    pub skip_checksums: bool,
    pub progress: Option<ProgressFn>,
    pub destinations: Destinations,
    /// What NumPy's raw bytes of each size stand for. A later one wins.
    pub void_dtypes: Vec<DType>,
    /// Whether to leave the structure in a container unread.
    pub is_flat: bool,
    pub registry: Registry,
    /// Whether to leave in the tree the stand-ins for nodes that cannot be read.
    pub keeps_refused: bool,
}

impl ReadSettings {
    /// Whether only a part of the tree is wanted.
    #[inline]
    pub fn selects(&self) -> bool {
        self.patterns.is_some() || !self.root.is_empty()
    }

    /// The patterns, from the top of the file.
    fn selection(&self) -> Option<Vec<String>> {
        // A root is a path, in which a star is only a star.
        let root = self.root.replace('*', "~2");
        let below = |pattern: &String| match root.is_empty() || pattern.is_empty() || pattern.starts_with('/')
        {
            true => format!("{root}{pattern}"),
            false => format!("{root}/{pattern}"),
        };
        match &self.patterns {
            Some(patterns) => Some(patterns.iter().map(below).collect()),
            None => self.selects().then(|| vec![root.clone()]),
        }
    }

    /// What is at the root, in a tree that has been selected.
    fn take_root(&self, mut tree: Value) -> Result<Value> {
        tree.get_mut(&self.root).map(std::mem::take).ok_or_else(|| nothing_matches(&[&self.root]))
    }

    #[inline]
    fn context(&self) -> Context {
        Context { destinations: self.destinations.clone(), registry: self.registry.clone() }
    }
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
        let origin = Origin::new(input, file, settings);
        let structure = origin.input.structure().filter(|_| !will_load);
        let cursor = Cursor::new(structure.unwrap_or(&*origin.input), in_memory, settings.limits.budget());
        let mut parser = Parser::new(cursor, &origin, settings.limits, will_load && !settings.selects());
        let mut tree = parser.document().map_err(|error| origin.attribute(error))?;
        let (budget, decoded) = (parser.cursor.budget, parser.decoded_bytes);
        let mut array_bytes = parser.lazy_bytes.saturating_add(decoded);

        if let Some(patterns) = settings.selection() {
            let selected = tree.select(patterns).and_then(|tree| settings.take_root(tree));
            tree = selected.map_err(|error| origin.attribute(error))?;
            array_bytes = tree.array_bytes();
        }
        settings.registry.apply_renames(&mut tree);
        origin.meter.iter().for_each(|meter| meter.start(decoded, array_bytes));
        // Each lazy array holds the origin.
        let has_lazy_arrays = Arc::strong_count(&origin) > 1;
        Ok(Self { tree, origin, budget, array_bytes, has_lazy_arrays, context: settings.context() })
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
        self.origin.conclude(crate::serde::deserialize(
            self.tree,
            self.budget,
            self.has_lazy_arrays,
            self.context,
        ))
    }

    /// Reads the arrays that have a buffer.
    pub fn restore_into(self, targets: Targets<'_>) -> Result<()> {
        self.origin.conclude(self.tree.restore_into(targets))
    }
}

/// Reads text that this crate made from someone else's JSON, so positions in it would only mislead.
pub(crate) fn parse_copy(text: &[u8]) -> Result<Value> {
    lease(text, |input| {
        let mut tree = Document::parse(input, Some(text), None, &ReadSettings::default(), true)?.tree;
        tree.load().map(|()| tree)
    })
    .map_err(Error::without_position)
}
