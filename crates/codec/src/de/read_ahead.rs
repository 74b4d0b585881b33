//! Reading the arrays that a type is about to ask for, one at a time, together.

use std::collections::HashMap;

use treepack_core::Result;
use treepack_core::limits::Budget;
use treepack_core::parallel::WORTH_THREADS;

use crate::tree::{Array, Value, load_all};

/// An array is read together with up to this much of those that follow, so that they share the threads.
/// With a device's five slots, that stays under 128 MiB.
const READ_AHEAD: usize = 40 << 20;
/// The same for small arrays that only pass through host memory.
const PASSING_AHEAD: usize = 8 << 20;

/// The lazy arrays in the document's order, which is the order in which most types take them.
#[derive(Default)]
pub(super) struct ReadAhead {
    arrays: Vec<Array>,
    positions: HashMap<usize, usize>,
    /// The last batch, from the position `first` on.
    batch: Vec<Option<Array>>,
    first: usize,
}

impl ReadAhead {
    pub fn of(tree: &Value) -> Self {
        let mut ahead = Self::default();
        tree.for_each_array(&mut |array| {
            if !array.is_loaded() {
                ahead.positions.insert(array.identity(), ahead.arrays.len());
                ahead.arrays.push(array.clone());
            }
        });
        ahead
    }

    pub fn read(&mut self, array: &mut Array, budget: &mut Budget) -> Result<()> {
        let room =
            READ_AHEAD.saturating_add(array.byte_len()).min(budget.left().try_into().unwrap_or(usize::MAX));
        budget.spend(array.byte_len()).map_err(|error| array.source().place_error(error))?;
        match self.take(array, room, usize::MAX) {
            Some(loaded) => *array = loaded,
            None => load_all(&mut [array])?,
        }
        Ok(())
    }

    /// For an array on its way to a device. A large one is better decoded as it is sent.
    pub fn take_if_small(&mut self, array: &Array, budget: &Budget) -> Option<Array> {
        self.take(array, PASSING_AHEAD.min(budget.left().try_into().unwrap_or(usize::MAX)), WORTH_THREADS)
    }

    fn take(&mut self, array: &Array, room: usize, largest: usize) -> Option<Array> {
        let position = *self.positions.get(&array.identity())?;
        // Going back starts no batch, or taking arrays in reverse would read each many times.
        if position >= self.first + self.batch.len() {
            self.read_batch(position, room, largest);
        }
        let loaded = self.batch.get_mut(position.checked_sub(self.first)?)?.take()?;
        Some(loaded.with_placement(array.placement()).with_suitable_hint(array.hint()))
    }

    /// A failure leaves the batch empty, since it may be that of an array that nobody wants.
    fn read_batch(&mut self, first: usize, mut room: usize, largest: usize) {
        self.batch.clear();
        let fits = |array: &&Array| {
            array.byte_len() <= largest
                && room.checked_sub(array.byte_len()).map(|left| room = left).is_some()
        };
        let mut batch: Vec<_> = self.arrays[first..].iter().take_while(fits).cloned().collect();
        let is_read = load_all(&mut batch.iter_mut().collect::<Vec<_>>()).is_ok();
        (self.first, self.batch) = (first, batch.into_iter().map(|array| is_read.then_some(array)).collect());
    }
}
