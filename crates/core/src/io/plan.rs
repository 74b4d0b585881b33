//! Saying what is about to be read, so that a remote input can fetch it ahead, and a disk can be kept busy.

use std::any::Any;

/// The ranges that one job will read, in order. Dropping it gives up what has not been read.
#[derive(Debug, Default)]
pub struct ReadPlan {
    state: Option<Box<dyn Any + Send>>,
    is_frugal: bool,
    has_many_readers: bool,
    is_cold: bool,
}

impl ReadPlan {
    /// For a reader that keeps little of what it reads.
    pub fn frugal() -> Self {
        Self { is_frugal: true, ..Self::default() }
    }

    /// For a reader that has several large reads in flight if the plan [is cold](Self::is_cold).
    pub fn with_many_readers() -> Self {
        Self { has_many_readers: true, ..Self::default() }
    }

    /// Whether it was made so. Only then may an input do without the system's reading ahead.
    pub fn has_many_readers(&self) -> bool {
        self.has_many_readers
    }

    /// Says that some of the reads will wait for a disk.
    pub fn note_cold(&mut self) {
        self.is_cold = true;
    }

    /// Whether an input has said so.
    pub fn is_cold(&self) -> bool {
        self.is_cold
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
