//! Saying what is about to be read, so that a remote input can fetch it ahead and in parallel.

use std::any::Any;

/// The ranges that one job will read, in order. Dropping it gives up what has not been read.
#[derive(Debug, Default)]
pub struct ReadPlan {
    state: Option<Box<dyn Any + Send>>,
    is_frugal: bool,
}

impl ReadPlan {
    /// For a reader that keeps little of what it reads.
    pub fn frugal() -> Self {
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
