//! Jobs keep within their memory and their share of the cores, and survive what a sandbox denies.
#![cfg(target_os = "linux")]

mod caps;
#[path = "../../../tests/suite/channels.rs"]
mod channels;
mod collectives;
mod denial;
mod failures;
mod in_flight;
mod interruptions;
mod keepalive;
mod mixing;
mod notices;
#[path = "../../../tests/suite/port.rs"]
mod port;
mod process;
mod seccomp;
mod segments;
mod ucx;
mod waiting;
