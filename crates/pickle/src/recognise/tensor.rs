//! torch's tensors, which are views of storages that are kept beside the pickle.

use treepack_codec::internal::{Excerpt, View};
use treepack_codec::{Array, DType, Placement, Result};

use super::{Planner, misshapen, unsupported};
use crate::fields;
use crate::graph::{Id, Node};
use crate::plan::{Kind, Plan};
use crate::torch::{Signs, Storage, dtype_named, dtype_of_storage};

pub(super) const RESAVE: &str = "load it in Python, and save it again with `torch.save`";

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
                (self.dense(function, args)?.ok_or_else(bad)?, graph.name(class).ok_or_else(bad)?, state)
            }
            ("torch._utils._rebuild_parameter_with_state", &[data, _, _, state]) => {
                (self.array(data, "a torch parameter")?, "torch.nn.parameter.Parameter".into(), state)
            }
            _ => return Ok(self.dense(name, args)?.map(Plan::Array)),
        };
        // A subclass, or a tensor with attributes, is an object whose argument is the tensor.
        let args = self.branch(Kind::Tuple(None, None), vec![Plan::Array(tensor)])?;
        let attributes = graph.attributes(state);
        let state = Some(state).filter(|&state| attributes.is_none() && !graph.is_none(state));
        self.object(class, vec![Plan::Text(fields::ARGS.into()), args], attributes, state).map(Some)
    }

    /// `None` if the function is not one of torch's for tensors.
    fn dense(&mut self, function: &str, args: &[Id]) -> Result<Option<Array>> {
        if function == "torch.storage._load_from_bytes" {
            let message =
                format!("`pickle` has embedded this tensor in torch's form from before 1.6; {RESAVE}");
            return Err(unsupported(message));
        }
        let Some(kind) = function.strip_prefix("torch._utils._rebuild_") else { return Ok(None) };
        let not_dense =
            |what| unsupported(format_args!("this is {what}, and only dense tensors can be read"));
        match (kind, args) {
            ("tensor", view) => self.view(view, None, None),
            ("tensor_v2", [_, _, _, _, _, _, more @ ..]) => self.view(&args[..4], None, more.first()),
            ("tensor_v3", [_, _, _, _, _, _, dtype, more @ ..]) => {
                self.view(&args[..4], Some(*dtype), more.first())
            }
            ("parameter", &[data, ..]) => self.array(data, "a torch parameter"),
            ("device_tensor_from_cpu_tensor" | "device_tensor_from_numpy", &[data, dtype, ..]) => {
                let (array, (dtype, _)) = (self.array(data, "a torch tensor")?, self.torch_dtype(dtype)?);
                if *array.dtype() != dtype {
                    return Err(unsupported(format_args!(
                        "this {dtype} tensor is stored as {}, to be cast by torch",
                        array.dtype()
                    )));
                }
                array.with_placement(Placement::Device).with_hint("torch")
            }
            ("tensor_v2" | "tensor_v3" | "parameter", _) => Err(bad()),
            ("sparse_tensor" | "sparse_csr_tensor", _) => Err(not_dense("a sparse tensor")),
            ("qtensor", _) => Err(not_dense("a quantized tensor")),
            ("nested_tensor", _) => Err(not_dense("a nested tensor")),
            ("meta_tensor_no_storage", _) => Err(not_dense("a meta tensor, which has no data")),
            ("wrapper_subclass", _) => Err(not_dense("a wrapper of other tensors, such as a DTensor")),
            _ => Err(not_dense(&format!("a tensor that is made by {}", Excerpt(function)))),
        }
        .map(Some)
    }

    fn torch_dtype(&self, id: Id) -> Result<(DType, usize)> {
        dtype_named(self.graph.global(id).and_then(|name| name.strip_prefix("torch.")).ok_or_else(bad)?)
    }

    fn view(&mut self, args: &[Id], dtype: Option<Id>, metadata: Option<&Id>) -> Result<Array> {
        let (graph, &[storage, start, shape, strides]) = (self.graph, args) else { return Err(bad()) };
        let Node::Persistent(description) = graph.nodes[storage] else {
            return self.array(storage, "a torch storage").and(Err(bad()));
        };
        let (storage, stored_dtype, placement) = self.storage(description)?;
        let (dtype, item_size) = dtype.map_or(Ok(stored_dtype), |dtype| self.torch_dtype(dtype))?;
        let (Some(start), Some(shape), Some(strides)) =
            (graph.size(start), graph.sizes(shape), graph.sizes(strides))
        else {
            return Err(bad());
        };
        graph.expansion.limits.check_dimensions(shape.len())?;
        let flag = |name| metadata.and_then(|&metadata| graph.flag(graph.get(metadata, name)?)) == Some(true);
        let signs = Signs { is_negated: flag("neg"), is_conjugated: flag("conj") };
        let tensor =
            storage.tensor(View { dtype, item_size, start, shape: &shape, strides: &strides }, signs)?;
        Ok(tensor.with_placement(placement))
    }

    /// A storage that was saved by itself, as a 1-d tensor.
    pub(super) fn whole_storage(&mut self, description: Id) -> Result<Array> {
        let (storage, (dtype, item_size), placement) = self.storage(description)?;
        let view = View { dtype, item_size, start: 0, shape: &[storage.len() / item_size], strides: &[1] };
        Ok(storage.tensor(view, Signs::default())?.with_placement(placement))
    }

    fn storage(&mut self, description: Id) -> Result<(Storage, (DType, usize), Placement)> {
        let graph = self.graph;
        let (Some(storages), Some(&[kind, class, key, location, count])) =
            (&mut self.storages, graph.items(description))
        else {
            return Err(unsupported(
                "this is a persistent id, which stands for data that is outside the file",
            ));
        };
        let (Some("storage"), Some(class), Some(key), Some(location), Some(count)) =
            (graph.text(kind), graph.global(class), graph.text(key), graph.text(location), graph.size(count))
        else {
            return Err(misshapen("a torch storage"));
        };
        let dtype = dtype_of_storage(class)?;
        let placement = if location == "cpu" { Placement::Host } else { Placement::Device };
        Ok((storages.get(key, count.saturating_mul(dtype.1))?, dtype, placement))
    }
}
