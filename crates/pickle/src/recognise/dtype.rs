//! A pickled `numpy.dtype`, as a description that the one dtype model reads.

use std::rc::Rc;

use treepack_codec::{DType, DTypeKind, ErrorKind, Result};
use treepack_core::dtype::Literal;
use treepack_core::text::Excerpt;

use super::{Planner, misshapen, unsupported};
use crate::expansion::NODE_BYTES;
use crate::graph::{Graph, Id, Node};

#[derive(Clone)]
pub(super) enum Elements {
    Data(DType),
    /// With the names of the fields, if it is a structure that has objects in some.
    Objects(Option<Rc<[Id]>>),
}

impl Planner<'_, '_> {
    pub(super) fn elements(&mut self, id: Id) -> Result<Elements> {
        if let Some(elements) = self.dtypes.get(&id) {
            return Ok(elements.clone());
        }
        let (graph, literal) = (self.graph, self.graph.literal(id, 0)?);
        let elements = match DType::from_literal(&literal, &graph.expansion.limits) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let state = graph.call(id).and_then(|call| graph.items(call.state?));
                Elements::Objects(state.and_then(|state| graph.items(*state.get(3)?)).map(Rc::from))
            }
            dtype => Elements::Data(dtype?),
        };
        self.dtypes.insert(id, elements.clone());
        Ok(elements)
    }
}

fn bad() -> treepack_codec::Error {
    misshapen("a NumPy dtype")
}

impl Graph<'_> {
    /// A dtype, or any argument that `numpy.dtype` takes.
    fn literal(&self, id: Id, depth: usize) -> Result<Literal> {
        self.expansion
            .add_work(4 * NODE_BYTES + self.text(id).or(self.global(id)).map_or(0, str::len) as u64);
        self.expansion.check_work()?;
        self.expansion.limits.check_depth(depth)?;
        let each = |ids: &[Id]| ids.iter().map(|&id| self.literal(id, depth + 1)).collect::<Result<Vec<_>>>();
        Ok(match &self.nodes[id] {
            Node::Text(text) => Literal::Text(text.to_string()),
            // A scalar type, such as `ml_dtypes.bfloat16`.
            Node::Global(name) => Literal::Text(name.rsplit('.').next().unwrap_or_default().to_owned()),
            Node::Tuple(items) => Literal::Tuple(each(items)?),
            Node::List(items) => Literal::List(each(items)?),
            Node::Dict(entries) => {
                let entry = |pair: &[Id]| {
                    Ok((self.text(pair[0]).ok_or_else(bad)?.to_owned(), self.literal(pair[1], depth + 1)?))
                };
                Literal::Dict(entries.chunks_exact(2).map(entry).collect::<Result<_>>()?)
            }
            Node::Call(call) => {
                match (self.global(call.callee).ok_or_else(bad)?, self.items(call.args), call.state) {
                    ("numpy.dtype", Some(&[description, ..]), None) => {
                        self.literal(description, depth + 1)?
                    }
                    ("numpy.dtype", Some(&[code, ..]), Some(state)) => self.with_state(code, state, depth)?,
                    (name, ..) if name.ends_with("._convert_to_stringdtype_kwargs") => {
                        Literal::Text("O".to_owned())
                    }
                    (name, ..) => {
                        return Err(unsupported(format_args!("the dtype {} is not known", Excerpt(name))));
                    }
                }
            }
            _ if self.is_none(id) => Literal::None,
            _ => Literal::Int(self.size(id).ok_or_else(bad)?),
        })
    }

    fn with_state(&self, code: Id, state: Id, depth: usize) -> Result<Literal> {
        let Some(&[_, order, subarray, names, fields, size, ref rest @ ..]) = self.items(state) else {
            return Err(bad());
        };
        if !self.is_none(subarray) {
            return self.literal(subarray, depth);
        }
        if !self.is_none(names) {
            return self.structure(names, fields, size, depth);
        }
        let Literal::Text(name) = self.literal(code, depth)? else { return Err(bad()) };
        let name = match (name.as_str(), self.size(size)) {
            ("M8" | "m8", _) => {
                name + &rest
                    .get(2)
                    .map_or(Some(String::new()), |&unit| self.time_unit(unit))
                    .ok_or_else(bad)?
            }
            // Old versions of NumPy have the size in bytes in the code too.
            (code, Some(size)) if code.starts_with('U') => format!("U{}", size / 4),
            _ => name,
        };
        if self.text(order) != Some(">") {
            return Ok(Literal::Text(name));
        }
        let dtype =
            name.parse::<DType>().ok().filter(|dtype| dtype.kind() != DTypeKind::Unknown).ok_or_else(bad)?;
        Ok(Literal::Text(dtype.to_big_endian()?.to_string()))
    }

    fn structure(&self, names: Id, fields: Id, size: Id, depth: usize) -> Result<Literal> {
        let entries = self.entries(fields).ok_or_else(bad)?.chunks_exact(2);
        let by_name: std::collections::HashMap<_, _> =
            entries.map(|pair| (self.text(pair[0]), pair[1])).collect();
        let mut columns = <[Vec<Literal>; 4]>::default();
        for &name in self.items(names).ok_or_else(bad)? {
            let field = by_name.get(&self.text(name)).and_then(|&field| self.items(field)).ok_or_else(bad)?;
            let cells = [Some(&name), field.first(), field.get(1), field.get(2)];
            for (column, cell) in columns.iter_mut().zip(cells) {
                column.push(cell.map_or(Ok(Literal::None), |&cell| self.literal(cell, depth + 1))?);
            }
        }
        let columns = ["names", "formats", "offsets", "titles"].into_iter().zip(columns.map(Literal::List));
        let entries = columns.chain([("itemsize", self.literal(size, depth)?)]);
        Ok(Literal::Dict(entries.map(|(key, value)| (key.to_owned(), value)).collect()))
    }

    /// Such as `[25s]`.
    fn time_unit(&self, metadata: Id) -> Option<String> {
        let &[unit, count, ..] = self.items(*self.items(metadata)?.get(1)?)? else { return None };
        let unit = match (&self.nodes[unit], self.bare_call(unit)) {
            (Node::Span(span), _) if span.range.len() < 16 => {
                String::from_utf8(span.bytes(self.region).ok()?.into_bytes().ok()?).ok()?
            }
            (_, Some(("_codecs.encode", &[text, _]))) => self.text(text)?.to_owned(),
            _ => self.text(unit)?.to_owned(),
        };
        Some(if unit == "generic" { String::new() } else { format!("[{}{unit}]", self.size(count)?) })
    }
}
