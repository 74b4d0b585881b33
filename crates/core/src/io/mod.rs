//! Where a file's bytes come from, and where they go.

mod input;
mod lease;
mod plan;
mod sink;

pub use self::input::{Input, changed};
pub use self::lease::lease;
pub use self::plan::ReadPlan;
pub use self::sink::{Sink, WriterSink, Written};
