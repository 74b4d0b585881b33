//! The `treepack` command. It is a library only so that the Python package can have it too.

mod args;
mod commands;
mod convert;
mod failure;
mod input;
mod inspect;
mod steps;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::Parser;

use crate::args::{Cli, Command};
use crate::failure::{BAD_FILE, BAD_USAGE};
pub use crate::inspect::html;

/// Takes the program's name and its arguments, and returns the exit status. It exits itself on bad usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = Cli::parse_from(arguments).command;
    let mut out = BufWriter::new(io::stdout().lock());
    let outcome = match &command {
        Command::Inspect(args) => inspect::run(args, &mut out),
        Command::Verify(args) => commands::verify(args, &mut out),
        Command::Convert(args) => convert::run(args, &mut out),
        Command::Diff(args) => commands::diff(args, &mut out),
        Command::Ls(args) => steps::list(args, &mut out),
        Command::Completions(args) => commands::completions(args, &mut out),
    };
    // For `diff`, 1 already means that the files differ.
    let on_failure = if matches!(command, Command::Diff(_)) { BAD_USAGE } else { BAD_FILE };
    let flushed = outcome.and_then(|status| failure::unless_closed(out.flush()).map(|()| status));
    flushed.unwrap_or_else(|failure| failure.report(on_failure))
}
