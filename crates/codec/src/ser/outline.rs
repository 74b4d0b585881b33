//! Saving in two passes, because serde lends an array only during a call.
//!
//! The first pass builds the tree, with a stand-in for each large array. The second has each of those
//! lent again, to be written with no copy.

use std::cell::Cell;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde::Serialize;
use treepack_core::memory::Buffer;
use treepack_core::path::Trail;
use treepack_core::progress::ProgressFn;
use treepack_core::remote::Barrier;
use treepack_core::shape::Shape;
use treepack_core::{DType, Error, Limits, Result};

use super::collect::Collector;
use crate::de::with_sequences_as_lists;
use crate::loan::ArrayRef;
use crate::registry::Registry;
use crate::tree::{Array, Data, SHARD_CLASS, Value};
use crate::write::{Dialect, Feed, Lend, Replay};

/// The first pass copies arrays up to this size, so that a small state needs no second pass.
const COPIED_ARRAY: usize = 64 << 10;
/// Up to this total.
const COPIED_TOTAL: usize = 8 << 20;
/// An array of this size is copied in less time than its node is made again, so it has a larger total.
const TINY_ARRAY: usize = 512;
const TINY_TOTAL: usize = 16 << 20;
/// A writer may need a scalar's value for its text.
const COPIED_ALWAYS: usize = 32;

/// How to write.
#[derive(Clone, Debug, Default)]
pub struct WriteSettings {
    /// For tagged JSON.
    pub dialect: Dialect,
    /// Those of the loads that must be able to read the file.
    pub limits: Limits,
    /// Is told how much has been written.
    pub progress: Option<ProgressFn>,
    /// For the fields that have a handler.
    pub registry: Registry,
    /// Whether a shard is an error, as in a save that would pass for a whole step.
    pub refuses_shards: bool,
    /// Whether the format loses the hints that it has no type for.
    pub drops_hints: bool,
    /// Whether a device's arrays are copied with no wait for the work on its other streams.
    pub skips_device_wait: bool,
}

/// Decides which arrays are copied.
#[derive(Default)]
struct FirstPass {
    copied_bytes: usize,
    awaited: usize,
    /// Stand-ins for later arrays to share. Tiny arrays can be very many, but have few shapes.
    tiny: HashMap<(DType, Shape), Array>,
}

impl FirstPass {
    #[inline]
    fn take(&mut self, array: &ArrayRef<'_>) -> Result<Array> {
        let len = array.byte_len();
        let total = if len <= TINY_ARRAY { TINY_TOTAL } else { COPIED_TOTAL };
        let is_small = len <= COPIED_ALWAYS || (len <= COPIED_ARRAY && self.copied_bytes + len <= total);
        // A device would cost one wait for each array here, and a lazy array would be fetched twice.
        if is_small && array.is_cheap() {
            self.copied_bytes += len;
            return copy(array);
        }
        self.awaited += 1;
        Ok(self.stand_in(array, self.awaited - 1))
    }

    fn stand_in(&mut self, array: &ArrayRef<'_>, turn: usize) -> Array {
        let own = || array.with_data(Data::Awaited { turn, len: array.byte_len() });
        if array.byte_len() > TINY_ARRAY {
            return own();
        }
        let first = self.tiny.entry(array.layout()).or_insert_with(own);
        array.is_like(first).then(|| first.awaited_again(turn)).flatten().unwrap_or_else(own)
    }
}

#[inline]
fn copy(array: &ArrayRef<'_>) -> Result<Array> {
    // It is only going to be written, so it needs no alignment.
    let bytes = array.with_source(|source| source.with_bytes(0..source.len(), <[u8]>::to_vec))?;
    Ok(array.with_data(Data::Memory(Buffer::Align1(bytes))))
}

/// Calls `write` once, with the tree of `value` and the way to its arrays' data. Fails if `Serialize` does.
pub fn with_feed<T: Serialize + ?Sized, R>(
    value: &T,
    settings: &WriteSettings,
    mut write: impl FnMut(&Value, Feed<'_>) -> Result<R>,
) -> Result<R> {
    let barrier = &Barrier::new(settings.skips_device_wait);
    let mut write = |tree: &Value, replay: Option<Replay<'_>>| {
        settings.refuses_shards.then(|| tree.visit(check_no_shard)).transpose()?;
        let drops_hints = settings.drops_hints || settings.dialect == Dialect::Jaxns;
        let with_lists = if drops_hints { with_sequences_as_lists(tree)? } else { None };
        let feed = Feed { replay, barrier, progress: settings.progress.as_ref(), limits: &settings.limits };
        write(with_lists.as_ref().unwrap_or(tree), feed)
    };
    let (mut pass, mut root_result) = (FirstPass::default(), None);
    let mut take = |array: &ArrayRef<'_>, _: Option<&Value>| pass.take(array);
    // A `Value` is its own outline, and need not be cloned.
    let mut write_root = |tree: &Value| {
        root_result.get_or_insert_with(|| write(tree, None));
    };
    let tree = Collector::new(&settings.limits, &settings.registry, &mut take)
        .with_root(&mut write_root)
        .collect(value);
    if let Some(result) = root_result {
        return result.and_then(|written| tree.map(|_| written));
    }
    let tree = tree?;
    let again = |lend: Lend<'_>| second_pass(value, settings, &tree, pass.awaited, lend);
    write(&tree, if pass.awaited == 0 { None } else { Some(&again) })
}

fn check_no_shard(_: &Trail<'_>, node: &Value) -> Result<()> {
    match node {
        Value::Record(record) if record.class() == SHARD_CLASS => Err(Error::invalid(
            "a shard is only a part of its array, so the manager needs a `Rank`; in Python, pass `distributed=`",
        )),
        _ => Ok(()),
    }
}

/// Hands the awaited arrays on in the first pass's order.
struct Turns<'a> {
    lend: Lend<'a>,
    next: usize,
    /// Copies of those that came too soon, from a map that gives its entries one by one, as under `flatten`.
    early: BTreeMap<usize, Buffer>,
}

impl Turns<'_> {
    fn take(&mut self, turn: usize, array: &ArrayRef<'_>) -> Result<()> {
        if turn < self.next || self.early.contains_key(&turn) {
            return Err(changed());
        } else if turn > self.next {
            self.early.insert(turn, array.with_source(|source| Buffer::read(source, 1))?);
            return Ok(());
        }
        (self.lend)(array)?;
        self.next += 1;
        while let Some(copy) = self.early.remove(&self.next) {
            (self.lend)(&ArrayRef::of_bytes(DType::UINT8, &[copy.bytes().len()], copy.bytes()))?;
            self.next += 1;
        }
        Ok(())
    }
}

fn second_pass<T: Serialize + ?Sized>(
    value: &T,
    settings: &WriteSettings,
    first: &Value,
    awaited: usize,
    lend: Lend<'_>,
) -> Result<()> {
    // Kept here as well, since a `Serialize` in between may reword the error or drop it.
    let failure = Cell::new(None);
    let fail = |error: Error| {
        let stand_in = Error::invalid(format_args!("{error:#}"));
        failure.set(failure.take().or(Some(error)));
        stand_in
    };
    let mut turns = Turns { lend, next: 0, early: BTreeMap::new() };
    let mut take = |array: &ArrayRef<'_>, earlier: Option<&Value>| {
        let (earlier, len) = (earlier.and_then(Value::as_array), array.byte_len());
        // The first's node is used again where it can be, so that the second tree is only its containers.
        let alike = earlier.filter(|earlier| array.is_like(earlier));
        match earlier.and_then(|earlier| Some((earlier.awaited_turn()?, earlier.byte_len()))) {
            Some((turn, awaited_len)) if awaited_len == len => {
                turns.take(turn, array).map_err(fail)?;
                Ok(alike.cloned().unwrap_or_else(|| array.with_data(Data::Awaited { turn, len })))
            }
            None if len <= COPIED_ARRAY => {
                let copy = copy(array)?;
                Ok(alike.filter(|alike| alike.in_memory() == copy.in_memory()).cloned().unwrap_or(copy))
            }
            _ => Err(changed()),
        }
    };
    let second = Collector::new(&settings.limits, &settings.registry, &mut take).after(first).collect(value);
    let second = failure.take().map_or(second, Err)?;
    match first.first_difference(&second)? {
        Some(difference) => Err(changed().at(difference.path())),
        None if turns.next != awaited => Err(changed()),
        None => Ok(()),
    }
}

fn changed() -> Error {
    Error::invalid(
        "the value changed while it was being saved: `Serialize` runs more than once and must give the same tree; \
         if it cannot, save what `treepack::to_value` makes of it",
    )
}
