//! What the proofs in `tests/` share. Run them with `cargo test -p verify`.

use std::{fmt::Display, io::Write};

/// Prints a line of the summary, past the test harness's capture of output.
pub fn summarise(line: impl Display) {
    let line = format!("  ✓ {line}\n");
    std::io::stderr().write_all(line.as_bytes()).expect("the summary can be printed");
}
