//! Functions that are saved as a name and a state, and built again from those.

use std::any::type_name;
use std::convert::Infallible;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use treepack_core::text::Excerpt;
use treepack_core::{Error, Result};

use crate::de::current_context;
use crate::registry::{Context, Registry};
use crate::tree::{Callable, Summary, Value};

type Build<F> = Box<dyn Fn(Value, Context) -> Result<Arc<F>> + Send + Sync>;

/// A function that can be saved, as a [`Callable`] with its name and its state. It dereferences to `F`,
/// which is usually a `dyn Fn`.
///
/// [`Registry::make`] makes one. Loading one needs a registry that has its name.
pub struct Callback<F: ?Sized> {
    saved: Callable,
    function: Arc<F>,
}

impl Registry {
    /// Gives a name to the functions that `build` makes from a state, which is any serde type, or `()`.
    ///
    /// A file chooses among the registered names and gives the state, and can run nothing else.
    pub fn callback<F: ?Sized + 'static, State: DeserializeOwned>(
        self,
        name: &str,
        build: impl Fn(State) -> Arc<F> + Send + Sync + 'static,
    ) -> Self {
        self.try_callback(name, move |state| Ok::<_, Infallible>(build(state)))
    }

    /// Like [`callback`](Self::callback), for a `build` that may refuse a state.
    pub fn try_callback<F: ?Sized + 'static, State: DeserializeOwned, E: fmt::Display>(
        self,
        name: &str,
        build: impl Fn(State) -> Result<Arc<F>, E> + Send + Sync + 'static,
    ) -> Self {
        let build: Build<F> =
            Box::new(move |state, context| build(context.deserialize(state)?).map_err(Error::custom));
        self.with(|tables| drop(tables.callbacks.insert(name.to_owned(), Arc::new(build))))
    }

    /// Gives a name to one value. Every [`Callback`] of that name [is](Callback::is) this very value.
    pub fn sentinel<F: ?Sized + Send + Sync + 'static>(self, name: &str, value: Arc<F>) -> Self {
        self.callback(name, move |()| value.clone())
    }

    /// The callback with this name and state. It is built from the state as saved, as it will be in a load.
    pub fn make<F: ?Sized + 'static>(&self, name: &str, state: &impl Serialize) -> Result<Callback<F>> {
        Callback::build(Callable::new(name, self.to_value(state)?), self.clone().into())
    }
}

impl<F: ?Sized + 'static> Callback<F> {
    fn build(saved: Callable, context: Context) -> Result<Self> {
        let (tables, name) = (context.registry.0.clone().unwrap_or_default(), Excerpt(saved.name()));
        let Some(entry) = tables.callbacks.get(saved.name()) else {
            let known = tables.callbacks.keys();
            return Err(Error::mismatch(format_args!(
                "the callback {name} is not in the registry, which has {known:?}"
            )));
        };
        let wrong_type = || {
            Error::mismatch(format_args!("the callback {name} is not registered as a {}", type_name::<F>()))
        };
        let function =
            entry.downcast_ref::<Build<F>>().ok_or_else(wrong_type)?(saved.state().clone(), context);
        let function = function
            .map_err(|error| Error::new(error.kind(), format_args!("the state of {name}: {error:#}")))?;
        Ok(Self { saved, function })
    }
}

impl<F: ?Sized> Callback<F> {
    /// The name that it is registered under.
    pub fn name(&self) -> &str {
        self.saved.name()
    }

    /// What it was built from.
    pub fn state(&self) -> &Value {
        self.saved.state()
    }

    /// Whether it is this very value, as a [sentinel](Registry::sentinel) is after any number of loads.
    pub fn is(&self, value: &Arc<F>) -> bool {
        Arc::ptr_eq(&self.function, value)
    }
}

impl<F: ?Sized> Deref for Callback<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.function
    }
}

impl<F: ?Sized> Clone for Callback<F> {
    fn clone(&self) -> Self {
        Self { saved: self.saved.clone(), function: self.function.clone() }
    }
}

/// By name and state.
impl<F: ?Sized> PartialEq for Callback<F> {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.state() == other.state()
    }
}

impl<F: ?Sized> fmt::Debug for Callback<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.name()).field(self.state()).finish()
    }
}

impl<F: ?Sized> Serialize for Callback<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::from(self.saved.clone()).serialize(serializer)
    }
}

impl<'de, F: ?Sized + 'static> Deserialize<'de> for Callback<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let node = Value::deserialize(deserializer)?;
        let saved = match (&node, node.as_items()) {
            (Value::Callable(saved), _) => Some(saved.clone()),
            // A pickle has it as a call of the name with the state.
            (Value::Tuple(call), Some([state])) => {
                call.class().map(|name| Callable::new(name, state.clone()))
            }
            _ => None,
        };
        let saved = saved
            .ok_or_else(|| D::Error::custom(format_args!("expected a callable, found {}", Summary(&node))))?;
        Self::build(saved, current_context()).map_err(D::Error::custom)
    }
}
