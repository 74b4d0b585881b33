//! The objects of jaxns 3, which pickle as a call of their class's `_deserialise`.

use treepack_codec::Result;

use super::Planner;
use crate::graph::{Graph, Id};
use crate::plan::{Kind, Plan};

impl Planner<'_, '_> {
    /// A record, since that method only calls the class with these fields.
    pub(super) fn jaxns(&mut self, id: Id) -> Result<Option<Plan>> {
        let Some((class, fields)) = self.graph.jaxns_fields(id) else { return Ok(None) };
        self.container(Kind::Record(class.into(), None), &fields).map(Some)
    }
}

impl Graph<'_> {
    /// The class, and the names and values of its data and then of its static fields.
    fn jaxns_fields(&self, id: Id) -> Option<(String, Vec<Id>)> {
        let call = self.call(id).filter(|call| call.state.is_none() && !call.has_contents())?;
        let class = self.name(call.callee)?.strip_suffix("._deserialise")?.to_owned();
        let only = |id| self.items(id).filter(|items| items.len() == 1).map(|items| items[0]);
        let &[statics, children] = self.items(only(call.args)?)? else { return None };
        Some((class, [self.attributes(only(children)?)?, self.attributes(only(statics)?)?].concat()))
    }
}
