//! The operating system: sockets, descriptors, forks, exits and waiting.

mod deadline;
pub(crate) mod descriptors;
pub(crate) mod environment;
pub(crate) mod exit;
mod fork;
pub(crate) mod forking;
#[cfg_attr(not(target_os = "linux"), path = "no_introspection.rs")]
pub(crate) mod introspection;
pub(crate) mod network;
pub(crate) mod signals;
pub(crate) mod sockets;
pub(crate) mod sync;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
pub(crate) mod system;
mod waiting;

pub use self::exit::set_failure_check;
pub(crate) use self::{
    deadline::Deadline,
    exit::ExitHook,
    fork::{CloseOnFork, OriginProcess},
    network::{EVERYWHERE, Network},
    sockets::{BACKLOG, MOST_PENDING, is_cut_off, refusal, uninterrupted, would_block},
    waiting::{Waiting, spin_until},
};
