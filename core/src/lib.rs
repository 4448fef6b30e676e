//! The pure heart of rankwise. Users depend on the `rankwise` crate, which re-exports the stable
//! part of this one; the rest joins our own crates and may change in any release.
//!
//! Nothing here does I/O, reads a clock, starts a thread or draws a random number. Each layer uses
//! only those before it: [`types`], [`plan`], [`wire`], [`proto`], [`runtime`], [`api`].

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod api;
pub mod plan;
#[allow(missing_docs)]
pub mod proto;
#[allow(missing_docs)]
pub mod runtime;
#[allow(missing_docs)]
pub mod types;
#[allow(missing_docs)]
pub mod wire;

/// The names that nearly every file uses.
mod prelude {
    pub use alloc::{
        boxed::Box,
        collections::{BTreeMap, BTreeSet, VecDeque},
        format,
        string::String,
        sync::Arc,
        vec,
        vec::Vec,
    };
    pub use core::{fmt, ops::Range, time::Duration};

    pub use crate::{MAX_RANKS, Rank, types::*};
}

pub use api::{Communicator, Consensus, Intercommunicator, Request, Scope};
pub use half::{bf16, f16};
pub use types::{
    ANY_PEER, ANY_TAG, Collective, Datatype, DisjointView, Error, ErrorKind, Result, Status,
    Strided, StridedMut, View, f8e4m3, f8e5m2, op,
};

/// A process's number within its group, counted from zero.
pub type Rank = usize;

/// The most ranks that one job may have.
pub const MAX_RANKS: usize = 1 << 24;
