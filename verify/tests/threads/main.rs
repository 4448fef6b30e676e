//! The shipped `net/src/relay.rs` under `loom` and `shuttle`. `docs/verification.md` has the bounds.

#![allow(clippy::duplicate_mod, reason = "the relay is compiled once beside each tool's `sync`")]

mod bugs;
mod orderings;
mod schedules;
