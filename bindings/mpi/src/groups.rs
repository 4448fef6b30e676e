//! Ordered sets of the job's ranks.

use std::sync::LazyLock;

use rankwise_core::{MAX_RANKS, types::Members};

use crate::{handles::object, prelude::*};

#[derive(Default)]
pub struct Group(Members);

impl Object for Group {
    object!(Group, "group", MPI_GROUP_NULL, MPI_ERR_GROUP);

    fn predefined(handle: c_int) -> Option<&'static Arc<Self>> {
        static EMPTY: LazyLock<Arc<Group>> = LazyLock::new(Arc::default);
        (handle == MPI_GROUP_EMPTY).then(|| &*EMPTY)
    }
}

impl Group {
    pub fn of(job_ranks: impl IntoIterator<Item = usize>) -> Self {
        Self(Members::all(MAX_RANKS).select(job_ranks))
    }

    pub fn size(&self) -> usize {
        self.0.size()
    }

    pub fn job_ranks(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size()).map(|member| self.0.in_job(member))
    }

    pub fn rank_of(&self, job_rank: usize) -> Option<usize> {
        self.0.in_group(job_rank)
    }

    pub fn own_rank(&self) -> Option<usize> {
        self.rank_of(world::job().rank())
    }

    pub fn has(&self, job_rank: usize) -> bool {
        self.rank_of(job_rank).is_some()
    }

    /// `MPI_IDENT`, `MPI_SIMILAR` or `MPI_UNEQUAL`, which grow in this order.
    pub fn compare(&self, other: &Self) -> c_int {
        match self.size() == other.size() && self.job_ranks().all(|rank| other.has(rank)) {
            true if self.0 == other.0 => MPI_IDENT,
            true => MPI_SIMILAR,
            false => MPI_UNEQUAL,
        }
    }

    /// Like [`Object::publish`], but an empty one is `MPI_GROUP_EMPTY`.
    pub fn hand_out(self, handle: Out<c_int>) -> Result<()> {
        if self.size() == 0 { handle.set(MPI_GROUP_EMPTY) } else { self.publish(handle) }
    }

    pub fn job_rank(&self, rank: c_int) -> Result<usize> {
        ensure!(
            (rank as usize) < self.size(),
            MPI_ERR_RANK,
            "{rank} is not one of the {} ranks",
            self.size()
        );
        Ok(self.0.in_job(rank as usize))
    }

    /// It stops at the first rank that is wrong, so there may be any number.
    fn including(&self, ranks: impl IntoIterator<Item = c_int>) -> Result<Self> {
        let mut is_listed = vec![false; self.size()];
        let check = |rank: c_int| {
            let job_rank = self.job_rank(rank)?;
            let is_repeated = std::mem::replace(&mut is_listed[rank as usize], true);
            ensure!(!is_repeated, MPI_ERR_RANK, "rank {rank} is listed twice");
            Ok(job_rank)
        };
        ranks.into_iter().map(check).collect::<Result<Vec<_>>>().map(Self::of)
    }

    fn including_ranges(&self, count: c_int, ranges: Array<c_int>) -> Result<Self> {
        let numbers = ranges.read(3 * length(count)?)?;
        let (ranges, _) = numbers.as_chunks();
        let lengths = ranges.iter().map(|&[first, last, stride]: &[c_int; 3]| {
            let span = i64::from(last) - i64::from(first);
            let is_range = stride != 0 && span * i64::from(stride) >= 0;
            ensure!(is_range, MPI_ERR_ARG, "steps of {stride} do not lead from {first} to {last}");
            Ok((0..=span / i64::from(stride)).map(move |step| first + step as c_int * stride))
        });
        self.including(lengths.collect::<Result<Vec<_>>>()?.into_iter().flatten())
    }

    fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> {
        self.job_ranks().filter(|&rank| !other.has(rank))
    }
}

pub fn length(count: c_int) -> Result<usize> {
    ensure!(count >= 0, MPI_ERR_ARG, "the length of an array is negative: {count}");
    Ok(count as usize)
}

pub fn group_size(group: Ref<Group>, size: Out<c_int>) -> Result<()> {
    size.set_number(Some(group.size()))
}

pub fn group_rank(group: Ref<Group>, rank: Out<c_int>) -> Result<()> {
    rank.set_number(group.own_rank())
}

pub fn group_compare(first: Ref<Group>, second: Ref<Group>, result: Out<c_int>) -> Result<()> {
    result.set(first.compare(&second))
}

pub fn group_translate_ranks(
    from: Ref<Group>,
    count: c_int,
    ranks: Array<c_int>,
    to: Ref<Group>,
    results: Array<c_int>,
) -> Result<()> {
    ranks.read(length(count)?)?.into_iter().enumerate().try_for_each(|(index, rank)| match rank {
        MPI_PROC_NULL => results.at(index)?.set(rank),
        _ => results.at(index)?.set_number(to.rank_of(from.job_rank(rank)?)),
    })
}

pub fn group_union(first: Ref<Group>, second: Ref<Group>, result: Out<c_int>) -> Result<()> {
    Group::of(first.job_ranks().chain(second.without(&first))).hand_out(result)
}

pub fn group_intersection(first: Ref<Group>, second: Ref<Group>, result: Out<c_int>) -> Result<()> {
    Group::of(first.job_ranks().filter(|&rank| second.has(rank))).hand_out(result)
}

pub fn group_difference(first: Ref<Group>, second: Ref<Group>, result: Out<c_int>) -> Result<()> {
    Group::of(first.without(&second)).hand_out(result)
}

pub fn group_incl(
    group: Ref<Group>,
    count: c_int,
    ranks: Array<c_int>,
    result: Out<c_int>,
) -> Result<()> {
    group.including(ranks.read(length(count)?)?)?.hand_out(result)
}

pub fn group_excl(
    group: Ref<Group>,
    count: c_int,
    ranks: Array<c_int>,
    result: Out<c_int>,
) -> Result<()> {
    Group::of(group.without(&group.including(ranks.read(length(count)?)?)?)).hand_out(result)
}

pub fn group_range_incl(
    group: Ref<Group>,
    count: c_int,
    ranges: Array<c_int>,
    result: Out<c_int>,
) -> Result<()> {
    group.including_ranges(count, ranges)?.hand_out(result)
}

pub fn group_range_excl(
    group: Ref<Group>,
    count: c_int,
    ranges: Array<c_int>,
    result: Out<c_int>,
) -> Result<()> {
    Group::of(group.without(&group.including_ranges(count, ranges)?)).hand_out(result)
}

pub fn group_free(group: Out<c_int>) -> Result<()> {
    // It may have come from `hand_out`.
    if group.get() == MPI_GROUP_EMPTY { group.set(MPI_GROUP_NULL) } else { Group::free(group) }
}
