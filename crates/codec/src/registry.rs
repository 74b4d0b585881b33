//! What a program teaches a save or a load about its own code: types, moved classes and callbacks.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use treepack_core::remote::Destination;
use treepack_core::{Error, Result};

use crate::tree::Value;

/// Handlers for foreign types, renamed classes, and callbacks by name, for one save's or load's options.
///
/// There is no global one. A clone is cheap, and what is added to it changes no other. An entry replaces
/// an earlier one for the same type or name.
#[derive(Clone, Default)]
#[must_use]
pub struct Registry(pub(crate) Option<Arc<Tables>>);

#[derive(Clone, Default)]
pub(crate) struct Tables {
    pub handlers: HashMap<TypeId, Handler>,
    renames: BTreeMap<String, String>,
    /// Each is the `Build<F>` of its function's type.
    pub callbacks: BTreeMap<String, Arc<dyn Any + Send + Sync>>,
}

type ToNode = dyn Fn(&dyn Any, &Registry) -> Option<Result<Value>> + Send + Sync;
type FromNode = dyn Fn(Value, Context) -> Result<Box<dyn Any>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Handler {
    pub type_name: &'static str,
    pub to_node: Arc<ToNode>,
    pub from_node: Arc<FromNode>,
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Tables)) -> Self {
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
    pub(crate) fn apply_renames(&self, tree: &mut Value) -> Result<()> {
        let renames = self.0.as_deref().map(|tables| &tables.renames).filter(|renames| !renames.is_empty());
        renames.map_or(Ok(()), |renames| rename_all(tree, renames))
    }

    pub(crate) fn handler_of(&self, id: TypeId) -> Option<&Handler> {
        self.0.as_ref()?.handlers.get(&id)
    }

    pub(crate) fn node_of(&self, value: &dyn Any, name: &str) -> Result<Value> {
        let node = self.handler_of(value.type_id()).and_then(|handler| (handler.to_node)(value, self));
        node.unwrap_or_else(|| Err(no_handler(name)))
    }
}

pub(crate) fn no_handler(name: &str) -> Error {
    Error::invalid(format_args!("the registry in the options has no handler for {name}"))
}

fn rename_all(tree: &mut Value, renames: &BTreeMap<String, String>) -> Result<()> {
    tree.visit_mut(|_, node| {
        if let Some(name) = node.label_mut() {
            let mut ends = name.match_indices('.').map(|(at, _)| at).chain([name.len()]).rev();
            if let Some((end, new)) = ends.find_map(|end| Some((end, renames.get(&name[..end])?))) {
                name.replace_range(..end, new);
            }
        }
        let keys = node.as_dict_mut().into_iter().flat_map(|dict| dict.parts_mut().1);
        keys.flatten().try_for_each(|key| rename_all(key, renames))
    })
}

/// What a load's options give to the types that it builds.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// Handlers, renames and callbacks.
    pub registry: Registry,
    /// Where the arrays of a `Value` go if they are marked for a device.
    pub device: Option<Arc<dyn Destination>>,
    settings: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Context {
    /// Adds a setting, which takes the place of an earlier one of its type.
    pub fn insert<T: Any + Send + Sync>(&mut self, setting: T) {
        self.settings.retain(|old| !old.is::<T>());
        self.settings.push(Arc::new(setting));
    }

    pub(crate) fn setting<T: Any>(&self) -> Option<&T> {
        self.settings.iter().find_map(|setting| setting.downcast_ref())
    }
}

impl From<Registry> for Context {
    fn from(registry: Registry) -> Self {
        Self { registry, ..Self::default() }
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
