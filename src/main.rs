//! The `rankwise` command.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    rankwise::cli::main(env::args_os().collect(), Vec::new()).into()
}
