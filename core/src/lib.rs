//! The pure heart of rankwise. Users depend on the `rankwise` crate, which re-exports the stable
//! part of this one; the rest joins our own crates and may change in any release.
//!
//! Nothing here does I/O, reads a clock, starts a thread or draws a random number. A call goes
//! down through these layers:
//!
//! 1. [`Communicator`] checks the arguments and picks one of the [`algorithms`].
//! 2. That algorithm's planner writes this rank's [`schedule`].
//! 3. The [`endpoint`] runs the schedule slice by slice and exchanges [`frame`]s with its peers.
//! 4. A [`driver`] carries out the endpoint's actions, usually on [`host`] memory.

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod agreement;
pub mod algorithms;
pub mod buffer;
pub mod call;
mod collective;
mod communicator;
pub mod driver;
pub mod endpoint;
mod error;
pub mod frame;
pub mod handshake;
pub mod host;
pub mod letter;
pub mod mailbox;
pub mod members;
pub mod op;
pub mod schedule;
#[cfg(feature = "settings")]
pub mod settings;
mod strided;
pub mod wire;

pub use collective::Collective;
pub use communicator::{Communicator, Consensus, Intercommunicator, Request, raw};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use letter::{ANY_PEER, ANY_TAG, Status};
pub use strided::{Strided, StridedMut};

/// A process's number within its group, counted from zero.
pub type Rank = usize;

/// The most ranks that one job may have.
pub const MAX_RANKS: usize = 1 << 24;
