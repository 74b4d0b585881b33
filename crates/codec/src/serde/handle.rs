//! Handing nodes to our own types during a load.
//!
//! A node is parked, and the visitor gets a few bytes that name it. Bytes survive the buffering of
//! `flatten`, `untagged` and internal tags. They start with a random number, so no file can forge them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::LazyLock;

use ::serde::de::DeserializeOwned;

use super::deserializer::Deserializer;
use super::shells::Shells;
use crate::array::{Array, load_all};
use crate::error::{Error, Result};
use crate::limits::Budget;
use crate::value::Value;

/// An array is read together with up to this much of those that follow, so that they share the threads.
const READ_AHEAD: usize = 48 << 20;

/// The process's mark, the load's nonce and the node's number.
pub(super) type Handle = [u8; 32];

/// It starts with a byte that UTF-8 never has, so that no string takes a handle for text.
static MARK: LazyLock<[u8; 16]> = LazyLock::new(|| {
    let [high, low] = [0, 1].map(|seed| u128::from(RandomState::new().hash_one(seed)));
    (high << 64 | low | 0xff).to_le_bytes()
});

thread_local! {
    /// A stack, because a `Deserialize` may load, and so may a job that rayon runs while we wait.
    static LOADS: RefCell<Vec<Rc<Load>>> = const { RefCell::new(Vec::new()) };
    static NEXT_NONCE: Cell<u64> = Cell::new(RandomState::new().hash_one(0));
}

/// The state of one load. No cell of it is borrowed while arrays are read.
pub(super) struct Load {
    nonce: u64,
    /// The node on its way straight to one of our types.
    direct: Cell<Option<Value>>,
    /// Nodes whose handles serde may be holding, to claim once, twice or never.
    buffered: RefCell<Vec<Parked>>,
    pub shells: Shells,
    budget: Cell<Budget>,
    ahead: Cell<Option<Box<ReadAhead>>>,
    /// `untagged` drops errors, but damage must not pass for the wrong variant.
    failure: Cell<Option<Error>>,
}

struct Parked {
    node: Value,
    was_claimed: bool,
}

const DIRECT: u64 = u64::MAX;

pub(crate) fn deserialize<T: DeserializeOwned>(
    mut tree: Value,
    budget: Budget,
    has_lazy_arrays: bool,
) -> Result<T> {
    struct Pop;
    impl Drop for Pop {
        fn drop(&mut self) {
            drop(LOADS.with_borrow_mut(Vec::pop));
        }
    }
    let load = Rc::new(Load {
        nonce: NEXT_NONCE.replace(NEXT_NONCE.get().wrapping_add(1)),
        direct: Cell::new(None),
        buffered: RefCell::new(Vec::new()),
        shells: Shells::default(),
        budget: Cell::new(budget),
        ahead: Cell::new(has_lazy_arrays.then(|| Box::new(ReadAhead::of(&tree)))),
        failure: Cell::new(None),
    });
    LOADS.with_borrow_mut(|loads| loads.push(load.clone()));
    let _pop = Pop;
    let result = T::deserialize(Deserializer::new(&mut tree, &load));
    match (load.failure.take(), result) {
        (None, result) => result,
        (Some(failure), Err(reported)) if failure.path().is_none() => {
            Err(failure.at(reported.path().unwrap_or_default()))
        }
        (Some(failure), _) => Err(failure),
    }
}

impl Load {
    #[inline]
    fn handle(&self, number: u64) -> Handle {
        let mut handle = [0; 32];
        handle[..16].copy_from_slice(&*MARK);
        handle[16..24].copy_from_slice(&self.nonce.to_le_bytes());
        handle[24..].copy_from_slice(&number.to_le_bytes());
        handle
    }

    /// For a visitor that is known to claim the node at once.
    #[inline]
    pub fn pass(&self, node: Value) -> Handle {
        self.direct.set(Some(node));
        self.handle(DIRECT)
    }

    pub fn park(&self, node: Value) -> Handle {
        let mut buffered = self.buffered.borrow_mut();
        buffered.push(Parked { node, was_claimed: false });
        self.handle(buffered.len() as u64 - 1)
    }

    /// Brings the node's arrays into memory.
    #[inline]
    pub fn read(&self, node: &mut Value) -> Result<()> {
        self.ahead.take().map_or(Ok(()), |ahead| self.read_lazy(node, ahead))
    }

    fn read_lazy(&self, node: &mut Value, mut ahead: Box<ReadAhead>) -> Result<()> {
        let mut budget = self.budget.get();
        let result = match node {
            Value::Array(array) if !array.is_loaded() => ahead.read(array, &mut budget),
            other => other.load_within(&mut budget),
        };
        self.ahead.set(Some(ahead));
        self.budget.set(budget);
        result.map_err(|error| self.fail(error))
    }

    /// Fails the whole load, whatever becomes of the error that this returns.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        let stand_in = Error::new(error.kind(), &error);
        self.failure.set(self.failure.take().or(Some(error)));
        stand_in
    }

    fn claim_parked(&self, number: usize) -> Option<Result<Value>> {
        let claim =
            |parked: &mut Parked| (parked.node.clone(), std::mem::replace(&mut parked.was_claimed, true));
        let (mut node, is_again) = self.buffered.borrow_mut().get_mut(number).map(claim)?;
        if !is_again {
            return Some(self.read(&mut node).map(|()| node));
        }
        // `untagged` has dropped the copy of the variant before, which the budget has paid for.
        Some(node.load().map(|()| node).map_err(|error| self.fail(error)))
    }
}

/// The node that `bytes` name, with its arrays in memory. `None` if they are ordinary bytes.
#[inline(always)]
pub(super) fn claim(bytes: &[u8]) -> Option<Result<Value>> {
    let ([nonce, number], []) = bytes.strip_prefix(&*MARK)?.as_chunks() else { return None };
    let (nonce, number) = (u64::from_le_bytes(*nonce), u64::from_le_bytes(*number));
    let load = LOADS.with_borrow(|loads| loads.iter().rfind(|load| load.nonce == nonce).cloned());
    let claimed = load.and_then(|load| match number {
        DIRECT => load.direct.take().map(|mut node| load.read(&mut node).map(|()| node)),
        _ => load.claim_parked(number as usize),
    });
    Some(claimed.unwrap_or_else(|| Err(swallowed())))
}

/// The innermost load on this thread.
pub(super) fn current_load() -> Option<Rc<Load>> {
    LOADS.with_borrow(|loads| loads.last().cloned())
}

/// Stops a handle that some other type kept from being saved in place of its array.
pub(super) fn refuse_stray(bytes: &[u8]) -> Result<()> {
    if bytes.starts_with(&*MARK) { Err(swallowed()) } else { Ok(()) }
}

fn swallowed() -> Error {
    Error::invalid(
        "an array was loaded into a catch-all type that cannot hold it; use `treepack::Value` there",
    )
}

/// The lazy arrays in the document's order, which is the order in which most types take them.
#[derive(Default)]
struct ReadAhead {
    arrays: Vec<Array>,
    positions: HashMap<usize, usize>,
    /// The last batch, from the position `first` on.
    batch: Vec<Option<Array>>,
    first: usize,
}

impl ReadAhead {
    fn of(tree: &Value) -> Self {
        let mut ahead = Self::default();
        tree.for_each_array(&mut |array| {
            if !array.is_loaded() {
                ahead.positions.insert(array.identity(), ahead.arrays.len());
                ahead.arrays.push(array.clone());
            }
        });
        ahead
    }

    fn read(&mut self, array: &mut Array, budget: &mut Budget) -> Result<()> {
        let room =
            READ_AHEAD.saturating_add(array.byte_len()).min(budget.left().try_into().unwrap_or(usize::MAX));
        budget.spend(array.byte_len()).map_err(|error| array.source().place_error(error))?;
        let Some(&position) = self.positions.get(&array.identity()) else { return load_all(&mut [array]) };
        // Going back starts no batch, or taking arrays in reverse would read each many times.
        if position >= self.first + self.batch.len() {
            self.read_batch(position, room);
        }
        match position.checked_sub(self.first).and_then(|index| self.batch.get_mut(index)?.take()) {
            Some(loaded) => {
                *array = loaded.with_placement(array.placement()).with_suitable_hint(array.hint())
            }
            None => load_all(&mut [array])?,
        }
        Ok(())
    }

    /// A failure leaves the batch empty, since it may be that of an array that nobody wants.
    fn read_batch(&mut self, first: usize, mut room: usize) {
        self.batch.clear();
        let fits = |array: &&Array| room.checked_sub(array.byte_len()).map(|left| room = left).is_some();
        let mut batch: Vec<_> = self.arrays[first..].iter().take_while(fits).cloned().collect();
        let is_read = load_all(&mut batch.iter_mut().collect::<Vec<_>>()).is_ok();
        (self.first, self.batch) = (first, batch.into_iter().map(|array| is_read.then_some(array)).collect());
    }
}
