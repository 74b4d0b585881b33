//! Steps that several processes write, each its own shard. They communicate only through files.

mod group;
mod index;
mod merge;
mod messages;
mod round;
mod shard;
mod skeleton;

pub(super) use self::group::Group;
pub use self::group::Rank;
pub(crate) use self::index::Shards;
pub(super) use self::round::Round;
pub use self::shard::Shard;
