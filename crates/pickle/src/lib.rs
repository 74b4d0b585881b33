//! Pickles and `torch.save` files as data, never run.
//!
//! Reading has three steps. The opcodes become an inert graph of shared nodes; the shapes in it are
//! recognised, which gives a plan of the tree and its size; and then the tree is made.
//!
//! `treepack` uses this crate for its feature `pickle`, and adds paths, selections and serde.
//!
//! ```
//! use treepack_codec::{Limits, Value};
//! use treepack_pickle::{Expansion, read_pickle};
//! use treepack_store::Region;
//!
//! let file = Region::whole(std::sync::Arc::new(b"\x80\x02](K\x01K\x02e.".to_vec()))?;
//! assert_eq!(read_pickle(&file, &Expansion::new(&Limits::new()))?.0, Value::list([1, 2]));
//! # Ok::<(), treepack_codec::Error>(())
//! ```

mod expansion;
mod graph;
mod opcodes;
mod parse;
mod plan;
mod recognise;
mod span;
mod torch;
mod write;

use treepack_codec::format::{DICT_CLASS, ORDERED_DICT_CLASS};
use treepack_codec::{Error, ErrorKind, Result, Value};
use treepack_store::Region;

pub use crate::expansion::Expansion;
pub use crate::torch::{read_dcp, read_torch};
pub use crate::write::{write_pickle, write_torch, write_torch_archive};

/// The tree of the pickle that `region` starts with, and where it ends. Its arrays stay unread.
///
/// A `torch.save` file from before 1.6 counts as one pickle.
pub fn read_pickle(region: &Region, expansion: &Expansion) -> Result<(Value, usize)> {
    let graph = parse::parse(region, expansion)?;
    if torch::legacy::is_mark(&graph) {
        return torch::legacy::read(&graph);
    }
    Ok((recognise::tree(&graph, None)?, graph.end))
}

/// The fields of an object record that are not its attributes.
mod fields {
    pub const ARGS: &str = "__args__";
    pub const KWARGS: &str = "__kwargs__";
    pub const ITEMS: &str = "__items__";
    pub const STATE: &str = "__state__";
}

/// The class of a record that holds the parts of a sparse or a quantized tensor, as its hint says.
const TENSOR_CLASS: &str = "torch.Tensor";
/// On a callable: it stands for an object that contains it, and has the name of that object's class.
const PARENT_HINT: &str = "parent";
/// The attribute of an array that stands for a `Parameter` or a `bytearray`.
const CLASS_ATTRIBUTE: &str = "__class__";
/// A tensor's axes from the outermost in memory.
const ORDER_ATTRIBUTE: &str = "__order__";
const REQUIRES_GRAD: &str = "requires_grad";
/// Numbers the later objects on one view, each of which has a gradient of its own.
const ALIAS_ATTRIBUTE: &str = "__alias__";
const PARAMETER: &str = "torch.nn.parameter.Parameter";
const BYTEARRAY: &str = "builtins.bytearray";
const OBJECT_HINT: &str = "object";
/// On a tuple with a class: its items are the list that is the object's state, and not its arguments.
const STATE_HINT: &str = "state";
/// On a tuple with a class: its one item is an array, which is viewed as that subclass.
const VIEW_HINT: &str = "view";

/// For a call that is known by its name, with arguments that its library never writes.
fn misshapen(what: &str) -> Error {
    Error::malformed(format_args!("{what} is not laid out as expected"))
}

fn unsupported(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
