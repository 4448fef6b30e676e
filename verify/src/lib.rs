//! What the proofs in `tests/` share. Run them with `cargo test -p verify`.

use std::{fmt::Display, io::Write};

use rankwise_check::model::ScriptedCall;
use rankwise_core::{Collective, algorithms::Algorithm};

/// A call of the built-in algorithm `name`.
pub fn call(collective: Collective, name: &str, count: usize) -> ScriptedCall {
    let algorithm = Algorithm::named(collective, name).expect("tests name algorithms that exist");
    ScriptedCall::new(collective, algorithm, count)
}

/// Prints a line of the summary, past the test harness's capture of output.
pub fn summarise(line: impl Display) {
    let line = format!("  ✓ {line}\n");
    std::io::stderr().write_all(line.as_bytes()).expect("the summary can be printed");
}
