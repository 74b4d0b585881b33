//! Steps that several processes write, each its own shard. They speak only through the folder.

mod index;
mod merge;
mod messages;
mod outline;
mod round;
mod shard;
mod team;

pub(crate) use self::index::Shards;
pub(super) use self::round::Round;
pub use self::shard::Shard;
pub use self::team::Rank;
pub(super) use self::team::Team;
