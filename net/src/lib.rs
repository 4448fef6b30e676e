//! Runs a rank for real, over TCP.

mod builder;
mod driver;
mod engine;
mod environment;
mod exit;
#[doc(hidden)]
pub mod flight;
mod link;
mod mesh;
mod os;
mod outbox;
mod relay;
mod rendezvous;
mod sockets;
mod sync;

pub use builder::{Builder, Transport};
