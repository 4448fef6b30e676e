//! The one error type of every call.

use alloc::{format, string::String, sync::Arc, vec::Vec};
use core::fmt;

use crate::Rank;

/// The result of a rankwise call.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting of this rank is wrong.
    InvalidArgument,
    /// Ranks disagree about a call, or about the job.
    Mismatch,
    /// A rank died, or left while it was still needed.
    PeerLost,
    /// A rank stayed silent for longer than the timeout.
    Timeout,
    /// A peer sent something that no rankwise of this version sends, or it was corrupted on the way.
    Protocol,
    /// The operating system refused a socket, an address or memory.
    Io,
    /// A rank called [`abort`](crate::Communicator::abort).
    Aborted,
}

/// Why a call failed, and which ranks are at fault.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Error(Arc<Details>);

#[derive(PartialEq, Eq, Hash)]
struct Details {
    kind: ErrorKind,
    ranks: Vec<Rank>,
    message: String,
}

impl Error {
    #[doc(hidden)]
    #[cold]
    pub fn new(
        kind: ErrorKind,
        ranks: impl IntoIterator<Item = Rank>,
        message: impl Into<String>,
    ) -> Self {
        let mut ranks: Vec<Rank> = ranks.into_iter().collect();
        ranks.sort_unstable();
        ranks.dedup();
        Self(Arc::new(Details { kind, ranks, message: message.into() }))
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, [], message)
    }

    /// Names ranks in a message: "rank 3", "ranks 1, 2", or the first few of many.
    #[doc(hidden)]
    pub fn name_ranks(ranks: &[Rank]) -> String {
        const SHOWN: usize = 8;
        let numbers: Vec<String> = ranks.iter().take(SHOWN).map(|rank| format!("{rank}")).collect();
        match ranks.len() {
            1 => format!("rank {}", ranks[0]),
            0..=SHOWN => format!("ranks {}", numbers.join(", ")),
            all => format!("ranks {} and {} more", numbers.join(", "), all - SHOWN),
        }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The ranks at fault, sorted. Empty if the fault is no peer's.
    pub fn ranks(&self) -> &[Rank] {
        &self.0.ranks
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `fn main() -> Result<()>` prints this form, so it has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl core::error::Error for Error {}
