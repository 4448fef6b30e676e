//! How ranks prove to each other that they belong to one job. Nonces are passed in.
//!
//! To join, a [`Guest`] talks to a [`Doorkeeper`] on rank 0:
//!
//! | from | message | what the other side checks |
//! |---|---|---|
//! | guest | hello: version, job, door, its [`Claim`], a nonce | version, door and job |
//! | rank 0 | challenge: version, a nonce | version |
//! | guest | proof: a MAC of both messages | the token; then the [`Roll`] checks rank and size |
//! | rank 0 | admission: its own MAC of both | the token |
//! | rank 0 | the [`Verdict`], once all have come, and its MAC | length, then MAC |
//!
//! The guest proves first, so that dialling rank 0 yields nothing to guess a token against. Links
//! made later are opened by a [`Greeter`].

mod doorkeeper;
mod fields;
mod greeter;
mod guest;
mod keys;
mod roll;

use alloc::vec::Vec;
use core::{fmt, net::SocketAddr};

pub use doorkeeper::Doorkeeper;
pub use greeter::{Answer, Greeter, Greeting};
pub use guest::Guest;
pub use keys::{Key, Nonce, Pass};
pub use roll::Roll;

use crate::{Error, Rank};

/// What a guest says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Its rank.
    pub rank: Rank,
    /// How many ranks it takes the job to have.
    pub size: usize,
    /// Where it listens for links. An unspecified address stands for rank 0's host.
    pub address: SocketAddr,
    /// See [`Home`].
    pub home: Home,
    /// How much longer it waits, so that rank 0 can tell it who is missing before it gives up.
    pub patience_ms: u64,
}

/// What every rank learns of every other: with whom it can share memory, and how it is tuned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Home {
    /// The same for ranks that can, or 0 for one that shares with none.
    pub host: u64,
    /// Names the socket to which they bring their rings.
    pub door: u64,
    /// The [digest](crate::algorithms::Tuning::digest) of its tuning table.
    pub tuning: u64,
}

/// Rank 0's last word to a guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// All ranks have come.
    Welcome {
        /// Drawn afresh for each job, so that nothing said in another is valid in this one.
        nonce: Nonce,
        /// Each rank's [`Claim::address`].
        addresses: Vec<SocketAddr>,
        /// Each rank's [`Claim::home`].
        homes: Vec<Home>,
    },
    /// The job cannot start.
    Refusal(Error),
}

/// Why the other side is no part of this job. Nothing vouches for it, so it never fails rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It said what no rank says.
    Stranger,
    /// It speaks this other version of the protocol.
    Version(u32),
    /// The guest looked for a rank 0 that had this port before.
    Door,
    /// The job ids differ.
    Job,
    /// The tokens differ, or a proof is forged.
    Token,
}

/// Completes "the other side ...".
impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stranger => f.write_str("is no rank of this job"),
            Self::Version(theirs) => {
                write!(
                    f,
                    "speaks protocol {theirs}, but this build speaks {}",
                    crate::wire::VERSION
                )
            }
            Self::Door => f.write_str("belongs to another job, or to another start of this one"),
            Self::Job => f.write_str(
                "belongs to another job; each job needs its own port, and one RANKWISE_JOB",
            ),
            Self::Token => f.write_str("has a different RANKWISE_TOKEN"),
        }
    }
}
