//! How ranks prove to each other that they belong to one job. Nonces are passed in.
//!
//! To join, a [`Client`] talks to a [`Server`] on rank 0:
//!
//! | from | message | what the other side checks |
//! |---|---|---|
//! | client | hello: version, job, listener, its [`Claim`], a nonce | version, listener and job |
//! | rank 0 | challenge: version, a nonce | version |
//! | client | proof: a MAC of both messages | the token; then the [`Roster`] checks rank and size |
//! | rank 0 | admission: its own MAC of both | the token |
//! | rank 0 | the [`Verdict`], once all have come, and its MAC | length, then MAC |
//!
//! A newcomer talks in the same way to a member of a running job.
//!
//! The client proves first, so that dialling rank 0 yields nothing to guess a token against. Links
//! made later are opened by a [`LinkHandshake`](crate::channel::LinkHandshake).

mod client;
mod fields;
mod roster;
mod server;

use std::net::SocketAddr;

use rankwise_core::{Error, Rank, types::GroupId, wire};
use serde::{Deserialize, Serialize};

pub(crate) use self::fields::MAGIC;
pub use self::{client::Client, roster::Roster, server::Server};
use crate::channel::{Locality, Nonce};

/// What a client says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Claim {
    pub rank: Rank,
    /// How many ranks it takes the job to have. A newcomer says 0.
    pub size: usize,
    /// Where it listens for links. An unspecified address stands for rank 0's host.
    pub address: SocketAddr,
    pub locality: Locality,
    /// How much longer it waits, so that rank 0 can tell it who is missing before it gives up.
    pub patience_ms: u64,
}

/// Rank 0's last word to a client.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Verdict {
    /// All ranks have come.
    Welcome {
        /// Drawn afresh for each job, so that nothing said in another is valid in this one.
        nonce: Nonce,
        /// Each rank's [`Claim::address`].
        addresses: Vec<SocketAddr>,
        /// Each rank's [`Claim::locality`].
        localities: Vec<Locality>,
    },
    /// The job cannot start, or cannot take this newcomer.
    Refusal(#[serde(with = "wire::error_fields")] Error),
    /// The members of a running job have admitted a newcomer. The first three are as in a welcome.
    Admission {
        nonce: Nonce,
        addresses: Vec<SocketAddr>,
        localities: Vec<Locality>,
        placement: Placement,
    },
}

/// Where a newcomer belongs. Ranks have the job's numbers.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Placement {
    pub rank: Rank,
    pub group: GroupId,
    pub members: Vec<Rank>,
}

/// Why the other side is no part of this job. Nothing vouches for it, so it never fails rank 0.
/// Its text completes "the other side ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Rejection {
    #[display("is no rank of this job")]
    Stranger,
    #[display("speaks protocol {_0}, but this build speaks {}", wire::VERSION)]
    Version(u32),
    /// The client looked for a rank 0 that had this port before.
    #[display("belongs to another job, or to another start of this one")]
    Listener,
    #[display("belongs to another job; each job needs its own port, and one RANKWISE_JOB")]
    Job,
    /// Or else a proof is forged.
    #[display("has a different RANKWISE_TOKEN")]
    Token,
    #[display("encrypts, while this side does not; set RANKWISE_ENCRYPT on all ranks or on none")]
    Encrypted,
    #[display(
        "does not encrypt, while this side does; set RANKWISE_ENCRYPT on all ranks or on none"
    )]
    Unencrypted,
}
