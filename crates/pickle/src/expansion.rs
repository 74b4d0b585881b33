//! The bound on what a file's shared references may grow into, since the tree has a copy for each.

use std::cell::Cell;

use treepack_codec::{Error, ErrorKind, Limits, Result};
use treepack_core::limits::Headroom;

/// What a node of the graph or of the tree is taken to cost, besides its text and data.
pub(crate) const NODE_BYTES: u64 = 64;

/// What a tree would take.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub structure: u64,
    pub arrays: u64,
}

impl Size {
    pub fn plus(self, other: Self) -> Self {
        Self {
            structure: self.structure.saturating_add(other.structure),
            arrays: self.arrays.saturating_add(other.arrays),
        }
    }
}

/// One for each file, however many pickles it has.
#[derive(Debug)]
pub struct Expansion {
    pub(crate) limits: Limits,
    /// Unless the caller sets a limit of bytes. It grows with what has been read.
    allowed: Cell<Size>,
    made: Cell<Size>,
    /// Looking at shared nodes costs time and memory too, even when it makes no tree.
    work: Cell<u64>,
    pub(crate) headroom: Headroom,
}

impl Expansion {
    /// For one file, whose pickles share what these limits allow.
    pub fn new(limits: &Limits) -> Self {
        let allowed = Cell::new(Size { structure: 256 << 20, arrays: 1 << 30 });
        Self {
            limits: *limits,
            allowed,
            made: Cell::default(),
            work: Cell::new(0),
            headroom: Headroom::new(limits),
        }
    }

    /// A two-byte reference to a short string is the most that a file with no large copies asks for.
    pub(crate) fn allow_for(&self, opcode_bytes: u64, data_bytes: u64) {
        let structure = opcode_bytes.saturating_mul(100).saturating_add(data_bytes.saturating_mul(2));
        self.allowed.set(self.allowed.get().plus(Size { structure, arrays: data_bytes.saturating_mul(256) }));
    }

    pub(crate) fn add_work(&self, bytes: u64) {
        self.work.set(self.work.get().saturating_add(bytes));
    }

    pub(crate) fn check_work(&self) -> Result<()> {
        self.check(Size { structure: self.work.get(), arrays: 0 })
    }

    /// Checks that there is memory to go on, with this many containers planned.
    pub(crate) fn check_memory(&self, planned: usize) -> Result<()> {
        self.headroom.check(self.work.get().saturating_add(2 * NODE_BYTES * planned as u64))
    }

    /// Checks a tree before it is made.
    pub(crate) fn spend(&self, size: Size) -> Result<()> {
        self.made.set(self.made.get().plus(size));
        self.check(self.made.get())?;
        self.limits.check_total(self.made.get().structure)
    }

    fn check(&self, size: Size) -> Result<()> {
        let (allowed, chosen) = (self.allowed.get(), self.limits.chosen_bytes());
        let bounds = [
            (size.structure, chosen.unwrap_or(allowed.structure)),
            // The arrays are not read yet, and a load checks those that it takes.
            (size.arrays, chosen.unwrap_or(0).max(allowed.arrays)),
        ];
        let Some((needed, limit)) = bounds.into_iter().find(|(needed, limit)| needed > limit) else {
            return Ok(());
        };
        let message = format!(
            "with a copy for each shared reference, the tree needs at least {needed} bytes, over the limit of \
             {limit}; `Limits::max_bytes` or `--max-bytes` sets another"
        );
        Err(Error::new(ErrorKind::Limit, message))
    }
}
