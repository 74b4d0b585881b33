//! What only the stand-in can show.

mod biting;
mod costs;
mod failures;
mod pinned;
