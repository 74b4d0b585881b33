//! JAX's arrays and random keys.

use treepack_codec::{Placement, Result};

use super::{Planner, misshapen};
use crate::graph::{Graph, Id};
use crate::plan::Plan;

impl Planner<'_, '_> {
    pub(super) fn jax(&mut self, id: Id) -> Result<Option<Plan>> {
        let graph = self.graph;
        let (array, hint) = match (graph.bare_call(id), graph.random_key(id)) {
            (
                Some((
                    "jax._src.array._reconstruct_array" | "jax._src.device_array.reconstruct_device_array",
                    args,
                )),
                _,
            ) => {
                let &[_, _, state, abstract_value] = args else { return Err(misshapen("a JAX array")) };
                let Plan::Array(array) = self.array_of_state(state)? else {
                    return Err(misshapen("a JAX array"));
                };
                let is_weak =
                    graph.get(abstract_value, "weak_type").and_then(|flag| graph.flag(flag)) == Some(true);
                (array, is_weak.then(|| "weak".to_owned()))
            }
            (_, Some((data, kind))) => (self.array(data, "a JAX random key")?, Some(format!("prng:{kind}"))),
            _ => return Ok(None),
        };
        let array = hint
            .iter()
            .try_fold(array.with_placement(Placement::Device), |array, hint| array.with_hint(hint))?;
        // JAX's arrays never change, so they have no ties.
        Ok(Some(Plan::Array(array).with_marks(Default::default())))
    }
}

impl Graph<'_> {
    /// The data, and the name of the generator.
    fn random_key(&self, id: Id) -> Option<(Id, &str)> {
        let call = self.call(id)?;
        // As our own writer makes one.
        if let Some((function, [], &[keyword, kind])) = self.partial(call.callee) {
            let is_key = self.global(function) == Some("jax.random.wrap_key_data")
                && self.text(keyword) == Some("impl");
            return Some((*self.items(call.args)?.first()?, self.text(kind)?)).filter(|_| is_key);
        }
        // Protocols 0 and 1 have the class as an argument.
        let mut classes = [call.callee].into_iter().chain(self.items(call.args)?.first().copied());
        classes.find(|&class| {
            self.global(class).is_some_and(|name| name.starts_with("jax.") && name.contains(".PRNGKeyArray"))
        })?;
        let attributes = self.attributes(call.state?)?;
        let get = |names: &[&str]| {
            attributes
                .chunks_exact(2)
                .find(|pair| self.text(pair[0]).is_some_and(|name| names.contains(&name)))
                .map(|pair| pair[1])
        };
        let generator = self.call(get(&["_impl", "impl"])?)?;
        let mut values = self.items(generator.args)?;
        if self.global(generator.callee) == Some("copyreg._reconstructor") {
            values = self.items(*values.last()?)?;
        }
        Some((get(&["_base_array"])?, self.text(*values.get(5)?)?))
    }
}
