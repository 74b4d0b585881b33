//! Types and functions that are saved and loaded through a [`Registry`](crate::Registry).

mod callback;
mod handled;

pub use self::callback::Callback;
pub use self::handled::{Registered, registered};
