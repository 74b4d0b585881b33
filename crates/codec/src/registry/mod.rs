//! What a program teaches a save or a load about its own code: types, moved classes and callbacks.

mod callback;
mod handled;

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

pub use self::callback::Callback;
use self::handled::Handler;
pub use self::handled::{Registered, registered};
use crate::value::Value;

/// Handlers for foreign types, renamed classes, and callbacks by name, for one save's or load's options.
///
/// There is no global one. A clone is cheap, and what is added to it changes no other. An entry replaces
/// an earlier one for the same type or name.
#[derive(Clone, Default)]
#[must_use]
pub struct Registry(Option<Arc<Tables>>);

#[derive(Clone, Default)]
struct Tables {
    handlers: HashMap<TypeId, Handler>,
    renames: BTreeMap<String, String>,
    /// Each is the `Build<F>` of its function's type.
    callbacks: BTreeMap<String, Arc<dyn Any + Send + Sync>>,
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, change: impl FnOnce(&mut Tables)) -> Self {
        change(Arc::make_mut(self.0.get_or_insert_default()));
        self
    }

    /// Loads the class or callable `old`, and every one in the module or class `old`, under `new`.
    ///
    /// The longest `old` that fits a name is used, and a name is changed once, so map each old name straight
    /// to today's.
    pub fn rename(self, old: &str, new: &str) -> Self {
        self.with(|tables| drop(tables.renames.insert(old.to_owned(), new.to_owned())))
    }

    #[inline]
    pub(crate) fn apply_renames(&self, tree: &mut Value) {
        if let Some(tables) = self.0.as_deref().filter(|tables| !tables.renames.is_empty()) {
            rename_all(tree, &tables.renames);
        }
    }
}

fn rename_all(node: &mut Value, renames: &BTreeMap<String, String>) {
    if let Some(name) = node.label_mut() {
        let mut ends = name.match_indices('.').map(|(at, _)| at).chain([name.len()]).rev();
        if let Some((end, new)) = ends.find_map(|end| Some((end, renames.get(&name[..end])?))) {
            name.replace_range(..end, new);
        }
    }
    let rename = |child: &mut Value| rename_all(child, renames);
    if let Some((entries, keys)) = node.as_dict_mut().map(|dict| dict.parts_mut()) {
        entries.iter_mut().map(|(_, child)| child).chain(keys.iter_mut().flatten()).for_each(rename);
    } else if let Value::Callable(callable) = node {
        rename(callable.state_mut());
    } else {
        node.as_items_mut().into_iter().flatten().for_each(rename);
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = self.0.clone().unwrap_or_default();
        f.debug_struct("Registry")
            .field("handlers", &Vec::from_iter(tables.handlers.values().map(|handler| handler.type_name)))
            .field("renames", &tables.renames)
            .field("callbacks", &tables.callbacks.keys())
            .finish()
    }
}
