//! The bounds on what a file may ask of its reader.

mod budget;

use self::budget::check_chosen;
pub use self::budget::{Budget, Headroom};
use crate::error::{Error, ErrorKind, Result};

/// Bounds that stop a bad file from exhausting the stack or the memory.
///
/// A save checks the depth and the dimensions too, so that it writes nothing that a load with the
/// same limits would refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    depth: usize,
    dimensions: usize,
    bytes: Option<u64>,
}

impl Limits {
    /// The defaults: 256 levels, 64 dimensions and the memory that the process has left.
    pub const fn new() -> Self {
        Self { depth: 256, dimensions: 64, bytes: None }
    }

    /// How deep containers, or structured dtypes, may nest.
    ///
    /// Each level takes a few KiB of stack. The default fits a 2 MiB thread; for a much higher
    /// limit, use a thread with a larger stack.
    #[must_use]
    pub const fn max_depth(mut self, levels: usize) -> Self {
        self.depth = levels;
        self
    }

    /// How many dimensions an array may have.
    #[must_use]
    pub const fn max_dimensions(mut self, dimensions: usize) -> Self {
        self.dimensions = dimensions;
        self
    }

    /// How many bytes one load may allocate for the tree and its arrays, on the host and on devices.
    ///
    /// It replaces the default, which on Linux is the least that is left of the machine's memory, of each cgroup
    /// that the process is in, and of the process's limits of address space and data. Those last two always hold.
    ///
    /// For `open` it bounds the structure alone; an array's size is known before it is read. The copy
    /// that is kept of a stream or a compressed file, which past 32 MiB is on the disk, may be twice as large.
    #[must_use]
    pub const fn max_bytes(mut self, bytes: u64) -> Self {
        self.bytes = Some(bytes);
        self
    }

    /// Checks what one load is about to allocate.
    pub fn check_bytes(&self, bytes: usize) -> Result<()> {
        self.budget().spend(bytes)
    }

    /// Checks what one load has allocated so far against the caller's own limit.
    pub fn check_total(&self, bytes: u64) -> Result<()> {
        check_chosen(self.bytes, bytes)
    }

    /// The limit that [`max_depth`](Self::max_depth) sets.
    #[inline]
    pub const fn depth(&self) -> usize {
        self.depth
    }

    /// The limit that [`max_dimensions`](Self::max_dimensions) sets.
    #[inline]
    pub const fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The limit of bytes, if the caller has set one.
    pub fn chosen_bytes(&self) -> Option<u64> {
        self.bytes
    }

    /// What a new load may allocate.
    pub fn budget(&self) -> Budget {
        Budget::new(self.bytes)
    }

    /// Limits for JSON text that spells a tree within these: a record or a dtype takes two levels.
    pub fn for_raw_json(self) -> Self {
        self.max_depth(self.depth.saturating_mul(4).saturating_add(4))
    }

    /// Checks a container that has `ancestors` containers around it.
    #[inline]
    pub fn check_depth(&self, ancestors: usize) -> Result<()> {
        if ancestors < self.depth { Ok(()) } else { Err(self.too_deep()) }
    }

    /// The error for a tree that is nested deeper.
    #[cold]
    pub fn too_deep(&self) -> Error {
        Error::new(ErrorKind::Limit, format_args!("nested deeper than the limit of {} levels", self.depth))
    }

    /// Checks bytes that a dtype asks for and no data fills, which only a caller's own limit can allow.
    pub fn check_padding(&self, bytes: usize) -> Result<()> {
        if bytes <= 64 << 20 || self.bytes.is_some() {
            return Ok(());
        }
        let message =
            format!("the dtype pads the strings with {bytes} bytes; set a limit of bytes to allow that");
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// Checks the number of an array's dimensions.
    #[inline]
    pub fn check_dimensions(&self, dimensions: usize) -> Result<()> {
        if dimensions <= self.dimensions {
            return Ok(());
        }
        let message = format!("the shape has more than the limit of {} dimensions", self.dimensions);
        Err(Error::new(ErrorKind::Limit, message))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}
