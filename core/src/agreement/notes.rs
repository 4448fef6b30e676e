use alloc::vec::Vec;

use crate::{Error, Rank, members::GroupId};

/// What a rank brings to an agreement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vote {
    /// The decision's flag is set if that of every rank that took part is.
    pub flag: bool,
    /// The name that it would give the survivors' group.
    pub name: GroupId,
}

/// What the survivors settle on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    /// See [`Vote::flag`].
    pub flag: bool,
    /// See [`Vote::name`].
    pub name: GroupId,
    /// The ranks that are no longer members, sorted.
    pub lost: Vec<Rank>,
}

impl Decision {
    /// The most ranks that one decision can drop, so that it fits in a frame.
    pub const MOST_LOST: usize = 1 << 15;

    /// Whether `rank` is still a member.
    pub fn keeps(&self, rank: Rank) -> bool {
        self.lost.binary_search(&rank).is_err()
    }
}

/// What a rank tells the leader of a ballot, and so promises to accept nothing from an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    /// See [`Vote::flag`].
    pub flag: bool,
    /// The last proposal that it accepted, and in which ballot.
    pub accepted: Option<(u64, Decision)>,
}

/// What ranks say to each other in an agreement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    /// The ballot that its sender is in or, with a decision, the one in which that was made.
    pub ballot: u64,
    /// Somebody's timeout has passed, so nobody is waited for long any more.
    pub is_hurried: bool,
    /// What it says.
    pub word: Word,
}

/// See [`Note`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    /// The leader asks for reports.
    Summons,
    /// See [`Report`].
    Report(Report),
    /// The leader proposes this to those that have reported, and to those that it keeps.
    Propose(Decision),
    /// The answer to that.
    Accept,
    /// It is settled.
    Decide(Decision),
    /// The leader has found too few ranks.
    GiveUp(Error),
}
