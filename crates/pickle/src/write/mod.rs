//! Writing a tree as a pickle: the opcodes first, and then the arrays into their holes.

mod archive;
mod arrays;
mod atoms;
mod classes;
mod keys;
mod tensors;

use std::collections::HashMap;

use treepack_codec::format::{Feed, Framing, Tie};
use treepack_codec::{Array, DType, Dict, Limits, Result, Value};
use treepack_core::io::{Sink, Written};
use treepack_core::path::Segment;

pub use self::archive::{write_torch, write_torch_archive};
use self::tensors::Tensors;
use crate::opcodes::*;

/// Writes `head`, and then a pickle of protocol 4.
pub fn write_pickle(tree: &Value, feed: Feed<'_>, head: Vec<u8>, sink: &mut dyn Sink) -> Result<Written> {
    let Pickler { opcodes, holes, .. } = Pickler::run(tree, head, *feed.limits, None)?;
    let arrays: Vec<_> = holes.iter().map(|(_, array)| array).collect();
    let bytes = arrays
        .iter()
        .fold(opcodes.len() as u64, |bytes, array| bytes.saturating_add(array.byte_len() as u64));
    sink.reserve(bytes)?;
    let mut between = Between { opcodes: &opcodes, holes: &holes, done: 0 };
    let array_bytes = feed.send(&arrays, &mut between, sink)?;
    sink.write(&opcodes[between.done..])?;
    Ok(Written { bytes, array_bytes })
}

struct Between<'a> {
    opcodes: &'a [u8],
    holes: &'a [(usize, Array)],
    done: usize,
}

impl Framing for Between<'_> {
    fn begin(&mut self, index: usize, sink: &mut dyn Sink) -> Result<()> {
        let start = std::mem::replace(&mut self.done, self.holes[index].0);
        sink.write(&self.opcodes[start..self.done])
    }
}

struct Pickler {
    opcodes: Vec<u8>,
    /// Where among the opcodes each array's data goes.
    holes: Vec<(usize, Array)>,
    /// The memos of what has been written once already.
    globals: HashMap<String, u32>,
    dtypes: HashMap<DType, u32>,
    ties: HashMap<Tie, (u32, Value)>,
    memos: u32,
    depth: usize,
    limits: Limits,
    /// For a `torch.save` file. That keeps to protocol 2 where it can, since `weights_only` knows no later opcode.
    tensors: Option<Tensors>,
}

impl Pickler {
    fn run(tree: &Value, opcodes: Vec<u8>, limits: Limits, tensors: Option<Tensors>) -> Result<Self> {
        let (holes, globals, dtypes, ties) = Default::default();
        let mut pickler = Self { opcodes, holes, globals, dtypes, ties, memos: 0, depth: 0, limits, tensors };
        pickler.emit(&[PROTO, if pickler.is_for_torch() { 2 } else { 4 }]);
        pickler.node(tree)?;
        pickler.emit(&[STOP]);
        Ok(pickler)
    }

    fn is_for_torch(&self) -> bool {
        self.tensors.is_some()
    }

    fn node(&mut self, node: &Value) -> Result<()> {
        if let Some(array) =
            node.as_array().filter(|array| self.tensors.as_ref().is_some_and(|all| all.takes(array)))
        {
            return self.tensor(array);
        }
        let Some(tie) = node.marks().tie else { return self.untied(node) };
        match self.ties.get(&tie) {
            // One of the copies may have been edited since they were tied.
            Some((memo, first)) if first.compare(node)?.is_same() => self.recall(*memo),
            Some(_) => self.untied(node)?,
            None => {
                self.untied(node)?;
                let memo = self.remember();
                self.ties.insert(tie, (memo, node.clone()));
            }
        }
        Ok(())
    }

    fn untied(&mut self, node: &Value) -> Result<()> {
        match node {
            Value::Null => self.emit(&[NONE]),
            Value::Bool(flag) => self.flag(*flag),
            Value::Int(int) => self.int(int)?,
            Value::Float(float) => self.float(*float),
            Value::String(text) => self.text(text),
            Value::Array(array) => self.array(array)?,
            Value::Unreadable(node) => return Err(node.error()),
            container => {
                self.limits.check_depth(self.depth)?;
                self.depth += 1;
                self.container(container)?;
                self.depth -= 1;
            }
        }
        Ok(())
    }

    fn container(&mut self, node: &Value) -> Result<()> {
        match node {
            Value::Tuple(tuple) => self.tuple(tuple),
            Value::Record(record) => self.record(record, node.marks().attributes()),
            Value::Objects(objects) => self.objects(arrays::NDARRAY, objects),
            Value::Callable(callable) => self.callable(callable),
            Value::Dict(dict) => self.dict(dict),
            list => self.list(list.as_items().unwrap_or_default()),
        }
    }

    fn list(&mut self, items: &[Value]) -> Result<()> {
        self.emit(&[EMPTY_LIST]);
        self.items(items, APPENDS)
    }

    fn dict(&mut self, dict: &Dict) -> Result<()> {
        self.emit(&[EMPTY_DICT]);
        self.entries(dict, |_| true)
    }

    /// A mark, the items, and the opcode that takes them.
    fn items(&mut self, items: &[Value], opcode: u8) -> Result<()> {
        self.emit(&[MARK]);
        for (index, item) in items.iter().enumerate() {
            self.node(item).map_err(|error| error.within(Segment::Index(index)))?;
        }
        self.emit(&[opcode]);
        Ok(())
    }

    /// Sets the entries whose names are wanted on what is on the stack.
    fn entries(&mut self, dict: &Dict, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        let mut keys = keys::Distinct::default();
        self.emit(&[MARK]);
        for (name, node) in dict.iter().filter(|(name, _)| is_wanted(name)) {
            let key = dict.key(name).unwrap_or_default();
            let written = keys.add(&key).and_then(|()| self.node(&key)).and_then(|()| self.node(node));
            written.map_err(|error| error.within(Segment::Key(name)))?;
        }
        self.emit(&[SETITEMS]);
        Ok(())
    }
}
