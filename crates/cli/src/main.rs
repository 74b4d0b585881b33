//! The `treepack` command.

fn main() -> std::process::ExitCode {
    treepack_cli::run(std::env::args_os()).into()
}
