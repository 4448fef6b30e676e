//! Stopping a group, and going on without the ranks that are lost.

use super::Communicator;
use crate::{prelude::*, runtime::Command, wire::Decision};

/// What [`Communicator::agree`] has settled. Every rank that gets one gets the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Consensus {
    /// Whether every rank that took part passed `true`.
    pub flag: bool,
    /// The ranks that are dead, or were silent for too long, sorted.
    pub lost: Vec<usize>,
}

impl Communicator {
    /// Fails all that is unfinished in this group, and all later calls, on every rank.
    ///
    /// Any thread may call it at any time. The errors are [`ErrorKind::Aborted`], and name this rank.
    #[track_caller]
    pub fn abort(&self) {
        let rank = self.in_job(self.rank);
        self.fail(Error::new(ErrorKind::Aborted, [rank], format!("rank {rank} aborted")));
    }

    /// Settles with all surviving ranks on who is lost, and on whether all pass `true`.
    ///
    /// It works after a failure, and while more ranks die. See [`shrink`](Self::shrink) for who is lost.
    #[track_caller]
    pub fn agree(&self, flag: bool) -> Result<Consensus> {
        self.agree_on_bits(flag.into()).map(|(flags, lost)| Consensus { flag: flags == 1, lost })
    }

    /// The same for 64 flags at once. Returns those, and the lost.
    #[doc(hidden)]
    #[track_caller]
    pub fn agree_on_bits(&self, flags: u64) -> Result<(u64, Vec<usize>)> {
        self.decide(flags, false).map(|Decision { flags, lost, .. }| (flags, lost))
    }

    /// A new group of the surviving ranks, in their old order. They all call this, usually after an error.
    ///
    /// All that succeed get the same members. One that dies meanwhile may still be among them; then the
    /// new group fails in its turn, and can be shrunk again.
    ///
    /// A rank that may be alive, but does not call this within the timeout, is dropped only if more than
    /// half of the group do. It then gets an error, as do all ranks of a smaller part.
    #[track_caller]
    pub fn shrink(&self) -> Result<Self> {
        let decision = self.decide(1, true)?;
        let survivors: Vec<usize> = (0..self.size()).filter(|&rank| decision.keeps(rank)).collect();
        self.join_with(decision.name, &survivors)
    }

    #[track_caller]
    fn decide(&self, flags: u64, shrinks: bool) -> Result<Decision> {
        let (group, timeout) = (self.group(), self.options.timeout);
        self.driver().ask::<()>(Command::Agree { group, flags, shrinks, timeout })?;
        self.driver().ask(Command::Decision(group))
    }
}
