#![doc = include_str!("recipes.md")]

mod background;
mod folder;
mod manager;
mod manifest;
mod options;
mod reader;
mod removal;
mod retention;
mod step;
mod writer;

#[doc(inline)]
pub use treepack_codec::{PartialRestore, Report};

pub(crate) use self::folder::input_of_step;
pub use self::manager::CheckpointManager;
pub use self::options::CheckpointOptions;
pub use self::reader::{CheckpointReader, Pick, Restored, Skipped};
pub use self::retention::Best;
pub use self::step::Step;
