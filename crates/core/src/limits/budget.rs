//! Keeping a load within its limit of bytes, and within the memory that there is.
//!
//! What a node costs is only an estimate, and the allocator aborts the process when it fails. So the memory that
//! is really left is looked at again after every megabyte of nodes. An array costs what it says, so arrays need
//! no look until they have taken half of what was left.

use std::cell::Cell;

use super::Limits;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Available, out_of_memory};

/// The most that is spent on nodes between two checks of the memory, so a small document needs none.
const MAX_INTERVAL: u64 = 1 << 20;
const MIN_INTERVAL: u64 = 16 << 10;
/// An interval is this part of what is left. When address space runs short, glibc gives each small block a page.
const INTERVALS_LEFT: u64 = 256;
/// A block below this size counts as a node, and a container below it may grow with no look at the memory.
const LARGE: usize = 64 << 10;

/// What one load may still allocate.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    spent: u64,
    /// Up to this, spending needs no look at the limit or the memory.
    cleared: u64,
    /// The same for large blocks.
    cleared_for_large: u64,
    /// Where the limit is, or where the memory was last seen to end.
    end: u64,
    chosen: Option<u64>,
}

impl Budget {
    pub(super) fn new(chosen: Option<u64>) -> Self {
        let end = chosen.unwrap_or(u64::MAX);
        Self { spent: 0, cleared: end.min(MAX_INTERVAL), cleared_for_large: 0, end, chosen }
    }

    /// The bytes that may still be allocated.
    pub fn left(&self) -> u64 {
        self.end.saturating_sub(self.spent)
    }

    /// For [`refund_to`](Self::refund_to).
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// Takes back what has been spent since, on things that were not kept.
    pub fn refund_to(&mut self, spent: u64) {
        self.spent = spent;
    }

    /// Counts bytes that are about to be allocated. Fails if the limit or the memory does not allow them.
    #[inline]
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let spent = self.spent.saturating_add(bytes as u64);
        if spent > self.cleared {
            self.clear(bytes as u64)?;
        }
        self.spent = spent;
        Ok(())
    }

    /// A device may have more memory than its host, so only a chosen limit covers it.
    pub fn spend_remotely(&mut self, bytes: usize) -> Result<()> {
        if self.chosen.is_some() { self.spend(bytes) } else { Ok(()) }
    }

    #[cold]
    fn clear(&mut self, bytes: u64) -> Result<()> {
        let spent = self.spent.saturating_add(bytes);
        check_chosen(self.chosen, spent)?;
        let limit = self.chosen.unwrap_or(u64::MAX);
        if bytes >= LARGE as u64 && spent <= self.cleared_for_large {
            self.cleared = self.cleared.saturating_add(bytes).min(limit);
            return Ok(());
        }
        let left = available(self.chosen, bytes).after(bytes)?;
        self.cleared_for_large = spent.saturating_add(left / 2);
        self.end = spent.saturating_add(left).min(limit);
        self.cleared =
            spent.saturating_add((left / INTERVALS_LEFT).clamp(MIN_INTERVAL, MAX_INTERVAL)).min(limit);
        Ok(())
    }

    /// After memory was taken that is not counted as spent.
    fn look_again(&mut self) {
        (self.cleared, self.cleared_for_large) = (self.spent, 0);
    }

    /// Checks that there is memory for a table or a copy that the nodes have not paid for.
    #[inline]
    pub fn check_memory(&mut self, bytes: usize) -> Result<()> {
        if bytes >= LARGE {
            available(self.chosen, bytes as u64).after(bytes as u64)?;
            self.look_again();
        }
        Ok(())
    }

    /// Before a table of `len` entries gets another. A `Vec` doubles at a power of two, and a hash table at seven
    /// eighths of one.
    #[inline]
    pub fn check_table(&mut self, len: usize, entry_bytes: usize) -> Result<()> {
        let may_double = len * entry_bytes >= LARGE && matches!(len >> len.trailing_zeros(), 1 | 7);
        if may_double { self.check_memory(len * entry_bytes) } else { Ok(()) }
    }

    /// Makes sure that `more` items can be pushed. A large `Vec` doubles only if there is memory for that.
    #[inline]
    pub fn reserve<T>(&mut self, items: &mut Vec<T>, more: usize) -> Result<()> {
        let is_large_and_full = items.capacity() - items.len() < more && size_of_val(&items[..]) >= LARGE;
        if is_large_and_full { self.grow(items, more) } else { Ok(()) }
    }

    #[cold]
    fn grow<T>(&mut self, items: &mut Vec<T>, more: usize) -> Result<()> {
        let (size, least) = (size_of::<T>() as u64, more.max(items.len() / 32));
        let left = available(self.chosen, size * items.len() as u64).after(size * least as u64)?;
        let more = least.max((left / 2 / size).min(items.len() as u64) as usize);
        self.look_again();
        items.try_reserve_exact(more).map_err(|_| out_of_memory(size * (items.len() + more) as u64))
    }
}

/// The caller's limit replaces the estimate of the physical memory. Nothing lifts the process's own limits.
fn available(chosen: Option<u64>, wanted: u64) -> Available {
    if chosen.is_some() { Available::under_rlimits() } else { Available::memory(wanted) }
}

pub(super) fn check_chosen(chosen: Option<u64>, needed: u64) -> Result<()> {
    match chosen {
        Some(limit) if needed > limit => Err(Error::new(
            ErrorKind::Limit,
            format_args!("loading needs at least {needed} bytes, over the limit of {limit}"),
        )),
        _ => Ok(()),
    }
}

/// Checks the memory for what the caller's limit counts in some other way, or does not count.
#[derive(Debug)]
pub struct Headroom {
    budget: Cell<Budget>,
    cleared: Cell<u64>,
}

impl Headroom {
    /// For one load with these limits.
    pub fn new(limits: &Limits) -> Self {
        let budget = Budget::new(limits.chosen_bytes().and(Some(u64::MAX)));
        Self { budget: Cell::new(budget), cleared: Cell::new(MAX_INTERVAL) }
    }

    /// Before about this many bytes are allocated.
    #[inline]
    pub fn spend(&self, bytes: usize) -> Result<()> {
        let mut budget = self.budget.get();
        budget.spend(bytes).map(|()| self.budget.set(budget))
    }

    /// For tables that take about `held` bytes and may double at any time: checks that there is as much again.
    ///
    /// It costs nothing until they have grown by a sixteenth.
    #[inline]
    pub fn check(&self, held: u64) -> Result<()> {
        if held > self.cleared.get() {
            available(self.budget.get().chosen, held).after(held)?;
            self.cleared.set(held.saturating_add(held / 16));
        }
        Ok(())
    }
}
