//! Any call that is not known by its name: a record if it has named fields, and else a tuple with a class.

use std::rc::Rc;

use treepack_codec::Result;
use treepack_codec::format::{Marks, Tie};

use super::{Planner, misshapen};
use crate::graph::{Call, Graph, Id, Node};
use crate::plan::{Kind, Plan};
use crate::{OBJECT_HINT, ORDERED_DICT_CLASS, STATE_HINT, fields};

/// A call, whichever way its protocol spells it. Those of the lists that are a dict's have keys and values.
struct Instance {
    class: Id,
    args: Vec<Id>,
    kwargs: Vec<Id>,
    items: Vec<Id>,
    entries: Vec<Id>,
    attributes: Option<Vec<Id>>,
    /// A state that is not attributes.
    state: Option<Id>,
    is_new: bool,
    /// The arguments are keywords, even if there are none.
    is_by_name: bool,
}

impl Graph<'_> {
    fn instance(&self, call: &Call) -> Option<Instance> {
        let mut instance = Instance {
            class: call.callee,
            args: self.items(call.args)?.to_vec(),
            kwargs: call.kwargs.map_or(Some(&[][..]), |kwargs| self.entries(kwargs))?.to_vec(),
            items: call.items.clone(),
            entries: call.entries.clone(),
            attributes: call.state.and_then(|state| self.attributes(state)),
            state: None,
            is_new: call.is_new,
            is_by_name: false,
        };
        instance.state = call.state.filter(|&state| instance.attributes.is_none() && !self.is_none(state));
        if call.kwargs.is_none() {
            self.see_through_helper(&mut instance);
        }
        Some(instance)
    }

    /// The name of the class that a call makes an instance of.
    pub(super) fn class_of(&self, call: &Call) -> Option<Rc<str>> {
        self.name(self.instance(call)?.class)
    }

    /// The older protocols make an object through a function that gets the class as an argument.
    fn see_through_helper(&self, instance: &mut Instance) -> Option<()> {
        let (class, args, is_new) = match (self.global(instance.class), &instance.args[..]) {
            (Some("copyreg.__newobj__"), [class, args @ ..]) => (*class, args.to_vec(), true),
            (Some("copyreg.__newobj_ex__"), &[class, args, kwargs]) => {
                let args = self.items(args)?.to_vec();
                instance.kwargs = self.entries(kwargs)?.to_vec();
                (class, args, true)
            }
            (Some("copyreg._reconstructor"), &[class, base, content]) => {
                let mut args = Vec::new();
                match self.global(base)? {
                    "builtins.object" => {}
                    "builtins.tuple" => args.extend(self.items(content)?),
                    "builtins.list" => drop(instance.items.splice(..0, self.items(content)?.iter().copied())),
                    "builtins.dict" => {
                        drop(instance.entries.splice(..0, self.entries(content)?.iter().copied()))
                    }
                    _ => args.push(content),
                }
                (class, args, true)
            }
            (None, _) => {
                let (function, bound, kwargs) = self.partial(instance.class)?;
                let is_new = self.name(function)?.ends_with(".__new__") && !bound.is_empty();
                (instance.kwargs, instance.is_by_name) = (kwargs.to_vec(), !is_new);
                (
                    if is_new { bound[0] } else { function },
                    [&bound[usize::from(is_new)..], &instance.args].concat(),
                    is_new,
                )
            }
            _ => return None,
        };
        (instance.class, instance.args, instance.is_new) = (class, args, is_new);
        Some(())
    }

    /// The function, the arguments and the keywords of a `functools.partial`.
    pub(super) fn partial(&self, id: Id) -> Option<(Id, &[Id], &[Id])> {
        let call = self.call(id).filter(|call| self.global(call.callee) == Some("functools.partial"))?;
        match (call.state.and_then(|state| self.items(state)), self.items(call.args)?) {
            (Some(&[function, args, kwargs, _]), _) => {
                Some((function, self.items(args)?, self.entries(kwargs).unwrap_or_default()))
            }
            (None, [function, args @ ..]) => Some((*function, args, self.entries(call.kwargs?)?)),
            _ => None,
        }
    }

    /// The names and values of a state that is a dict of them, or `None` and such a dict for a class with slots.
    pub(super) fn attributes(&self, state: Id) -> Option<Vec<Id>> {
        let named = |dict| {
            self.entries(dict)
                .filter(|entries| entries.iter().step_by(2).all(|&key| self.text(key).is_some()))
        };
        match (&self.nodes[state], self.bare_call(state)) {
            (Node::Tuple(pair), _) if pair.len() == 2 && self.is_none(pair[0]) => {
                named(pair[1]).map(<[_]>::to_vec)
            }
            // Our own writer's choice of a form of the state, by what the class has.
            (_, Some(("operator.getitem", &[forms, test]))) if self.bare_call(test)?.0 == "builtins.bool" => {
                named(*self.items(forms)?.first()?).map(<[_]>::to_vec)
            }
            _ => named(state).map(<[_]>::to_vec),
        }
    }

    /// The values with the names that an embedded class has for them.
    fn named_by_class(&self, class: Id, attribute: &str, values: &[Id]) -> Option<Vec<Id>> {
        let names = self.class_attribute(class, attribute)?;
        let names = self
            .items(names)
            .map(<[_]>::to_vec)
            .or_else(|| Some(self.entries(names)?.iter().step_by(2).copied().collect()))?;
        let fits = names.len() == values.len() && names.iter().all(|&name| self.text(name).is_some());
        fits.then(|| names.into_iter().zip(values).flat_map(|(name, &value)| [name, value]).collect())
    }

    /// What an instance is, and its children, if it needs none of the fields such as `__args__`.
    fn simple_form(&self, instance: &Instance, class: Rc<str>) -> Option<(Kind, Vec<Id>)> {
        let Instance { args, kwargs, items, entries, attributes, state, is_new, .. } = instance;
        if &*class == ORDERED_DICT_CLASS {
            // A state dict of torch has its modules' versions as an attribute.
            let has_no_attributes =
                attributes.iter().flatten().step_by(2).all(|&name| self.text(name) == Some("_metadata"));
            // Python 2 gives the entries as an argument.
            let pairs = if let [pairs] = args[..] {
                self.items(pairs)?
            } else {
                args.is_empty().then_some(&[][..])?
            };
            let pairs: Option<Vec<_>> =
                pairs.iter().map(|&pair| self.items(pair).filter(|pair| pair.len() == 2)).collect();
            let is_plain = has_no_attributes && kwargs.is_empty() && items.is_empty() && state.is_none();
            return Some((Kind::Record(class, None), [&pairs?.concat()[..], entries].concat()))
                .filter(|_| is_plain);
        }
        if !items.is_empty() || !entries.is_empty() || attributes.is_some() {
            return None;
        }
        let (values, names, hint) = match (&args[..], &kwargs[..], state.map(|state| &self.nodes[state])) {
            ([], _, None) if instance.is_by_name => return Some((Kind::Record(class, None), kwargs.clone())),
            (args, [], None) => (args, "_fields", None),
            // A frozen dataclass with slots.
            ([], [], Some(Node::List(values))) if *is_new => {
                (self.counted(values), "__dataclass_fields__", Some(OBJECT_HINT))
            }
            _ => return None,
        };
        Some(match self.named_by_class(instance.class, names, values) {
            Some(fields) => (Kind::Record(class, hint), fields),
            None => (Kind::Tuple(Some(class), hint.and(Some(STATE_HINT))), values.to_vec()),
        })
    }
}

impl Planner<'_, '_> {
    pub(super) fn instance(&mut self, call: &Call) -> Result<Plan> {
        let mut instance = self.graph.instance(call).ok_or_else(|| misshapen("a call"))?;
        let class = self.graph.name(instance.class).unwrap_or_else(|| {
            instance.args.insert(0, instance.class);
            "operator.call".into()
        });
        self.graph.expansion.add_work(class.len() as u64);
        if let Some((kind, children)) = self.graph.simple_form(&instance, class.clone()) {
            let plan = self.container(kind, &children)?;
            let Some(attributes) = &instance.attributes else { return Ok(plan) };
            let attributes = self.container(Kind::Dict, attributes)?;
            if let Some(plan) = plan.with_attributes(&attributes, self.graph.expansion)? {
                return Ok(plan);
            }
        }
        let mut children = Vec::new();
        let Instance { args, kwargs, items, entries, attributes, state, is_new, .. } = instance;
        // An empty `__args__` says that the class is called, and an empty `__kwargs__` that only its `__new__` is.
        let is_called = !is_new && !matches!(&*class, "types.SimpleNamespace" | ORDERED_DICT_CLASS);
        let has_new_args = is_new && !args.is_empty();
        for (name, kind, ids, is_needed) in [
            (fields::ARGS, Kind::Tuple(None, None), args, is_called),
            (fields::KWARGS, Kind::Dict, kwargs, has_new_args),
            (fields::ITEMS, Kind::List, items, false),
            (fields::ITEMS, Kind::Dict, entries, false),
        ] {
            if is_needed || !ids.is_empty() {
                children.extend([Plan::Text(name.into()), self.container(kind, &ids)?]);
            }
        }
        // A subclass of nnx's `Variable` may have any name, and changes in place too.
        let is_variable = attributes
            .iter()
            .flatten()
            .step_by(2)
            .any(|&name| self.graph.text(name) == Some("_var_metadata"));
        let mut marks = Marks::default();
        marks.tie = is_variable.then(Tie::unique);
        Ok(self.object(class, children, attributes, state)?.with_marks(marks))
    }

    /// An object record of `children` and then its attributes, or a state that is not attributes.
    pub(super) fn object(
        &mut self,
        class: Rc<str>,
        mut children: Vec<Plan>,
        attributes: Option<Vec<Id>>,
        state: Option<Id>,
    ) -> Result<Plan> {
        children.extend(self.plan_each(&attributes.unwrap_or_default())?);
        if let Some(state) = state {
            children.extend([Plan::Text(fields::STATE.into()), self.plan(state)?]);
        }
        self.branch(Kind::Record(class, Some(OBJECT_HINT)), children)
    }
}
