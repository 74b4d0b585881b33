//! Functions and classes: by reference, or with their code embedded by cloudpickle, which is dropped.

use std::rc::Rc;

use crate::graph::{Graph, Id, Node};

/// How many attributes deep a name may be.
const MAX_LEVELS: usize = 16;

impl Graph<'_> {
    /// The full name, if the node is a function, a class or a module.
    pub fn name(&self, id: Id) -> Option<Rc<str>> {
        self.name_within(id, MAX_LEVELS)
    }

    fn name_within(&self, id: Id, levels: usize) -> Option<Rc<str>> {
        if let Node::Global(name) = &self.nodes[id] {
            return Some(name.clone());
        }
        let levels = levels.checked_sub(1)?;
        // Before 1.6, torch stored each class of a module with its source.
        if let Node::Persistent(description) = self.nodes[id] {
            let &[kind, class, ..] = self.items(description)? else { return None };
            return self.name_within(class, levels).filter(|_| self.text(kind) == Some("module"));
        }
        let call = self.call(id)?;
        let join = |outer: &str, inner: &str| Some(format!("{outer}.{inner}").into());
        match self.bare_call(id) {
            Some(("builtins.getattr", &[outer, inner])) => {
                return join(&self.name_within(outer, levels)?, self.text(inner)?);
            }
            Some(("pkgutil.resolve_name", &[name])) => return Some(self.text(name)?.into()),
            _ => {}
        }
        let text_at = |dict: Id, keys: &[&str]| keys.iter().find_map(|key| self.text(self.get(dict, key)?));
        match (self.cloudpickle_function(call.callee)?, self.items(call.args)?) {
            ("_make_skeleton_class", &[_, name, _, attributes, ..]) => {
                join(text_at(attributes, &["__module__"]).unwrap_or("__main__"), self.text(name)?)
            }
            ("_make_skeleton_enum", &[_, _, name, _, module, ..]) => {
                join(self.text(module)?, self.text(name)?)
            }
            ("_rehydrate_skeleton_class", &[skeleton, _]) => self.name_within(skeleton, levels),
            ("_builtin_type", &[name]) => join("types", self.text(name)?),
            ("subimport" | "dynamic_subimport", &[name, ..]) => Some(self.text(name)?.into()),
            ("_fill_function", &[_, slots]) => {
                join(text_at(slots, &["module"])?, text_at(slots, &["qualname", "name"])?)
            }
            ("_make_function", _) => {
                let slots = *self.items(call.state?)?.get(1)?;
                join(
                    text_at(slots, &["__module__"]).unwrap_or("__main__"),
                    text_at(slots, &["__qualname__"])?,
                )
            }
            _ => None,
        }
    }

    /// Ray, Spark and joblib each have a copy of cloudpickle under their own name.
    fn cloudpickle_function(&self, callee: Id) -> Option<&str> {
        self.global(callee)?
            .rsplit_once('.')
            .filter(|(module, _)| module.contains("cloudpickle"))
            .map(|(_, name)| name)
    }

    /// An attribute of a class whose definition is embedded.
    pub fn class_attribute(&self, class: Id, name: &str) -> Option<Id> {
        let call = self.call(class)?;
        let attributes = match self.cloudpickle_function(call.callee)? {
            "_rehydrate_skeleton_class" => self.items(call.args)?.get(1),
            _ => self.items(call.state?)?.first(),
        };
        self.get(*attributes?, name)
    }
}
