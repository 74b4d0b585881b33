//! The command, run as a user runs it.

mod convert;
mod diff;
mod docs;
mod export;
mod formats;
mod inspect;
#[cfg(target_os = "linux")]
mod publishing;
mod shell;
mod steps;
mod usage;
mod verify;
