//! The `treepack` command.

mod args;
mod commands;
mod convert;
mod failure;
mod input;
mod inspect;
mod steps;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command};
use crate::failure::{BAD_FILE, BAD_USAGE};

fn main() -> ExitCode {
    let command = Cli::parse().command;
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
    ExitCode::from(flushed.unwrap_or_else(|failure| failure.report(on_failure)))
}
