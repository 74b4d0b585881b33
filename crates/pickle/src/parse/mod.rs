//! The pickle machine, with every call left unmade.

mod atoms;
mod cursor;

use std::collections::HashMap;

use treepack_codec::{Error, Result};
use treepack_core::limits::Headroom;
use treepack_store::Region;

use self::cursor::Cursor;
use crate::expansion::{Expansion, NODE_BYTES};
use crate::graph::{Call, Graph, Id, Node};
use crate::opcodes::*;
use crate::unsupported;

/// How many opcodes run between looks at the limit of bytes.
const CHECK_EVERY: u64 = 1024;

pub(crate) fn parse<'a>(region: &'a Region, expansion: &'a Expansion) -> Result<Graph<'a>> {
    let graph = Graph { nodes: Vec::new(), bytearrays: Vec::new(), root: 0, end: 0, region, expansion };
    let (stack, marks, memo) = Default::default();
    let mut machine =
        Machine { cursor: Cursor::new(region), graph, stack, marks, memo, protocol: 0, skipped: 0 };
    let headroom = Headroom::new(&expansion.limits);
    for count in 1u64.. {
        let start = machine.cursor.position;
        if machine
            .step()
            .map_err(|error| error.blame_file().about(format_args!("byte {start} of the pickle")))?
        {
            break;
        }
        if count.is_multiple_of(CHECK_EVERY) {
            let held = count * NODE_BYTES + (machine.cursor.position - machine.skipped) as u64;
            expansion.limits.check_total(held).and_then(|()| headroom.check(held))?;
        }
    }
    let end = machine.cursor.position;
    expansion.allow_for((end - machine.skipped) as u64, end as u64);
    Ok(Graph { end, ..machine.graph })
}

struct Machine<'a> {
    cursor: Cursor<'a>,
    graph: Graph<'a>,
    stack: Vec<Id>,
    /// The stack's length at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
    protocol: u64,
    /// The bytes that are left in the file.
    skipped: usize,
}

impl Machine<'_> {
    /// Whether that was the last opcode.
    fn step(&mut self) -> Result<bool> {
        match self.cursor.number(1)? as u8 {
            STOP => return self.pop().map(|root| self.graph.root = root).map(|()| true),
            PROTO => match self.cursor.number(1)? {
                protocol @ ..=5 => self.protocol = protocol,
                later => {
                    return Err(unsupported(format_args!(
                        "it is of protocol {later}, and only 0 to 5 are known"
                    )));
                }
            },
            FRAME => drop(self.cursor.number(8).and_then(|len| self.cursor.check_has(len))?),
            READONLY_BUFFER => {}

            MARK => self.marks.push(self.stack.len()),
            POP if self.marks.last() == Some(&self.stack.len()) => drop(self.marks.pop()),
            POP => self.pop().map(|popped| self.keep_set_state(popped))?,
            POP_MARK => drop(self.pop_to_mark()?),
            DUP => self.stack.push(self.top()?),

            MEMOIZE => drop(self.memo.insert(self.memo.len() as u64, self.top()?)),
            opcode @ (PUT | BINPUT | LONG_BINPUT) => {
                let key = self.memo_key(opcode)?;
                self.memo.insert(key, self.top()?);
            }
            opcode @ (GET | BINGET | LONG_BINGET) => {
                let key = self.memo_key(opcode)?;
                let missing =
                    || Error::malformed(format_args!("it refers to memo {key}, which it has not set"));
                self.stack.push(*self.memo.get(&key).ok_or_else(missing)?);
            }

            APPEND => self.pop_some(1).and_then(|items| self.add_items(items))?,
            APPENDS | ADDITEMS => self.pop_to_mark().and_then(|items| self.add_items(items))?,
            SETITEM => self.pop_some(2).and_then(|entries| self.add_entries(entries))?,
            SETITEMS => self.pop_pairs().and_then(|entries| self.add_entries(entries))?,
            BUILD => self.pop().and_then(|state| self.set_state(state))?,

            opcode => {
                let node = self.new_node(opcode)?;
                let id = self.add(node);
                if opcode == BYTEARRAY8 {
                    self.graph.bytearrays.push(id);
                }
                self.stack.push(id);
            }
        }
        Ok(false)
    }

    fn new_node(&mut self, opcode: u8) -> Result<Node> {
        let call = |callee, args, kwargs, is_new| {
            Node::Call(Box::new(Call {
                callee,
                args,
                kwargs,
                is_new,
                state: None,
                items: Vec::new(),
                entries: Vec::new(),
            }))
        };
        Ok(match opcode {
            EMPTY_TUPLE => Node::Tuple(Vec::new()),
            TUPLE1..=TUPLE3 => Node::Tuple(self.pop_some(usize::from(opcode - TUPLE1) + 1)?),
            TUPLE => Node::Tuple(self.pop_to_mark()?),
            EMPTY_LIST => Node::List(Vec::new()),
            LIST => Node::List(self.pop_to_mark()?),
            EMPTY_DICT => Node::Dict(Vec::new()),
            DICT => Node::Dict(self.pop_pairs()?),
            EMPTY_SET => Node::Set(Vec::new()),
            FROZENSET => Node::FrozenSet(self.pop_to_mark()?),

            GLOBAL => self.global_in_lines()?,
            STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                let names = self.graph.text(module).zip(self.graph.text(name));
                let (module, name) =
                    names.ok_or_else(|| Error::malformed("a global's name is not a short string"))?;
                self.global(module, name)
            }
            REDUCE | NEWOBJ | NEWOBJ_EX => {
                let kwargs = (opcode == NEWOBJ_EX).then(|| self.pop()).transpose()?;
                let (args, callee) = (self.pop()?, self.pop()?);
                call(callee, args, kwargs, opcode != REDUCE)
            }
            INST | OBJ => {
                let mut args = self.pop_to_mark()?;
                let class = match opcode {
                    INST => self.global_in_lines().map(|class| self.add(class))?,
                    _ if args.is_empty() => return Err(empty_stack()),
                    _ => args.remove(0),
                };
                // With no arguments, Python runs no `__init__`.
                let is_new = args.is_empty();
                call(class, self.add(Node::Tuple(args)), None, is_new)
            }

            PERSID => {
                let description = Node::Text(self.cursor.word()?.into());
                Node::Persistent(self.add(description))
            }
            BINPERSID => Node::Persistent(self.pop()?),
            NEXT_BUFFER => return Err(unsupported("its data was sent out of band, and is not in the file")),
            EXT1 | EXT2 | EXT4 => return Err(unsupported("it names a class by a code of its program's own")),
            _ => {
                let atom = self.cursor.atom(opcode)?;
                atom.ok_or_else(|| Error::malformed(format_args!("{opcode:#04x} is not an opcode")))?
            }
        })
    }

    fn add(&mut self, node: Node) -> Id {
        if let Node::Span(span) = &node {
            self.skipped += span.range.len();
        }
        self.graph.nodes.push(node);
        self.graph.nodes.len() - 1
    }

    fn memo_key(&mut self, opcode: u8) -> Result<u64> {
        match opcode {
            PUT | GET => self.cursor.parsed(),
            BINPUT | BINGET => self.cursor.number(1),
            _ => self.cursor.number(4),
        }
    }

    fn global_in_lines(&mut self) -> Result<Node> {
        let (module, name) = (self.cursor.word()?.to_owned(), self.cursor.word()?.to_owned());
        Ok(self.global(&module, &name))
    }

    /// Python 3 too writes Python 2's names in the protocols that both have.
    fn global(&self, module: &str, name: &str) -> Node {
        let (module, name) = match (module, name) {
            _ if self.protocol > 2 => (module, name),
            ("__builtin__", "xrange") => ("builtins", "range"),
            ("__builtin__", "unicode") => ("builtins", "str"),
            ("__builtin__", "long") => ("builtins", "int"),
            ("__builtin__", "reduce") => ("functools", name),
            ("__builtin__" | "exceptions", _) => ("builtins", name),
            ("copy_reg", _) => ("copyreg", name),
            _ => (module, name),
        };
        Node::Global(format!("{module}.{name}").into())
    }

    fn pop_some(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).filter(|start| self.marks.last() <= Some(start));
        Ok(self.stack.drain(start.ok_or_else(empty_stack)?..).collect())
    }

    fn top(&self) -> Result<Id> {
        self.stack
            .last()
            .copied()
            .filter(|_| self.marks.last() != Some(&self.stack.len()))
            .ok_or_else(empty_stack)
    }

    fn pop(&mut self) -> Result<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let start =
            self.marks.pop().ok_or_else(|| Error::malformed("an opcode needs a mark, and there is none"))?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_pairs(&mut self) -> Result<Vec<Id>> {
        let entries = self.pop_to_mark()?;
        if entries.len().is_multiple_of(2) {
            Ok(entries)
        } else {
            Err(Error::malformed("a key has no value"))
        }
    }

    fn add_items(&mut self, new: Vec<Id>) -> Result<()> {
        match self.top().map(|top| &mut self.graph.nodes[top])? {
            Node::List(items) | Node::Set(items) => items.extend(new),
            Node::Call(call) => call.items.extend(new),
            _ => return Err(Error::malformed("it adds items to what is not a list, a set or an object")),
        }
        Ok(())
    }

    fn add_entries(&mut self, new: Vec<Id>) -> Result<()> {
        match self.top().map(|top| &mut self.graph.nodes[top])? {
            Node::Dict(entries) => entries.extend(new),
            Node::Call(call) => call.entries.extend(new),
            _ => return Err(Error::malformed("it sets keys on what is not a dict or an object")),
        }
        Ok(())
    }

    fn set_state(&mut self, state: Id) -> Result<()> {
        let top = self.top()?;
        let class = self.graph.call(top).and_then(|call| self.graph.global(call.callee));
        // The raw data that follows one of these would be taken for opcodes.
        if class.is_some_and(|class| class.ends_with("joblib.numpy_pickle.NumpyArrayWrapper")) {
            return Err(unsupported("this is a joblib file, which has arrays between its opcodes"));
        }
        match &mut self.graph.nodes[top] {
            Node::Call(call) if call.state.is_none() => call.state = Some(state),
            _ => return Err(Error::malformed("it sets the state of what is not a new object")),
        }
        Ok(())
    }

    /// An object with a state setter, as cloudpickle's classes are, gets its state from a call that is popped.
    fn keep_set_state(&mut self, popped: Id) {
        if let Some((_, &[object, state])) = self.graph.bare_call(popped)
            && self.stack.last() == Some(&object)
            && let Node::Call(call) = &mut self.graph.nodes[object]
        {
            call.state.get_or_insert(state);
        }
    }
}

fn empty_stack() -> Error {
    Error::malformed("an opcode needs more values than the stack has")
}
