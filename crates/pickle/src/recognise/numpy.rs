//! The arrays and scalars of NumPy 1 and 2.

use treepack_codec::format::View;
use treepack_codec::{Array, DType, Result};
use treepack_core::shape::{c_strides, check_layout};

use super::dtype::Elements;
use super::{Planner, misshapen};
use crate::VIEW_HINT;
use crate::graph::Id;
use crate::plan::{Kind, Plan};

fn bad() -> treepack_codec::Error {
    misshapen("a NumPy array")
}

impl Planner<'_, '_> {
    pub(super) fn numpy(&mut self, id: Id) -> Result<Option<Plan>> {
        let graph = self.graph;
        let Some(call) = graph.call(id).filter(|call| !call.has_contents()) else { return Ok(None) };
        let name = graph.global(call.callee).unwrap_or_default();
        let function = ["numpy.core.", "numpy._core.", "numpy.ma.core."]
            .iter()
            .find_map(|module| name.strip_prefix(module));
        let Some((function, args)) = function.zip(graph.items(call.args)) else { return Ok(None) };
        match (function, args, call.state) {
            ("multiarray._reconstruct", &[class, ..], Some(state))
                if graph.global(class) == Some("numpy.ndarray") =>
            {
                self.array_of_state(state).map(Some)
            }
            // A subclass with more state than an array's is kept as any other object is.
            ("multiarray._reconstruct", &[class, ..], Some(state))
                if graph.items(state).is_some_and(|state| state.len() == 5) =>
            {
                let array = self.array_of_state(state)?;
                self.branch(
                    Kind::Tuple(Some(graph.name(class).ok_or_else(bad)?), Some(VIEW_HINT)),
                    vec![array],
                )
                .map(Some)
            }
            ("_mareconstruct", &[class, ..], Some(state)) => self.masked_array(class, state),
            ("numeric._frombuffer", &[data, dtype, shape, order, ref axes @ ..], None) => {
                let stored = self.stored(shape, dtype, graph.text(order) == Some("F"), data)?;
                match (stored, axes.first().and_then(|&axes| graph.sizes(axes))) {
                    (Plan::Array(stored), Some(axes)) => {
                        permuted(&stored, &axes).map(|array| Some(Plan::Array(array)))
                    }
                    (stored, _) => Ok(Some(stored)),
                }
            }
            ("multiarray.scalar", &[dtype, data], None) => match self.elements(dtype)? {
                Elements::Data(dtype) => {
                    Ok(Some(Plan::Array(self.typed(dtype, &[], false, data)?.with_hint("scalar")?)))
                }
                Elements::Objects(_) => self.plan(data).map(Some),
            },
            _ => Ok(None),
        }
    }

    /// From what `ndarray.__setstate__` takes. The oldest form has no version in front.
    pub(super) fn array_of_state(&mut self, state: Id) -> Result<Plan> {
        let (Some(&[_, shape, dtype, order, data]) | Some(&[shape, dtype, order, data])) =
            self.graph.items(state)
        else {
            return Err(bad());
        };
        self.stored(shape, dtype, self.graph.flag(order).ok_or_else(bad)?, data)
    }

    fn stored(&mut self, shape: Id, dtype: Id, is_fortran: bool, data: Id) -> Result<Plan> {
        let (graph, shape) = (self.graph, self.graph.sizes(shape).ok_or_else(bad)?);
        graph.expansion.limits.check_dimensions(shape.len())?;
        let names = match self.elements(dtype)? {
            Elements::Data(dtype) => return self.typed(dtype, &shape, is_fortran, data).map(Plan::Array),
            Elements::Objects(names) => names,
        };
        let items = graph.items(data).ok_or_else(bad)?;
        let Some(names) = names else { return self.container(Kind::Objects(shape), items) };
        let mut rows = Vec::new();
        for &item in items {
            let values = graph.items(item).filter(|values| values.len() == names.len()).ok_or_else(bad)?;
            let entries: Vec<_> =
                names.iter().zip(values).flat_map(|(&name, &value)| [name, value]).collect();
            rows.push(self.container(Kind::Dict, &entries)?);
        }
        self.branch(Kind::Objects(shape), rows)
    }

    fn typed(&mut self, dtype: DType, shape: &[usize], is_fortran: bool, data: Id) -> Result<Array> {
        let bytes = self.bytes(data)?;
        check_layout(&dtype, shape, bytes.byte_len())?;
        let strides = match is_fortran {
            true => c_strides(&Vec::from_iter(shape.iter().rev().copied())).into_iter().rev().collect(),
            false => c_strides(shape),
        };
        View {
            item_size: dtype.item_size_for(shape, bytes.byte_len()),
            dtype,
            start: 0,
            shape,
            strides: &strides,
        }
        .of(&bytes)
    }

    /// As the arguments of `MaskedArray`. One of structures or objects is kept as any other object is.
    fn masked_array(&mut self, class: Id, state: Id) -> Result<Option<Plan>> {
        let graph = self.graph;
        let Some(&[_, shape, dtype, order, data, mask, fill]) = graph.items(state) else { return Ok(None) };
        let (shape, is_fortran) = graph.sizes(shape).zip(graph.flag(order)).ok_or_else(bad)?;
        graph.expansion.limits.check_dimensions(shape.len())?;
        let dtype = match self.elements(dtype)? {
            Elements::Data(dtype) if dtype.fields().is_none() => dtype,
            _ => return Ok(None),
        };
        let fields = [
            ("data", Plan::Array(self.typed(dtype, &shape, is_fortran, data)?)),
            ("mask", Plan::Array(self.typed(DType::BOOL, &shape, is_fortran, mask)?)),
            ("fill_value", self.plan(fill)?),
        ];
        let children = fields.into_iter().flat_map(|(name, plan)| [Plan::Text(name.into()), plan]).collect();
        self.branch(Kind::Record(graph.name(class).ok_or_else(bad)?, None), children).map(Some)
    }
}

/// `stored.transpose(axes)`.
fn permuted(stored: &Array, axes: &[usize]) -> Result<Array> {
    let mut sorted = axes.to_vec();
    sorted.sort_unstable();
    if !sorted.into_iter().eq(0..stored.shape().len()) {
        return Err(bad());
    }
    let [shape, strides] = [stored.shape(), &c_strides(stored.shape())]
        .map(|each| Vec::from_iter(axes.iter().map(|&axis| each[axis])));
    let (dtype, item_size) =
        (stored.dtype().clone(), stored.dtype().item_size_for(&shape, stored.byte_len()));
    View { dtype, item_size, start: 0, shape: &shape, strides: &strides }.of(stored)
}
