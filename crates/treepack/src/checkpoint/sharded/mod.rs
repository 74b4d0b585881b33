//! Steps that several processes write together. They communicate only through files.
//!
//! Each rank [offers](offer) what it has, by hashes. Rank 0 [merges](merge) the offers into one tree, and
//! [plans](plan) who writes what. The [index] is that tree, with no data, and a reader takes its [view].

mod agreement;
mod cells;
mod group;
mod index;
mod layout;
mod merge;
mod messages;
mod offer;
mod orders;
mod plan;
mod resume;
mod round;
mod shard;
mod stored;
mod table;
mod version_2;
mod view;

pub(super) use self::agreement::Agreement;
pub(super) use self::group::Group;
pub use self::group::Rank;
pub(super) use self::resume::DamagedSteps;
pub(super) use self::round::Round;
pub use self::shard::Shard;
pub(super) use self::stored::Reads;
pub(crate) use self::version_2::Shards;
pub(crate) use self::view::RankChoice;
pub(super) use self::view::{Opened, open_index};
