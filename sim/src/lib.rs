//! Runs a whole job on one thread, in virtual time, with faults injected from a seed.

mod agenda;
mod cluster;
mod coroutines;
mod deadlock;
mod dice;
mod fault;
mod hunt;
mod network;
mod report;
mod single_call;
mod topology;
mod trace;
mod world;

pub use cluster::{Cluster, Payload};
pub use coroutines::{compute, now};
pub use deadlock::{Deadlock, Waiter};
pub use fault::{Chance, Fault};
pub use hunt::{Finding, Hunt, Hunted, Trial};
pub use report::{CriticalPath, LinkUse, Report};
pub use topology::Topology;
pub use trace::Trace;
