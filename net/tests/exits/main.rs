//! The end of a rank's process: what it still completes, and that neither a request nor a child delays it.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[path = "../../../tests/suite/channels.rs"]
mod channels;
mod forks;
#[allow(dead_code)]
#[path = "../../../tests/suite/port.rs"]
mod port;
#[allow(dead_code)]
#[path = "../resources/process.rs"]
mod process;
mod requests;
