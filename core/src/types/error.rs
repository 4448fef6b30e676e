//! The one error type of every call.

use serde::{Deserialize, Serialize};

use crate::prelude::*;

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
    /// A rank called [`abort`](crate::api::Communicator::abort).
    Aborted,
    /// Ranks wait for each other, and none can go on. Only a job that looks for deadlocks gives this.
    Deadlock,
}

/// Why a call failed, and which ranks are at fault.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug, derive_more::Display)]
#[display("{}{}", _0.group.as_ref().map_or("", |group| &group.heading), _0.message)]
// `fn main() -> Result<()>` prints this form, so it has to read well too.
#[debug("{:?}: {self}", _0.kind)]
pub struct Error(Arc<Details>);

impl core::error::Error for Error {}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
struct Details {
    #[serde(with = "super::by_number")]
    kind: ErrorKind,
    job_ranks: Vec<Rank>,
    /// The ranks in it have the job's numbers, so it holds in any group.
    message: String,
    /// `None` where a group would add nothing.
    group: Option<InGroup>,
}

/// What the group that has failed adds to an error.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
struct InGroup {
    ranks: Vec<Rank>,
    /// Goes before the message.
    heading: String,
}

impl Error {
    /// `ranks` and those in `message` have the job's numbers.
    #[doc(hidden)]
    #[cold]
    pub fn new(
        kind: ErrorKind,
        ranks: impl IntoIterator<Item = Rank>,
        message: impl Into<String>,
    ) -> Self {
        let (job_ranks, message) = (distinct(ranks), message.into());
        Self(Arc::new(Details { kind, job_ranks, message, group: None }))
    }

    /// The same error as that of a group, in place of any other group's.
    #[doc(hidden)]
    #[cold]
    pub fn in_group(&self, members: &Members, name: Option<&str>) -> Self {
        let Details { kind, job_ranks, .. } = &*self.0;
        let ranks = distinct(job_ranks.iter().filter_map(|&rank| members.in_group(rank)));
        let numbering = match members.is_renumbered() && *kind != ErrorKind::InvalidArgument {
            true => " (ranks have their numbers in the whole job)",
            false => "",
        };
        let heading = match name.filter(|name| !name.is_empty()) {
            Some(name) => format!("in group {name:?}{numbering}: "),
            None if numbering.is_empty() => String::new(),
            None => format!("in a group of {}{numbering}: ", members.size()),
        };
        let group =
            (!heading.is_empty() || ranks != *job_ranks).then_some(InGroup { ranks, heading });
        Self(Arc::new(Details { group, ..(*self.0).clone() }))
    }

    /// The same error with another message.
    pub(crate) fn reworded(&self, message: String) -> Self {
        Self(Arc::new(Details { message, ..(*self.0).clone() }))
    }

    /// The message, without its group.
    #[doc(hidden)]
    pub fn message(&self) -> &str {
        &self.0.message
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

    /// The ranks at fault by their numbers in the group that has failed, sorted. Empty if the fault is
    /// no member's.
    pub fn ranks(&self) -> &[Rank] {
        self.0.group.as_ref().map_or(&self.0.job_ranks, |group| &group.ranks)
    }

    /// The ranks at fault by their numbers in the whole job, as the message has them, sorted.
    ///
    /// Unlike [`ranks`](Self::ranks) it includes those that are not members of the group, but have
    /// held one up.
    pub fn job_ranks(&self) -> &[Rank] {
        &self.0.job_ranks
    }
}

/// Encodes all of an error from outside, so that `serde` is no part of the API.
#[derive(Deserialize, Serialize)]
#[serde(remote = "Error")]
pub(crate) struct WholeError(Arc<Details>);

/// Sorted, and each once.
pub(crate) fn distinct(ranks: impl IntoIterator<Item = Rank>) -> Vec<Rank> {
    let mut ranks: Vec<Rank> = ranks.into_iter().collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}
