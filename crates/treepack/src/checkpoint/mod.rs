#![doc = include_str!("recipes.md")]

mod arrays;
mod background;
mod claim;
mod cleanup;
mod contents;
mod damaged;
mod file_jobs;
mod files;
mod foreign;
mod health;
mod manager;
mod manifest;
mod named;
mod names;
mod options;
mod packing;
mod reader;
mod retention;
mod schedule;
mod seal;
mod search;
mod sharded;
mod sharing;
mod snapshots;
mod step;
mod step_store;
mod writer;

#[doc(inline)]
pub use treepack_codec::{PartialRestore, Report};

pub(crate) use self::contents::Contents;
pub use self::contents::is_no_step;
pub use self::health::Nans;
pub use self::manager::CheckpointManager;
pub use self::named::find_step;
pub use self::options::CheckpointOptions;
pub use self::reader::{CheckpointReader, Pick, Restored, Skipped, verify_step};
pub use self::retention::Best;
pub use self::schedule::Due;
pub(crate) use self::sharded::RankChoice;
pub use self::sharded::{Rank, Shard};
pub use self::step::Step;
