//! Binary files as documents: one array, a dict of named arrays, or a structure that refers to them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::cursor::Cursor;
use super::placed::{place_all, refused};
use super::stored::Origin;
use super::tree::{NODE_BYTES, Parser};
use super::{Document, Found, ReadSettings};
use crate::array::{Array, ShapeText};
use crate::dtype::{DType, DTypeKind};
use crate::error::{Error, Excerpt, Result};
use crate::limits::Budget;
use crate::path::{Step, Trail};
use crate::value::{Dict, Value, nothing_matches};

const FLAT_ADVICE: &str = "a flat load (`LoadOptions::flat` or `--flat`) gives the arrays by name";

/// What a binary file, or one name in it, holds.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Entry {
    Array(Found),
    /// From a pickle.
    Tree(Value),
}

/// A file of named arrays.
pub trait Container {
    /// In the file's order, and none twice.
    fn names(&self) -> Vec<&str>;

    /// What has this number among the names. Its arrays stay unread.
    fn entry(&self, index: usize) -> Result<Entry>;

    /// The text that says what tree the arrays belong to, unless they are a plain dict.
    fn structure(&self) -> Result<Option<Vec<u8>>>;

    /// The dtype and shape that the file would show for this array.
    fn carrier(&self, dtype: &DType, shape: &[usize], len: usize) -> Result<(DType, Vec<usize>)>;
}

impl Document {
    /// A file that is one array or one pickle.
    pub fn of_entry(entry: Entry, file: Option<&Path>, settings: &ReadSettings) -> Result<Self> {
        let origin = Origin::new(Arc::new(Vec::new()), file, settings);
        let tree = plain_entry(entry, &origin, &Trail::root(), settings);
        let tree = tree.and_then(|tree| select(tree, settings)).map_err(|error| origin.attribute(error))?;
        Ok(Self::of_tree(tree, origin, settings.limits.budget(), settings))
    }

    /// A file of named arrays.
    pub fn of_container(
        container: &dyn Container,
        file: Option<&Path>,
        settings: &ReadSettings,
    ) -> Result<Self> {
        let structure = if settings.is_flat { None } else { container.structure()? };
        let (is_plain, mut budget) = (structure.is_none(), settings.limits.budget());
        let origin = Origin::new(Arc::new(structure.unwrap_or_default()), file, settings);
        let tree = match is_plain {
            true => plain_dict(container, &origin, &mut budget, settings),
            false => structured(container, &origin, &mut budget, settings),
        };
        Ok(Self::of_tree(tree.map_err(|error| origin.attribute(error))?, origin, budget, settings))
    }

    fn of_tree(mut tree: Value, origin: Arc<Origin>, budget: Budget, settings: &ReadSettings) -> Self {
        settings.registry.apply_renames(&mut tree);
        let (array_bytes, mut loaded) = (tree.array_bytes(), 0);
        if let Some(meter) = &origin.meter {
            tree.for_each_array(&mut |array| {
                loaded += if array.is_loaded() { array.byte_len() as u64 } else { 0 }
            });
            meter.start(loaded, array_bytes);
        }
        Self { tree, origin, budget, array_bytes, has_lazy_arrays: true, context: settings.context() }
    }
}

/// Fails if a node that cannot be read is among those that are kept.
fn select(mut tree: Value, settings: &ReadSettings) -> Result<Value> {
    let patterns = settings.selection();
    let unmatched = patterns.as_ref().map(|patterns| tree.keep_matches(patterns)).unwrap_or_default();
    let mut refusal = None;
    tree.for_each_array(&mut |array| refusal = refusal.take().or_else(|| array.source().refusal()));
    match refusal.filter(|_| !settings.keeps_refused) {
        Some(refusal) => Err(refusal),
        None if unmatched.is_empty() => settings.take_root(tree),
        None => Err(nothing_matches(&unmatched)),
    }
}

impl ReadSettings {
    /// `dtype`, or what the caller says that it stands for.
    pub fn real_dtype(&self, dtype: &DType) -> DType {
        let fits = |real: &&DType| dtype.kind() == DTypeKind::Void && real.item_size() == dtype.item_size();
        self.void_dtypes.iter().rfind(fits).unwrap_or(dtype).clone()
    }
}

fn plain_entry(
    entry: Entry,
    origin: &Arc<Origin>,
    trail: &Trail<'_>,
    settings: &ReadSettings,
) -> Result<Value> {
    let found = match entry {
        Entry::Array(found) => found,
        Entry::Tree(mut tree) => return place_all(&mut tree, origin, trail).map(|()| tree),
    };
    let (dtype, shape) = (settings.real_dtype(found.stored.dtype()), found.shape());
    settings.limits.check_dimensions(shape.len())?;
    let hint = found.stored.hint().map(str::to_owned);
    Ok(found.placed(dtype, &shape, origin, trail)?.with_suitable_hint(hint.as_deref()).into())
}

/// Selects first, so that an entry that nobody wants is not looked at.
fn plain_dict(
    container: &dyn Container,
    origin: &Arc<Origin>,
    budget: &mut Budget,
    settings: &ReadSettings,
) -> Result<Value> {
    let (names, root) = (container.names(), Trail::root());
    budget.spend(names.len().saturating_mul(NODE_BYTES))?;
    let mut tree = Value::Dict(names.into_iter().zip(0u64..).collect::<Dict>());
    if let Some(patterns) = settings.selection() {
        tree.keep_matches(&patterns.iter().map(|pattern| first_level(pattern)).collect::<Vec<_>>());
    }
    for (name, node) in tree.as_dict_mut().into_iter().flat_map(Dict::iter_mut) {
        let (index, trail) = (node.as_u64().unwrap_or_default() as usize, root.child(Step::Key(name)));
        let entry = container.entry(index).or_else(|error| Ok(Entry::Tree(refused(error)?.into())));
        *node = entry
            .and_then(|entry| plain_entry(entry, origin, &trail, settings))
            .map_err(|error| error.blame_file().at(&trail))?;
    }
    select(tree, settings)
}

fn first_level(pattern: &str) -> &str {
    pattern.match_indices('/').find(|&(at, _)| at > 0).map_or(pattern, |(at, _)| &pattern[..at])
}

fn structured(
    container: &dyn Container,
    origin: &Arc<Origin>,
    budget: &mut Budget,
    settings: &ReadSettings,
) -> Result<Value> {
    let mut parser = Parser::new(Cursor::new(&*origin.input, None, *budget), origin, settings.limits, false);
    let names = container.names();
    let indices = names.iter().copied().zip(0..).collect();
    parser.externals = Some(Externals { container, origin, indices, is_taken: vec![false; names.len()] });
    let tree = parser.document()?;
    *budget = parser.cursor.budget;
    let mut is_taken = parser.externals.iter().flat_map(|externals| &externals.is_taken);
    if let Some(stray) = is_taken.position(|&is_taken| !is_taken) {
        let name = Excerpt(names[stray]);
        return Err(Error::malformed(format_args!("{name} has no place in the saved tree; {FLAT_ADVICE}")));
    }
    select(tree, settings)
}

/// The arrays that a structure may refer to.
pub(super) struct Externals<'a> {
    container: &'a dyn Container,
    origin: &'a Arc<Origin>,
    indices: HashMap<&'a str, usize>,
    is_taken: Vec<bool>,
}

impl Externals<'_> {
    /// Fails if another program has removed or changed the array and left the structure as it was.
    pub fn take(&mut self, name: &str, dtype: DType, shape: &[usize], trail: &Trail<'_>) -> Result<Array> {
        let misfit = |problem: std::fmt::Arguments<'_>| {
            Error::malformed(format_args!(
                "the saved tree refers to {}, {problem}; {FLAT_ADVICE}",
                Excerpt(name)
            ))
        };
        let index = *self.indices.get(name).ok_or_else(|| misfit(format_args!("which the file lacks")))?;
        self.is_taken[index] = true;
        let Entry::Array(found) = self.container.entry(index)? else {
            return Err(misfit(format_args!("which is now an array of objects")));
        };
        let shown = (found.stored.dtype().clone(), found.shape());
        let is_same = shown.0 == dtype && shown.1 == shape;
        if !is_same && shown != self.container.carrier(&dtype, shape, found.stored.byte_len())? {
            let (saved, now) = (ShapeText(shape), ShapeText(&shown.1));
            return Err(misfit(format_args!("which was {dtype}{saved} and is now {}{now}", shown.0)));
        }
        found.placed(dtype, shape, self.origin, trail)
    }
}
