#![doc = include_str!("recipes.md")]

// `tests/burn` also compiles this module outside the crate, so it can use only the public API.
mod checkpointer;
mod dtypes;
mod fit;
mod record;
mod saved;
mod steps;
mod store;
mod write;

pub use self::checkpointer::LearnerCheckpointer;
pub use self::store::TreepackStore;
pub use self::write::serialize;
