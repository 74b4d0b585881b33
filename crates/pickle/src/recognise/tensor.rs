//! torch's tensors, which are views of storages that are kept beside the pickle.

use std::cmp::Reverse;

use treepack_codec::format::{Marks, Tie, View};
use treepack_codec::{Array, DType, Dict, Placement, Result, Value};
use treepack_core::text::Excerpt;
use treepack_store::Region;

use super::{Planner, misshapen, unsupported};
use crate::graph::{Id, Node};
use crate::plan::{Kind, Plan};
use crate::torch::{Description, Signs, Typed, dtype_named, legacy};
use crate::{
    ALIAS_ATTRIBUTE, CLASS_ATTRIBUTE, ORDER_ATTRIBUTE, PARAMETER, REQUIRES_GRAD, TENSOR_CLASS, fields,
};

/// What `pickle` has in the place of a storage: a call on the bytes of a whole `torch.save` file.
const EMBEDDED: &str = "torch.storage._load_from_bytes";

/// An array's attributes are not counted for each of its copies, so they have to be small.
const MAX_ATTRIBUTE_BYTES: u64 = 4096;

/// A storage's key, and the dtype, the start, the shape, the strides and the signs of a view of it.
pub(super) type ViewKey = (String, DType, usize, Vec<usize>, Vec<usize>, Signs);

/// The axes from the outermost in memory, for a tensor with no gaps that is not in C order.
fn axis_order(shape: &[usize], strides: &[usize]) -> Option<impl Iterator<Item = u64> + use<>> {
    let mut axes = Vec::from_iter(0..shape.len().min(strides.len()));
    axes.sort_by_key(|&axis| Reverse((strides[axis], shape[axis])));
    let mut long_axes = axes.iter().rev().filter(|&&axis| shape[axis] != 1);
    let size = long_axes
        .try_fold(1usize, |size, &axis| size.checked_mul(shape[axis]).filter(|_| strides[axis] == size));
    (size > Some(0) && !strides.iter().rev().is_sorted()).then(|| axes.into_iter().map(|axis| axis as u64))
}

fn bad() -> treepack_codec::Error {
    misshapen("a torch tensor")
}

impl Planner<'_, '_> {
    pub(super) fn tensor(&mut self, id: Id) -> Result<Option<Plan>> {
        let graph = self.graph;
        let Some((name, args)) = graph.bare_call(id) else { return Ok(None) };
        let (tensor, class, state) = match (name, args) {
            (
                "torch._tensor._rebuild_from_type_v2" | "torch._tensor._rebuild_from_type",
                &[function, class, args, state],
            ) => {
                let (function, args) = graph.global(function).zip(graph.items(args)).ok_or_else(bad)?;
                (self.rebuilt(function, args)?.ok_or_else(bad)?, graph.name(class).ok_or_else(bad)?, state)
            }
            ("torch._utils._rebuild_parameter_with_state", &[data, requires_grad, _, state]) => {
                (self.parameter(data, requires_grad)?, PARAMETER.into(), state)
            }
            // As torch 0.4.0 spelled it.
            (PARAMETER, &[data, requires_grad]) => return self.parameter(data, requires_grad).map(Some),
            (EMBEDDED, _) => return self.whole_storage(id).map(Some),
            _ => return self.rebuilt(name, args),
        };
        let attributes = graph.attributes(state);
        if let (TENSOR_CLASS | PARAMETER, Some(attributes)) = (&*class, &attributes)
            && let Some(marks) = self.marks_with(&tensor, attributes)?
        {
            return Ok(Some(tensor.with_marks(marks)));
        }
        // A subclass, or a tensor with any other state, is an object whose argument is the tensor.
        let args = self.branch(Kind::Tuple(None, None), vec![tensor])?;
        let state = Some(state).filter(|&state| attributes.is_none() && !graph.is_none(state));
        self.object(class, vec![Plan::Text(fields::ARGS.into()), args], attributes, state).map(Some)
    }

    /// Gives a tensor the attributes that say what it is to autograd.
    fn for_autograd(&mut self, tensor: Plan, is_parameter: bool, requires_grad: Id) -> Result<Plan> {
        let (marks, mut attributes) = (tensor.marks().cloned().unwrap_or_default(), Dict::new());
        if is_parameter {
            attributes.insert(CLASS_ATTRIBUTE, PARAMETER);
        }
        if self.graph.flag(requires_grad) == Some(true) {
            attributes.insert(REQUIRES_GRAD, true);
        }
        // Each object on one view has a gradient of its own, so the later ones are numbered.
        if let Some(tie) = marks.tie.filter(|_| !attributes.is_empty()) {
            let alias = *self.aliases.entry(tie).and_modify(|last| *last += 1).or_default();
            if alias > 0 {
                attributes.insert(ALIAS_ATTRIBUTE, alias);
            }
        }
        if let Some(order) = marks.attributes().and_then(|own| own.get(ORDER_ATTRIBUTE)) {
            attributes.insert(ORDER_ATTRIBUTE, order.clone());
        }
        Ok(tensor.with_marks(marks.with_attributes(attributes)?))
    }

    /// The tensor's marks with its own attributes added, unless those are large or hold an array.
    fn marks_with(&mut self, tensor: &Plan, attributes: &[Id]) -> Result<Option<Marks>> {
        let (plan, expansion) = (self.container(Kind::Dict, attributes)?, self.graph.expansion);
        if plan.cost().structure > MAX_ATTRIBUTE_BYTES {
            return Ok(None);
        }
        expansion.spend(plan.cost())?;
        let Value::Dict(mut attributes) = plan.make(&expansion.headroom)? else { return Ok(None) };
        let marks = tensor.marks().cloned().unwrap_or_default();
        for (name, value) in marks.attributes().into_iter().flat_map(Dict::iter) {
            attributes.insert(name, value.clone());
        }
        Ok(marks.with_attributes(attributes).ok())
    }

    /// `None` if the function is not one of torch's for tensors.
    fn rebuilt(&mut self, function: &str, args: &[Id]) -> Result<Option<Plan>> {
        let Some(kind) = function.strip_prefix("torch._utils._rebuild_") else { return Ok(None) };
        let not_dense = |what| {
            unsupported(format_args!(
                "this is {what}, and only dense, sparse and quantized tensors can be read"
            ))
        };
        match (kind, args) {
            ("tensor", view) => self.view(view, None, None).map(Plan::Array),
            ("tensor_v2", [_, _, _, _, requires_grad, _, more @ ..]) => {
                let array = self.view(&args[..4], None, more.first())?;
                self.for_autograd(Plan::Array(array), false, *requires_grad)
            }
            ("tensor_v3", [_, _, _, _, requires_grad, _, dtype, more @ ..]) => {
                let array = self.view(&args[..4], Some(*dtype), more.first())?;
                self.for_autograd(Plan::Array(array), false, *requires_grad)
            }
            ("parameter", &[data, requires_grad, ..]) => self.parameter(data, requires_grad),
            (
                "device_tensor_from_cpu_tensor" | "device_tensor_from_numpy",
                &[data, dtype, _, requires_grad, ..],
            ) => {
                let (array, (dtype, _)) = (self.array(data, "a torch tensor")?, self.torch_dtype(dtype)?);
                if *array.dtype() != dtype {
                    return Err(unsupported(format_args!(
                        "this {dtype} tensor is stored as {}, to be cast by torch",
                        array.dtype()
                    )));
                }
                let array = array.with_placement(Placement::Device).with_hint("torch")?;
                self.for_autograd(Plan::Array(array), false, requires_grad)
            }
            ("tensor_v2" | "tensor_v3" | "parameter", _) => Err(bad()),
            ("sparse_tensor" | "sparse_csr_tensor", _) => self.sparse(args),
            ("qtensor", _) => self.quantized(args),
            ("nested_tensor", _) => Err(not_dense("a nested tensor")),
            ("meta_tensor_no_storage", _) => Err(not_dense("a meta tensor, which has no data")),
            ("wrapper_subclass", _) => Err(not_dense("a wrapper of other tensors, such as a DTensor")),
            _ => Err(not_dense(&format!("a tensor that is made by {}", Excerpt(function)))),
        }
        .map(Some)
    }

    fn parameter(&mut self, data: Id, requires_grad: Id) -> Result<Plan> {
        let tensor = match self.plan(data)? {
            sparse @ Plan::Branch(..)
                if self.graph.bare_call(data).is_some_and(|(name, _)| name.starts_with("torch.")) =>
            {
                sparse
            }
            _ => Plan::Array(self.array(data, "a torch parameter")?),
        };
        self.for_autograd(tensor, true, requires_grad)
    }

    fn torch_dtype(&self, id: Id) -> Result<(DType, usize)> {
        dtype_named(self.graph.global(id).and_then(|name| name.strip_prefix("torch.")).ok_or_else(bad)?)
    }

    fn view(&mut self, args: &[Id], dtype: Option<Id>, metadata: Option<&Id>) -> Result<Array> {
        let (graph, &[storage, start, shape, strides]) = (self.graph, args) else { return Err(bad()) };
        let Typed { storage, dtype: stored_dtype, placement, key, .. } = self.storage(storage)?;
        let (dtype, item_size) = dtype.map_or(Ok(stored_dtype), |dtype| self.torch_dtype(dtype))?;
        let (Some(start), Some(shape), Some(strides)) =
            (graph.size(start), graph.shape(shape), graph.sizes(strides))
        else {
            return Err(bad());
        };
        graph.expansion.limits.check_dimensions(shape.len())?;
        let flag = |name| metadata.and_then(|&metadata| graph.flag(graph.get(metadata, name)?)) == Some(true);
        let signs = Signs { is_negated: flag("neg"), is_conjugated: flag("conj") };
        let view = View { dtype: dtype.clone(), item_size, start, shape: &shape, strides: &strides };
        let mut tensor = storage.tensor(view, signs)?;
        let order = axis_order(&shape, &strides).map(|axes| Value::List(axes.map(Value::from).collect()));
        let mut marks = Marks::default()
            .with_attributes(order.map(|order| (ORDER_ATTRIBUTE, order)).into_iter().collect())?;
        marks.tie =
            Some(*self.views.entry((key, dtype, start, shape, strides, signs)).or_insert_with(Tie::unique));
        tensor.set_marks(marks);
        Ok(tensor.with_placement(placement))
    }

    /// A storage that was saved by itself, as a 1-d tensor.
    pub(super) fn whole_storage(&mut self, id: Id) -> Result<Plan> {
        let Typed { storage, dtype: (dtype, item_size), placement, .. } = self.storage(id)?;
        let view = View { dtype, item_size, start: 0, shape: &[storage.len() / item_size], strides: &[1] };
        Ok(Plan::Array(storage.tensor(view, Signs::default())?.with_placement(placement)))
    }

    pub(super) fn storage(&mut self, id: Id) -> Result<Typed> {
        let graph = self.graph;
        match (&graph.nodes[id], &mut self.storages, graph.bare_call(id)) {
            (Node::Persistent(description), Some(storages), _) => {
                storages.get(&Description::of(graph, *description)?)
            }
            (Node::Persistent(_), None, _) => {
                Err(unsupported("this is a persistent id, which stands for data that is outside the file"))
            }
            (.., Some((EMBEDDED, &[bytes]))) => {
                if !self.embedded.contains_key(&id) {
                    let file = Region::of_source(self.bytes(bytes)?.shared_source());
                    graph.expansion.add_work(file.len.min(legacy::MAX_EMBEDDED_HEADER) as u64);
                    let found = legacy::embedded_storage(&file, &graph.expansion.limits)?;
                    // Its own key is an address, which another storage may have had later.
                    self.embedded.insert(id, Typed { key: format!("\0{id}"), ..found });
                }
                Ok(self.embedded[&id].clone())
            }
            _ => Err(misshapen("a torch storage")),
        }
    }
}
