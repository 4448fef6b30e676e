//! Ranks that die, freeze, leave or disagree, as real processes.
//!
//! Each rank is this executable again, taking orders on its standard input. Nothing is timed: where
//! an error must not wait for the timeout, the timeout is longer than the test's patience.
#![cfg(target_os = "linux")]

#[path = "../../../tests/suite/channels.rs"]
mod channels;
mod corruption;
mod job;
mod losses;
mod mismatches;
mod orders;
mod puppet;
mod records;
mod recovery;
mod resources;
