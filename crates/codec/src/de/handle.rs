//! Handing nodes to our own types during a load.
//!
//! A node is parked, and the visitor gets a few bytes that name it. Bytes survive the buffering of
//! `flatten`, `untagged` and internal tags. They start with a random number, so no file can forge them.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use treepack_core::limits::Budget;
use treepack_core::remote::Destination;
use treepack_core::{Error, Limits, Result};

use super::deserializer::Deserializer;
use super::halves::Buffered;
use super::read_ahead::ReadAhead;
use super::shells::Shells;
use super::wide;
use crate::registry::Context;
use crate::restore::{Upload, Uploader};
use crate::tree::{Array, Placement, Value};

/// What a type wants done with the arrays of the node that it claims.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    /// Read: those marked for a device to the one in the options, and the rest to the host.
    Placed,
    OnHost,
    Unread,
}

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

impl Context {
    pub(crate) fn deserialize<T: DeserializeOwned>(self, tree: Value) -> Result<T> {
        deserialize(tree, Limits::new().budget(), true, self)
    }
}

/// That of the load that the caller is a part of, or else an empty one.
pub(crate) fn current_context() -> Context {
    current_load().map(|load| load.context.clone()).unwrap_or_default()
}

/// The state of one load. No cell of it is borrowed while arrays are read.
pub(crate) struct Load {
    nonce: u64,
    /// The node on its way straight to one of our types.
    direct: Cell<Option<Value>>,
    /// Nodes whose handles serde may be holding, to claim once, twice or never.
    buffered: RefCell<Vec<Parked>>,
    pub(super) shells: Shells,
    /// The `f16`s and `bf16`s that serde may be holding.
    pub(super) halves: RefCell<HashSet<Buffered>>,
    /// serde's buffer has refused a `u128` or an `i128`.
    pub has_refused_wide: Cell<bool>,
    budget: Cell<Budget>,
    ahead: Cell<Option<Box<ReadAhead>>>,
    pub context: Context,
    uploader: Cell<Option<Box<Uploader>>>,
    /// It is waiting for the threads, so whatever runs on this one is a job of someone else's.
    is_waiting: Cell<bool>,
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
    context: Context,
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
        halves: RefCell::default(),
        has_refused_wide: Cell::new(false),
        budget: Cell::new(budget),
        ahead: Cell::new(has_lazy_arrays.then(|| Box::new(ReadAhead::of(&tree)))),
        context,
        uploader: Cell::new(None),
        is_waiting: Cell::new(false),
        failure: Cell::new(None),
    });
    LOADS.with_borrow_mut(|loads| loads.push(load.clone()));
    let _pop = Pop;
    let result = T::deserialize(Deserializer::new(&mut tree, &load)).map_err(|failure| failure.0);
    match (load.failure.take(), result) {
        (None, Ok(value)) => {
            load.uploader.take().map_or(Ok(()), |uploader| uploader.finish()).map(|()| value)
        }
        (None, Err(error)) if load.has_refused_wide.get() => Err(wide::with_cure_for_loading(error, &tree)),
        (None, Err(error)) => Err(error),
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
        let result = self.waiting(|| match node {
            Value::Array(array) if !array.is_loaded() => ahead.read(array, &mut budget),
            other => other.load_within(&mut budget),
        });
        self.ahead.set(Some(ahead));
        self.budget.set(budget);
        result.map_err(|error| self.fail(error))
    }

    /// Like [`read`](Self::read), and leaves the arrays that have been read ahead as they are.
    pub fn read_alone(&self, node: &mut Value) -> Result<()> {
        let mut budget = self.budget.get();
        let result = self.waiting(|| node.load_within(&mut budget));
        self.budget.set(budget);
        result.map_err(|error| self.fail(error))
    }

    fn waiting<R>(&self, work: impl FnOnce() -> R) -> R {
        self.is_waiting.set(true);
        (work(), self.is_waiting.set(false)).0
    }

    /// Fails the whole load, whatever becomes of the error that this returns.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        let stand_in = Error::new(error.kind(), format_args!("{error:#}"));
        self.failure.set(self.failure.take().or(Some(error)));
        stand_in
    }

    #[inline]
    fn deliver(&self, mut node: Value, wanted: Wanted, is_again: bool) -> Result<Value> {
        match (wanted, &self.context.device) {
            (Wanted::Unread, _) => return Ok(node),
            (Wanted::Placed, Some(device)) => {
                self.place(&mut node, &**device).map_err(|error| self.fail(error))?
            }
            _ => {}
        }
        // `untagged` has dropped the copy of the variant before, which the budget has paid for.
        if is_again {
            self.waiting(|| node.load()).map_err(|error| self.fail(error))
        } else {
            self.read(&mut node)
        }?;
        Ok(node)
    }

    /// Sends the arrays that are marked for a device to this one.
    fn place(&self, node: &mut Value, device: &dyn Destination) -> Result<()> {
        let (mut marked, mut memories) = (Vec::new(), Vec::new());
        node.collect_arrays(&|array| array.placement() == Placement::Device, &mut marked);
        for array in &marked {
            let allocate = || match device.allocate(array.dtype(), array.byte_len())? {
                None => Ok(None),
                memory => self.spend(array.byte_len(), Placement::Device).map(|()| memory),
            };
            let Some(memory) = allocate().map_err(|error| array.source().place_error(error))? else {
                return Ok(());
            };
            memories.push(memory);
        }
        if let [only] = &mut marked[..] {
            **only = self.read_ahead_of(only);
        }
        let uploads = marked.iter().zip(&mut memories);
        let mut uploads: Vec<_> = uploads
            .map(|(array, memory)| Upload { array, memory: &mut **memory, is_native: false })
            .collect();
        self.with_uploader(|uploader| uploader.send(&mut uploads))?;
        marked.into_iter().zip(memories).for_each(|(array, memory)| *array = array.with_resident(memory));
        Ok(())
    }

    /// The array in memory if it is small or was read with another, and else as it is.
    pub fn read_ahead_of(&self, array: &Array) -> Array {
        let mut ahead = self.ahead.take();
        let loaded = self.waiting(|| ahead.as_mut()?.take_if_small(array, &self.budget.get()));
        self.ahead.set(ahead);
        loaded.unwrap_or_else(|| array.clone())
    }

    pub fn spend(&self, bytes: usize, placement: Placement) -> Result<()> {
        let mut budget = self.budget.get();
        let spent =
            if placement == Placement::Host { budget.spend(bytes) } else { budget.spend_remotely(bytes) };
        spent.map(|()| self.budget.set(budget))
    }

    pub fn with_uploader(&self, send: impl FnOnce(&mut Uploader) -> Result<()>) -> Result<()> {
        let mut uploader = self.uploader.take().unwrap_or_default();
        let sent = self.waiting(|| send(&mut uploader));
        self.uploader.set(Some(uploader));
        sent
    }

    fn claim_parked(&self, number: usize, wanted: Wanted) -> Option<Result<Value>> {
        let claim = |parked: &mut Parked| {
            (
                parked.node.clone(),
                wanted != Wanted::Unread && std::mem::replace(&mut parked.was_claimed, true),
            )
        };
        let (node, is_again) = self.buffered.borrow_mut().get_mut(number).map(claim)?;
        Some(self.deliver(node, wanted, is_again))
    }
}

/// The node that `bytes` name. `None` if they are ordinary bytes.
#[inline(always)]
pub(super) fn claim(bytes: &[u8], wanted: Wanted) -> Option<Result<Value>> {
    let ([nonce, number], []) = bytes.strip_prefix(&*MARK)?.as_chunks() else { return None };
    let (nonce, number) = (u64::from_le_bytes(*nonce), u64::from_le_bytes(*number));
    let load = LOADS.with_borrow(|loads| loads.iter().rfind(|load| load.nonce == nonce).cloned());
    let claimed = load.and_then(|load| match number {
        DIRECT => load.direct.take().map(|node| load.deliver(node, wanted, false)),
        _ => load.claim_parked(number as usize, wanted),
    });
    Some(claimed.unwrap_or_else(|| Err(swallowed())))
}

/// The load that the caller is a part of.
pub(crate) fn current_load() -> Option<Rc<Load>> {
    LOADS.with_borrow(|loads| loads.last().filter(|load| !load.is_waiting.get()).cloned())
}

/// Stops a handle that some other type kept from being saved in place of its array.
pub(crate) fn refuse_stray(bytes: &[u8]) -> Result<()> {
    if bytes.starts_with(&*MARK) { Err(swallowed()) } else { Ok(()) }
}

fn swallowed() -> Error {
    Error::invalid(
        "an array was loaded into a catch-all type that cannot hold it; use `treepack::Value` there",
    )
}
