//! Binary files as documents: one array, a dict of named arrays, or a structure that refers to them.

use std::path::Path;
use std::sync::Arc;

use treepack_core::Result;
use treepack_core::limits::Budget;
use treepack_core::path::{Segment, Trail};

use super::Document;
use super::settings::ReadSettings;
use crate::read::{Contained, Container, Cursor, Entry, NODE_BYTES, Origin, Parser, place_all};
use crate::select::nothing_matches;
use crate::tree::{Dict, Value};

impl Document {
    /// A file that is one array or one pickle.
    pub fn of_entry(entry: Entry, file: Option<&Path>, settings: &ReadSettings) -> Result<Self> {
        let origin = settings.origin(Arc::new(Vec::new()), file);
        let tree = plain_entry(entry, &origin, &Trail::root(), settings);
        let tree = tree.and_then(|tree| select(tree, settings)).map_err(|error| origin.attribute(error))?;
        Self::of_tree(tree, origin, settings.limits.budget(), settings)
    }

    /// A file that is a list of them.
    pub fn of_entries(entries: Vec<Entry>, file: Option<&Path>, settings: &ReadSettings) -> Result<Self> {
        let (origin, root) = (settings.origin(Arc::new(Vec::new()), file), Trail::root());
        let item = |(index, entry)| plain_entry(entry, &origin, &root.child(Segment::Index(index)), settings);
        let items = entries.into_iter().enumerate().map(item).collect::<Result<_>>();
        let tree = items.and_then(|items| select(Value::List(items), settings));
        Self::of_tree(
            tree.map_err(|error| origin.attribute(error))?,
            origin,
            settings.limits.budget(),
            settings,
        )
    }

    /// A file of named arrays.
    pub fn of_container(
        container: &dyn Container,
        file: Option<&Path>,
        settings: &ReadSettings,
    ) -> Result<Self> {
        let structure = if settings.is_flat { None } else { container.structure()? };
        let (is_plain, mut budget) = (structure.is_none(), settings.limits.budget());
        let origin = settings.origin(Arc::new(structure.unwrap_or_default()), file);
        let tree = match is_plain {
            true => plain_dict(container, &origin, &mut budget, settings),
            false => structured(container, &origin, &mut budget, settings),
        };
        Self::of_tree(tree.map_err(|error| origin.attribute(error))?, origin, budget, settings)
    }

    fn of_tree(
        mut tree: Value,
        origin: Arc<Origin>,
        budget: Budget,
        settings: &ReadSettings,
    ) -> Result<Self> {
        settings.context.registry.apply_renames(&mut tree)?;
        let (array_bytes, mut loaded) = (tree.array_bytes(), 0);
        if let Some(meter) = &origin.meter {
            tree.for_each_array(&mut |array| {
                loaded += if array.is_loaded() { array.byte_len() as u64 } else { 0 }
            });
            meter.start(loaded, array_bytes);
        }
        Ok(Self {
            tree,
            origin,
            budget,
            array_bytes,
            has_lazy_arrays: true,
            context: settings.context.clone(),
        })
    }
}

/// Fails if a node that cannot be read is among those that are kept.
fn select(mut tree: Value, settings: &ReadSettings) -> Result<Value> {
    let patterns = settings.selection();
    let unmatched = patterns.as_ref().map(|patterns| tree.keep_matches(patterns)).unwrap_or_default();
    if !settings.keeps_unreadable {
        tree.visit(|_, node| node.check_readable())?;
    }
    if unmatched.is_empty() { settings.take_root(tree) } else { Err(nothing_matches(&unmatched)) }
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
    let _plan = container.plan(&mut tree.children().filter_map(|(_, node)| node.as_u64()?.try_into().ok()));
    for (name, node) in tree.as_dict_mut().into_iter().flat_map(Dict::iter_mut) {
        let (index, trail) = (node.as_u64().unwrap_or_default() as usize, root.child(Segment::Key(name)));
        let entry = container.entry(index).or_else(|error| Value::unreadable(error).map(Entry::Tree));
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
    let (mut externals, _plan) =
        (Contained::new(container), container.plan(&mut (0..container.names().len())));
    let mut parser = Parser::new(Cursor::new(&*origin.input, None, *budget), origin, settings.limits, false);
    parser.externals = Some(&mut externals);
    let tree = parser.document()?;
    *budget = parser.cursor.budget;
    externals.check_all_taken()?;
    select(tree, settings)
}
