//! Real communicators and hosts on the relay, under `shuttle`, to which every ordering is `SeqCst`.
//!
//! The clock stands still and no timer ends a long nap or a sleep, so a lost wake-up is a hang.

mod bounded;
mod engine;
mod groups;
mod job;
mod mailbox;
#[path = "../../../../net/src/relay.rs"]
mod relay;
mod search;
mod sync;
