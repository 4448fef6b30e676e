//! Runs a whole job on one thread, in virtual time, with faults injected from a seed.

mod agenda;
mod cluster;
mod coroutines;
mod fault;
mod network;
mod single_call;
mod world;

pub use cluster::{Cluster, Payload, Report};
pub use fault::Fault;
