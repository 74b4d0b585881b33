//! Arrays that are made from other arrays or from streams, and statistics of them.

mod cast;
mod stats;
mod streamed;
mod tiles;
mod views;

pub use self::stats::Stats;
pub use self::streamed::read_streamed;
pub use self::tiles::{Tile, check_cover, in_pieces, join_tiles};
pub use self::views::{View, byte_array, joined, transposed};
