//! torch's sparse and quantized tensors, as records of the dense tensors that they are made of.

use treepack_codec::format::View;
use treepack_codec::{Result, Value};
use treepack_core::shape::c_strides;

use super::{Planner, misshapen};
use crate::graph::Id;
use crate::plan::{Kind, Plan};
use crate::torch::{Signs, Typed, quantized_dtype};
use crate::{TENSOR_CLASS, unsupported};

const LAYOUTS: [&str; 5] = ["sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"];

impl Planner<'_, '_> {
    /// Its indices are not looked at: whoever builds the tensor checks them.
    pub(super) fn sparse(&mut self, args: &[Id]) -> Result<Plan> {
        let (graph, bad) = (self.graph, || misshapen("a sparse tensor"));
        let &[layout, parts] = args else { return Err(bad()) };
        let layout = match graph.bare_call(layout) {
            Some(("torch.serialization._get_layout", &[name])) => graph.text(name),
            _ => graph.global(layout),
        };
        let layout = layout.and_then(|name| name.strip_prefix("torch."));
        let layout = LAYOUTS.into_iter().find(|&known| Some(known) == layout).ok_or_else(bad)?;
        let (names, parts) = match (layout, graph.items(parts).ok_or_else(bad)?) {
            ("sparse_coo", parts @ ([_, _, _] | [_, _, _, _])) => {
                (["indices", "values", "shape", "is_coalesced"], parts)
            }
            (_, parts @ [_, _, _, _]) => (["compressed_indices", "plain_indices", "values", "shape"], parts),
            _ => return Err(bad()),
        };
        let mut fields = Vec::new();
        for (name, &part) in names.into_iter().zip(parts) {
            fields.push((
                name,
                match name {
                    "shape" => self.shape(part)?,
                    "is_coalesced" => Plan::Scalar((graph.flag(part) == Some(true)).into()),
                    _ => Plan::Array(self.array(part, "a sparse tensor")?),
                },
            ));
        }
        self.tensor_record(layout, fields)
    }

    pub(super) fn quantized(&mut self, args: &[Id]) -> Result<Plan> {
        let (graph, bad) = (self.graph, || misshapen("a quantized tensor"));
        let &[storage, start, shape, strides, parameters, ..] = args else { return Err(bad()) };
        let Typed { storage, class, dtype: (dtype, item_size), placement, .. } = self.storage(storage)?;
        let (name, _, is_packed) = quantized_dtype(&class).ok_or_else(bad)?;
        let (Some(start), Some(lens), Some(strides)) =
            (graph.size(start), graph.sizes(shape), graph.sizes(strides))
        else {
            return Err(bad());
        };
        graph.expansion.limits.check_dimensions(lens.len())?;
        let view = match is_packed {
            false => View { dtype, item_size, start, shape: &lens, strides: &strides },
            true if start == 0 && strides[..] == c_strides(&lens)[..] => {
                View { dtype, item_size, start, shape: &[storage.len()], strides: &[1] }
            }
            true => return Err(unsupported(format_args!("a view of a {name} tensor cannot be read"))),
        };
        let data = storage.tensor(view, Signs::default())?.with_placement(placement);
        let mut fields = vec![
            ("dtype", Plan::Text(name.into())),
            ("shape", self.shape(shape)?),
            ("data", Plan::Array(data)),
        ];
        let names = match graph.items(parameters).ok_or_else(bad)? {
            [_, values @ ..] if matches!(values.len(), 2 | 3) => {
                ["scale", "zero_point", "axis"].into_iter().zip(values)
            }
            _ => return Err(bad()),
        };
        for (name, &value) in names {
            fields.push((name, self.plan(value)?));
        }
        self.tensor_record("quantized", fields)
    }

    /// A list, from a tuple or a `torch.Size`.
    fn shape(&self, id: Id) -> Result<Plan> {
        let lens = self.graph.shape(id).ok_or_else(|| misshapen("a tensor's shape"))?;
        self.branch(Kind::List, lens.into_iter().map(|len| Plan::Scalar(Value::from(len))).collect())
    }

    fn tensor_record(&self, hint: &'static str, fields: Vec<(&str, Plan)>) -> Result<Plan> {
        let children = fields.into_iter().flat_map(|(name, value)| [Plan::Text(name.into()), value]);
        self.branch(Kind::Record(TENSOR_CLASS.into(), Some(hint)), children.collect())
    }
}
