//! Runs a rank for real, over TCP.

mod builder;
mod driver;
mod engine;
mod environment;
mod link;
mod mesh;
mod os;
mod outbox;
mod rendezvous;
mod sockets;

pub use builder::{Builder, Transport};
