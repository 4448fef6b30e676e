//! Runs a whole job on one thread, in virtual time, with faults injected from a seed.
//!
//! Each layer uses only those before it: `topology`, `channel`, `trace`, `world`, `program`, `hunt`.

mod channel;
mod hunt;
mod program;
mod topology;
mod trace;
mod world;

pub use hunt::{Finding, Hunt, Hunted, Trial};
pub use program::{compute, now};
pub use topology::{Chance, Fault, LinkUse, Place, Topology};
pub use trace::Trace;
pub use world::{Cluster, CriticalPath, Deadlock, Payload, Report, Waiter};

/// What the checker of programs and the command share with the simulator.
#[doc(hidden)]
pub mod shared {
    pub use crate::{
        hunt::{HiddenPanics, Simulation, first_difference},
        program::Coroutines,
        world::{
            CallSite, Programs, Unreceived, WaitChain, Waits, Yield, at, name_group, name_message,
        },
    };
}
