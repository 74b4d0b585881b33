//! How a command fails or warns: the message and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use treepack_core::text::Printable;

pub const SUCCESS: u8 = 0;
pub const BAD_FILE: u8 = 1;
pub const BAD_USAGE: u8 = 2;

/// The exit status, or why there is none.
pub type Outcome = Result<u8, Failure>;

#[derive(Debug)]
pub enum Failure {
    Library(treepack::Error),
    Output(io::Error),
    Usage(String),
}

impl From<treepack::Error> for Failure {
    fn from(error: treepack::Error) -> Self {
        Self::Library(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// For a command whose verdict still stands when nobody reads its output.
pub fn unless_closed(written: io::Result<()>) -> Result<(), Failure> {
    written.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error.into()) })
}

impl Failure {
    /// Prints the failure, unless it is a closed pipe, and returns the exit status.
    pub fn report(self, status: u8) -> u8 {
        let (message, status) = match self {
            Self::Library(error) if error.io_error().is_some_and(is_closed_pipe) => return SUCCESS,
            Self::Output(error) if is_closed_pipe(&error) => return SUCCESS,
            Self::Library(error) => (format!("{error:#}"), status),
            Self::Output(error) => (format!("cannot write the output: {error}"), status),
            Self::Usage(message) => (message, BAD_USAGE),
        };
        // With standard error gone too, the status is all that is left to say it with.
        let _ = writeln!(io::stderr(), "treepack: {message}");
        status
    }
}

pub fn about_file(file: &Path, message: impl Display) -> String {
    Printable(&format!("{}: {message}", file.display())).to_string()
}

pub fn warn(file: &Path, message: impl Display) {
    let _ = writeln!(io::stderr(), "treepack: warning: {}", about_file(file, message));
}
