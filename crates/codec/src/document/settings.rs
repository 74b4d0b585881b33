//! What a caller asks of a load.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use treepack_core::io::Input;
use treepack_core::progress::ProgressFn;
use treepack_core::text::Printable;
use treepack_core::{DType, DTypeKind, Limits, Result};

use crate::read::Origin;
use crate::registry::Context;
use crate::select::nothing_matches;
use crate::tree::Value;

/// How to read.
#[derive(Clone, Debug, Default)]
pub struct ReadSettings {
    /// Patterns for [`Value::select`]. `None` keeps everything.
    pub patterns: Option<Vec<String>>,
    /// The path of the node that stands for the whole tree. The patterns start there.
    pub root: String,
    /// What the file may ask of its reader.
    pub limits: Limits,
    /// Whether to ignore stored checksums.
    pub skip_checksums: bool,
    /// Is told how much has been read.
    pub progress: Option<ProgressFn>,
    /// What the types that are loaded get.
    pub context: Context,
    /// What NumPy's raw bytes of each size stand for. A later one wins.
    pub void_dtypes: Vec<DType>,
    /// Whether to leave the structure in a container unread.
    pub is_flat: bool,
    /// Whether a [`Value::Unreadable`] stays in the tree, where it would fail the load.
    pub keeps_unreadable: bool,
    /// Is there if the tree is about to be matched with a live one, and is told how the two may differ.
    pub leeway: Option<LeewayFn>,
}

/// How a file of another tool may differ from the live tree that it was saved from.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Leeway {
    /// The format stores a tied array once. These further names have been added, and the live tree may lack them.
    TiedNames(Vec<String>),
    /// The format stores no empty dict.
    EmptyDicts,
    /// The tree is a list of the live tree's leaves, which have no names. So the selection has not been applied.
    Leaves,
}

/// Is told of each [`Leeway`].
#[derive(Clone)]
pub struct LeewayFn(pub Arc<dyn Fn(Leeway) + Send + Sync>);

impl fmt::Debug for LeewayFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LeewayFn")
    }
}

/// What a file has besides its tree.
#[derive(Debug)]
#[non_exhaustive]
pub enum LeftOut {
    /// The arrays or pickles after the first.
    LaterItems,
    /// Bytes after a .npy file's array that are not another one.
    LaterBytes,
    /// Another program's entries in a safetensors header.
    Metadata(BTreeMap<String, String>),
    /// What the other ranks of a sharded step had at these paths, where the tree has the first one's.
    OtherRanks(Vec<String>),
}

/// As a warning.
impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_NAMED: usize = 20;
        match self {
            Self::LaterItems | Self::LaterBytes => {
                f.write_str("the file goes on after its first array or pickle, and only that is read")
            }
            Self::Metadata(_) => f.write_str("the file has metadata"),
            Self::OtherRanks(paths) => {
                let named = paths.iter().take(MAX_NAMED).map(|path| if path.is_empty() { "/" } else { path });
                write!(f, "the ranks saved different values, and the first one's are used, at ")?;
                write!(f, "{}", Printable(&Vec::from_iter(named).join(", ")))?;
                paths
                    .len()
                    .checked_sub(MAX_NAMED + 1)
                    .map_or(Ok(()), |more| write!(f, " and {} more", more + 1))
            }
        }
    }
}

impl ReadSettings {
    /// Whether only a part of the tree is wanted.
    #[inline]
    pub fn selects(&self) -> bool {
        self.patterns.is_some() || !self.root.is_empty()
    }

    /// For a file that is only a part of the tree. The selection and the progress are those of the whole.
    pub fn for_part(&self) -> Self {
        Self { patterns: None, root: String::new(), progress: None, keeps_unreadable: true, ..self.clone() }
    }

    /// The patterns, from the top of the file.
    pub fn selection(&self) -> Option<Vec<String>> {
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
    pub(super) fn take_root(&self, mut tree: Value) -> Result<Value> {
        tree.get_mut(&self.root).map(std::mem::take).ok_or_else(|| nothing_matches(&[&self.root]))
    }

    /// `dtype`, or what the caller says that it stands for.
    pub fn real_dtype(&self, dtype: &DType) -> DType {
        let fits = |real: &&DType| dtype.kind() == DTypeKind::Void && real.item_size() == dtype.item_size();
        self.void_dtypes.iter().rfind(fits).unwrap_or(dtype).clone()
    }

    #[inline]
    pub(super) fn origin(&self, input: Arc<dyn Input>, file: Option<&Path>) -> Arc<Origin> {
        Origin::new(input, file, !self.skip_checksums, self.progress.clone())
    }
}
