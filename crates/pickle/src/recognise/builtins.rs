//! Strings, bytes, and the built-in types that a pickle makes by a call.

use treepack_codec::format::{Marks, Tie};
use treepack_codec::{Array, Dict, Result, Value};

use super::{Planner, misshapen};
use crate::graph::{Id, Node};
use crate::plan::{Kind, Plan};
use crate::span::not_latin1;
use crate::{BYTEARRAY, CLASS_ATTRIBUTE};

impl Planner<'_, '_> {
    pub(super) fn string(&mut self, id: Id) -> Result<Plan> {
        if let Node::Span(span) = &self.graph.nodes[id]
            && let Some(text) = span.text(self.graph.region)?
        {
            return Ok(Plan::Text(text.into()));
        }
        let bytes = Plan::Array(self.bytes(id)?.with_hint("bytes")?);
        let is_bytearray = match &self.graph.nodes[id] {
            Node::Span(_) => self.graph.bytearrays.binary_search(&id).is_ok(),
            _ => matches!(self.graph.bare_call(id), Some((BYTEARRAY, _))),
        };
        if !is_bytearray {
            return Ok(bytes);
        }
        let mut marks = Marks::default().with_attributes(Dict::from_iter([(CLASS_ATTRIBUTE, BYTEARRAY)]))?;
        marks.tie = Some(Tie::unique());
        Ok(bytes.with_marks(marks))
    }

    /// The bytes, unread, of any way to spell them.
    pub(super) fn bytes(&mut self, mut id: Id) -> Result<Array> {
        // At most, `bytearray` of `encode` of text.
        for _ in 0..3 {
            if let Some(bytes) = self.bytes.get(&id) {
                return Ok(bytes.clone());
            }
            let bytes = match (&self.graph.nodes[id], self.bytes_call(id)) {
                (Node::Span(span), _) => span.bytes(self.graph.region)?,
                (Node::Text(text), _) => text
                    .chars()
                    .map(u8::try_from)
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(|_| not_latin1())?
                    .into(),
                (_, Some(None)) => Vec::<u8>::new().into(),
                (_, Some(Some(inner))) => {
                    id = inner;
                    continue;
                }
                (_, None) => break,
            };
            self.bytes.insert(id, bytes);
            return Ok(self.bytes[&id].clone());
        }
        Err(misshapen("an array's data"))
    }

    /// For a call that makes bytes: what of, unless they are empty.
    fn bytes_call(&self, id: Id) -> Option<Option<Id>> {
        let is_latin1 = |name| matches!(self.graph.text(name), Some("latin1" | "latin-1"));
        let is_string =
            |inner: Id| matches!(self.graph.nodes[inner], Node::Span(_) | Node::Text(_) | Node::Call(_));
        match self.graph.bare_call(id)? {
            ("builtins.bytes" | "builtins.bytearray", []) => Some(None),
            ("builtins.bytes" | "builtins.bytearray", &[inner]) if is_string(inner) => Some(Some(inner)),
            ("_codecs.encode" | "builtins.bytearray", &[text, coding]) if is_latin1(coding) => {
                Some(Some(text))
            }
            _ => None,
        }
    }

    pub(super) fn builtin(&mut self, id: Id) -> Result<Option<Plan>> {
        if self.bytes_call(id).is_some() {
            return self.string(id).map(Some);
        }
        let graph = self.graph;
        let mut set =
            |hint, list| graph.items(list).map(|items| self.container(Kind::Set(hint), items)).transpose();
        match graph.bare_call(id) {
            Some(("builtins.set", &[list])) => set("set", list),
            Some(("builtins.frozenset", &[list])) => set("frozenset", list),
            Some(("builtins.complex", &[real, imaginary])) => {
                let parts: Option<Vec<_>> = [real, imaginary]
                    .map(|part| graph.scalar(part).and_then(Value::as_f64))
                    .into_iter()
                    .collect();
                let bytes = parts.map(|parts| parts.into_iter().flat_map(f64::to_le_bytes).collect());
                let complex = |bytes| {
                    Array::from_bytes(treepack_codec::DType::COMPLEX128, &[], bytes)?.with_hint("complex")
                };
                bytes.map(|bytes| complex(bytes).map(Plan::Array)).transpose()
            }
            _ => Ok(None),
        }
    }
}
