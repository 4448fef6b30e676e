use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// What a rank brings to an agreement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vote {
    /// A bit of the decision's is set if that of every rank that took part is.
    pub flags: u64,
    /// Whether it is for `shrink`, which wants the survivors' group, and not for `agree`.
    pub shrinks: bool,
    /// The name that it would give the survivors' group.
    pub name: GroupId,
}

/// What the survivors settle on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Decision {
    pub flags: u64,
    pub name: GroupId,
    /// The ranks that are no longer members, sorted.
    pub lost: Vec<Rank>,
    /// If some ranks shrink and others do not, the first of the fewer, or of all on a tie.
    pub mismatched: Vec<Rank>,
}

impl Decision {
    /// The most ranks that one decision can drop, so that it fits in a frame.
    pub const MOST_LOST: usize = 1 << 15;

    pub fn keeps(&self, rank: Rank) -> bool {
        self.lost.binary_search(&rank).is_err()
    }
}

/// What a rank tells the leader of a ballot, and so promises to accept nothing from an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Report {
    pub flags: u64,
    pub shrinks: bool,
    /// The last proposal that it accepted, and in which ballot.
    pub accepted: Option<(u64, Decision)>,
}

/// What ranks say to each other in an agreement.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Note {
    /// The ballot that its sender is in or, with a decision, the one in which that was made.
    pub ballot: u64,
    /// Somebody's timeout has passed, so nobody is waited for long any more.
    pub is_hurried: bool,
    pub word: Word,
}

/// See [`Note`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Word {
    /// The leader asks for reports.
    Query,
    Report(Report),
    /// The leader proposes this to those that have reported, and to those that it keeps.
    Propose(Decision),
    /// The answer to that.
    Accept,
    /// It is settled.
    Decide(Decision),
    /// The leader has found too few ranks.
    GiveUp(#[serde(with = "super::codec::error_fields")] Error),
}
