//! Saving in two passes, because serde lends an array only during a call.
//!
//! The first pass builds the tree, with a stand-in for each large array. The second has each of those
//! lent again, in the same order, to be written with no copy.

use std::cell::Cell;

use ::serde::Serialize;

use super::BorrowedArray;
use super::collect::Collector;
use crate::array::{Array, Data, Source, with_bytes};
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::value::{SHARD_CLASS, Value};
use crate::write::WriteSettings;

/// The first pass copies arrays up to this size, so that a small state needs no second pass.
const COPIED_ARRAY: usize = 64 << 10;
/// Up to this total. The smallest cost no more than a node, and are always copied.
const COPIED_TOTAL: usize = 8 << 20;
const COPIED_ALWAYS: usize = 512;

type Lend<'a> = &'a mut dyn FnMut(&dyn Source) -> Result<()>;
type Replay<'a> = &'a dyn Fn(Lend<'_>) -> Result<()>;

/// Gets the data of a tree's awaited arrays.
pub(crate) struct SecondPass<'a>(Option<Replay<'a>>);

impl SecondPass<'_> {
    /// Calls `lend` for each awaited array in turn. Fails if the value is no longer the same tree.
    pub fn run(&self, lend: Lend<'_>) -> Result<()> {
        self.0.map_or(Ok(()), |run| run(lend))
    }
}

/// Decides which arrays are copied. Both passes decide alike.
#[derive(Default)]
struct Pass {
    copied: usize,
    /// The size of each array that is awaited.
    lens: Vec<usize>,
}

impl Pass {
    #[inline]
    fn take(&mut self, array: &BorrowedArray<'_>) -> Result<Array> {
        let len = array.source.len();
        let is_small = len <= COPIED_ALWAYS || (len <= COPIED_ARRAY && self.copied + len <= COPIED_TOTAL);
        // Copying from a device here would cost one wait for each array.
        if is_small && (len == 0 || array.source.remote().is_none()) {
            self.copied += len;
            // It is only going to be written, so it needs no alignment.
            let copy = with_bytes(array.source, 0..len, <[u8]>::to_vec)?;
            return Ok(array.with_data(Data::Memory(Buffer::Align1(copy))));
        }
        self.lens.push(len);
        Ok(array.with_data(Data::Awaited { turn: self.lens.len() - 1, len }))
    }
}

/// Calls `write` once, with the tree of `value`.
pub(crate) fn with_outline<T: Serialize + ?Sized, R>(
    value: &T,
    settings: &WriteSettings,
    mut write: impl FnMut(&Value, SecondPass<'_>) -> Result<R>,
) -> Result<R> {
    let mut write = |tree: &Value, second_pass: SecondPass<'_>| {
        settings.refuses_shards.then(|| check_no_shard(tree)).transpose()?;
        write(tree, second_pass)
    };
    let (mut pass, mut root_result) = (Pass::default(), None);
    let mut take = |array: &BorrowedArray<'_>| pass.take(array);
    // A `Value` is its own outline, and need not be cloned.
    let mut write_root = |tree: &Value| {
        root_result.get_or_insert_with(|| write(tree, SecondPass(None)));
    };
    let tree = Collector::new(&settings.limits, &settings.registry, &mut take)
        .with_root(&mut write_root)
        .collect(value);
    if let Some(result) = root_result {
        return result.and_then(|written| tree.map(|_| written));
    }
    let tree = tree?;
    let again = |lend: Lend<'_>| second_pass(value, settings, &tree, &pass.lens, lend);
    write(&tree, SecondPass(if pass.lens.is_empty() { None } else { Some(&again) }))
}

fn check_no_shard(node: &Value) -> Result<()> {
    if matches!(node, Value::Record(record) if record.class() == SHARD_CLASS) {
        return Err(Error::invalid(
            "a shard is only a part of its array, so the manager needs a `Rank`; in Python, pass `distributed=`",
        ));
    }
    node.children().try_for_each(|(step, child)| check_no_shard(child).map_err(|error| error.within(step)))
}

fn second_pass<T: Serialize + ?Sized>(
    value: &T,
    settings: &WriteSettings,
    first: &Value,
    lens: &[usize],
    lend: Lend<'_>,
) -> Result<()> {
    // Kept here as well, since a `Serialize` in between may reword the error or drop it.
    let failure = Cell::new(None);
    let mut pass = Pass::default();
    let mut take = |array: &BorrowedArray<'_>| {
        let taken = pass.take(array)?;
        match taken.awaited_turn() {
            Some(turn) if lens.get(turn) != Some(&taken.byte_len()) => Err(changed()),
            Some(_) => lend(array.source).map(|()| taken).map_err(|error| {
                let stand_in = Error::invalid(&error);
                failure.set(failure.take().or(Some(error)));
                stand_in
            }),
            None => Ok(taken),
        }
    };
    let second = Collector::new(&settings.limits, &settings.registry, &mut take).collect(value);
    let second = failure.take().map_or(second, Err)?;
    match first.first_difference(&second)? {
        Some(difference) => Err(changed().at(difference.path())),
        None if pass.lens != lens => Err(changed()),
        None => Ok(()),
    }
}

fn changed() -> Error {
    Error::invalid(
        "the value changed while it was being saved: `Serialize` runs more than once and must give the same tree",
    )
}
