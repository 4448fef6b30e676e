//! Who is in a group, and how frames name it.

use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// Names a group, the same on all its members.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
pub struct GroupId(pub u64);

impl GroupId {
    /// All ranks of the job.
    pub const WORLD: Self = Self(0);

    /// One that no rank proposes, made of the lower 63 bits of `number`.
    pub fn numbered(number: u64) -> Self {
        Self(1 << 63 | number)
    }

    /// The `nth` name that `rank` of the job proposes, from 1. No other rank proposes the same.
    pub fn proposed_by(rank: Rank, nth: u64) -> Self {
        Self(nth << MAX_RANKS.ilog2() | rank as u64)
    }
}

/// The ranks of the job that make up a group, in the group's order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Members {
    size: usize,
    /// `None` where every member keeps its number.
    table: Option<Arc<Table>>,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
struct Table {
    in_job: Vec<u32>,
    /// The group's numbers, sorted by the job's.
    by_job_rank: Vec<u32>,
}

impl Members {
    /// The first `size` ranks of the job.
    pub fn all(size: usize) -> Self {
        Self { size, table: None }
    }

    /// A group of these members, which must be distinct, in this order.
    pub fn select(&self, ranks: impl IntoIterator<Item = Rank>) -> Self {
        let in_job: Vec<u32> = ranks.into_iter().map(|rank| self.in_job(rank) as u32).collect();
        let mut by_job_rank: Vec<u32> = (0..in_job.len() as u32).collect();
        if in_job == by_job_rank {
            return Self::all(in_job.len());
        }
        by_job_rank.sort_unstable_by_key(|&rank| in_job[rank as usize]);
        Self { size: in_job.len(), table: Some(Arc::new(Table { in_job, by_job_rank })) }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether any member has another number here than in the job.
    pub fn is_renumbered(&self) -> bool {
        self.table.is_some()
    }

    /// The job's number for a member.
    #[inline(always)]
    pub fn in_job(&self, member: Rank) -> Rank {
        self.table.as_ref().map_or(member, |table| table.in_job[member] as Rank)
    }

    /// The job's numbers for some members, sorted.
    pub fn all_in_job(&self, members: impl IntoIterator<Item = Rank>) -> Vec<Rank> {
        distinct(members.into_iter().map(|member| self.in_job(member)))
    }

    /// The group's number for a rank of the job, if that is a member.
    #[inline(always)]
    pub fn in_group(&self, rank: Rank) -> Option<Rank> {
        let Some(table) = &self.table else { return (rank < self.size).then_some(rank) };
        table.find(rank)
    }
}

impl Table {
    fn find(&self, rank: Rank) -> Option<Rank> {
        let job_rank = |member: &u32| self.in_job[*member as usize] as Rank;
        let index = self.by_job_rank.binary_search_by_key(&rank, job_rank).ok()?;
        Some(self.by_job_rank[index] as Rank)
    }
}
