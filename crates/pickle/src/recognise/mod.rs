//! From the graph to the tree: each node becomes what its shape says that it is.

mod builtins;
mod dtype;
mod instance;
mod jax;
mod jaxns;
mod names;
mod numpy;
mod tensor;
mod tensor_parts;

use std::collections::HashMap;

use treepack_codec::format::Tie;
use treepack_codec::{Array, Error, Result, Value};

use self::dtype::Elements;
use self::tensor::ViewKey;
use crate::expansion::NODE_BYTES;
use crate::graph::{Graph, Id, Node};
use crate::plan::{Kind, Plan};
use crate::torch::{Storages, Typed};
use crate::{DICT_CLASS, misshapen, unsupported};

pub(crate) fn tree(graph: &Graph<'_>, storages: Option<&mut Storages<'_>>) -> Result<Value> {
    let (plans, bytes, dtypes, embedded, views, aliases, open, in_config) = Default::default();
    let plan = Planner { graph, storages, plans, bytes, dtypes, embedded, views, aliases, open, in_config }
        .plan(graph.root)?;
    graph.expansion.spend(plan.cost())?;
    let mut tree = plan.make(&graph.expansion.headroom)?;
    tree.drop_lone_ties().map(|()| tree)
}

struct Planner<'a, 'b> {
    graph: &'a Graph<'a>,
    storages: Option<&'a mut Storages<'b>>,
    /// `None` for a node that is being planned, so that coming to it again is a cycle.
    plans: HashMap<Id, Option<Plan>>,
    bytes: HashMap<Id, Array>,
    dtypes: HashMap<Id, Elements>,
    /// The storages that `pickle` has embedded.
    embedded: HashMap<Id, Typed>,
    views: HashMap<ViewKey, Tie>,
    /// For each view, the number of the last parameter that was found on it.
    aliases: HashMap<Tie, usize>,
    /// The nodes that are being planned, outermost first.
    open: Vec<Id>,
    /// While an OmegaConf config is being planned, the nodes whose plans hold only inside it.
    in_config: Option<Vec<Id>>,
}

/// Every reference to the node gets a copy of its plan, and so the same tie.
fn tied_if_mutable(plan: Plan) -> Plan {
    match plan.marks().filter(|marks| marks.tie.is_none() && plan.is_mutable()).cloned() {
        Some(mut marks) => {
            marks.tie = Some(Tie::unique());
            plan.with_marks(marks)
        }
        None => plan,
    }
}

impl Planner<'_, '_> {
    /// A node that cannot be read becomes a [`Value::Unreadable`], which is an error only if it is selected.
    fn plan(&mut self, id: Id) -> Result<Plan> {
        let expansion = self.graph.expansion;
        expansion.add_work(NODE_BYTES / 2);
        expansion.check_work()?;
        expansion.check_memory(self.plans.len())?;
        match (&self.graph.nodes[id], self.plans.get(&id)) {
            (Node::Scalar(scalar), _) => {
                let plan = Plan::Scalar(scalar.clone());
                expansion.add_work(plan.cost().structure - NODE_BYTES);
                return Ok(plan);
            }
            (Node::Text(text), _) => return Ok(Plan::Text(text.clone())),
            (Node::Global(name), _) => return Ok(Plan::Name(name.clone())),
            (_, Some(Some(plan))) => return Ok(plan.clone()),
            (_, Some(None)) => return self.back_reference(id),
            (_, None) => {}
        }
        // This only guards the stack, and leaves room for the calls around one array. A plan checks exactly.
        expansion.limits.check_depth(self.open.len().saturating_sub(4))?;
        self.plans.insert(id, None);
        self.open.push(id);
        let starts_config = self.in_config.is_none() && self.is_config(id);
        if starts_config {
            self.in_config = Some(Vec::new());
        }
        let plan = self.plan_anew(id).map(tied_if_mutable).or_else(|error| self.refuse(error))?;
        self.open.pop();
        self.plans.insert(id, Some(plan.clone()));
        if let Some(ids) = &mut self.in_config
            && plan.marks().is_none_or(|marks| marks.tie.is_none())
        {
            ids.push(id);
        }
        // Each part of a config needs the whole for its interpolations. These plans have back references in
        // place of it, so the next part must not reuse them.
        for id in self.in_config.take_if(|_| starts_config).into_iter().flatten() {
            self.plans.remove(&id);
        }
        Ok(plan)
    }

    fn is_config(&self, id: Id) -> bool {
        let call = self.graph.call(id).filter(|call| call.state.is_some());
        call.and_then(|call| self.graph.class_of(call)).is_some_and(|class| class.starts_with("omegaconf."))
    }

    /// An object may point back to its parent. A list or a dict that simply contains itself is refused.
    fn back_reference(&self, id: Id) -> Result<Plan> {
        let graph = self.graph;
        let has_state = |&open: &Id| graph.call(open).is_some_and(|call| call.state.is_some());
        if !self.open.iter().skip_while(|&&open| open != id).any(has_state) {
            return self.refuse(unsupported("there is a cycle: this is a container that holds itself"));
        }
        let class = match &graph.nodes[id] {
            Node::Call(call) => graph.class_of(call),
            Node::Dict(_) => Some(DICT_CLASS.into()),
            Node::List(_) => Some("builtins.list".into()),
            _ => None,
        };
        Ok(Plan::Parent(class.unwrap_or_else(|| "builtins.object".into())))
    }

    fn refuse(&self, error: Error) -> Result<Plan> {
        self.graph.expansion.add_work(4 * NODE_BYTES + error.message().len() as u64);
        Value::unreadable(error).map(Plan::Scalar)
    }

    fn plan_anew(&mut self, id: Id) -> Result<Plan> {
        match &self.graph.nodes[id] {
            Node::Tuple(items) => self.container(Kind::Tuple(None, None), items),
            Node::List(items) => self.container(Kind::List, items),
            Node::Dict(entries) => self.container(Kind::Dict, entries),
            Node::Set(items) => self.container(Kind::Set("set"), items),
            Node::FrozenSet(items) => self.container(Kind::Set("frozenset"), items),
            Node::Call(call) => match self.known_call(id)? {
                Some(plan) => Ok(plan),
                None => self.instance(call),
            },
            Node::Persistent(_) => {
                self.graph.name(id).map_or_else(|| self.whole_storage(id), |name| Ok(Plan::Name(name)))
            }
            _ => self.string(id),
        }
    }

    fn known_call(&mut self, id: Id) -> Result<Option<Plan>> {
        if let Some(name) = self.graph.name(id) {
            self.graph.expansion.add_work(name.len() as u64);
            return Ok(Some(Plan::Name(name)));
        }
        for recognise in [Self::numpy, Self::tensor, Self::jax, Self::jaxns, Self::builtin] {
            if let Some(plan) = recognise(self, id)? {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    fn container(&mut self, kind: Kind, children: &[Id]) -> Result<Plan> {
        let children = self.plan_each(children)?;
        self.branch(kind, children)
    }

    fn plan_each(&mut self, ids: &[Id]) -> Result<Vec<Plan>> {
        let mut plans = Vec::with_capacity(ids.len());
        for &id in ids {
            plans.push(self.plan(id)?);
        }
        Ok(plans)
    }

    fn branch(&self, kind: Kind, children: Vec<Plan>) -> Result<Plan> {
        Plan::branch(kind, children, &self.graph.expansion.limits)
    }

    /// A node that has to be an array of numbers, or the error that it is instead.
    fn array(&mut self, id: Id, what: &str) -> Result<Array> {
        match self.plan(id)? {
            Plan::Array(array) => Ok(array),
            Plan::Scalar(Value::Unreadable(node)) => Err(node.error()),
            _ => Err(misshapen(what)),
        }
    }
}
