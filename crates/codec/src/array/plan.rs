//! Saying what is about to be read, so that a distant input can fetch it ahead and in parallel.

use std::any::Any;

use super::Source;

/// The ranges that one job will read, in order. Dropping it gives up what has not been read.
#[derive(Debug, Default)]
pub struct ReadPlan {
    state: Option<Box<dyn Any + Send>>,
    is_frugal: bool,
}

impl ReadPlan {
    /// For all of each source.
    pub(crate) fn of<'a>(sources: impl IntoIterator<Item = &'a dyn Source>) -> Self {
        let mut plan = Self::default();
        sources.into_iter().for_each(|source| source.plan(0..source.len(), &mut plan));
        plan
    }

    /// For a reader that keeps little of what it reads.
    pub(crate) fn frugal() -> Self {
        Self { state: None, is_frugal: true }
    }

    /// Whether to hold less ahead than speed would ask for.
    pub fn is_frugal(&self) -> bool {
        self.is_frugal
    }

    /// What the inputs keep in the plan. `None` if an input of another kind was first.
    pub fn state<T: Any + Default + Send>(&mut self) -> Option<&mut T> {
        self.state.get_or_insert_with(|| Box::<T>::default()).downcast_mut()
    }
}
