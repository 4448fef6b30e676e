//! How a process finds its job and joins it.

#[allow(missing_docs)]
mod handshake;
mod joining;
mod launchers;
mod rendezvous;
mod store;

pub use self::{
    handshake::{Claim, Client, Placement, Rejection, Roster, Server, Verdict},
    store::Store,
};
pub(crate) use self::{
    joining::{Joined, Joining, PORT_RANGE, is_port_range},
    launchers::{Launcher, RankId},
    rendezvous::Admissions,
};
