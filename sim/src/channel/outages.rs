//! The faults that hold frames up until some time: partitions, clogs and frozen receivers.

use std::{
    collections::HashMap,
    ops::{Range, RangeInclusive},
    time::Duration,
};

use rankwise_core::Rank;

use super::rng::{Purpose, Rng};
use crate::topology::{Fault, NEVER, Time, time_of};

#[derive(Default)]
pub(crate) struct Outages {
    /// Frames from these ranks to the rest are held up, and unless it is one way those back.
    partitions: Vec<(RangeInclusive<Rank>, bool, Range<Time>)>,
    clogs: HashMap<Rank, Vec<Range<Time>>>,
    freezes: HashMap<Rank, Vec<Range<Time>>>,
    /// A newcomer is on the side of the rank that it replaces.
    pub replaced: HashMap<Rank, Rank>,
    /// One for each fault.
    periods: Vec<Range<Time>>,
}

impl Outages {
    pub fn new(faults: &[Fault], seed: u64, ranks: usize) -> Self {
        let period = |at, until: Option<Duration>| time_of(at)..until.map_or(NEVER, time_of);
        let (mut outages, mut rng) = (Self::default(), Rng::new(seed, Purpose::Clogs));
        for fault in faults {
            match *fault {
                Fault::Partition { first, last, one_way, at, until } => {
                    outages.partitions.push((first..=last, one_way, period(at, until)));
                    outages.periods.push(period(at, until));
                }
                Fault::Freeze { rank, at, until } => {
                    outages.freezes.entry(rank).or_default().push(period(at, until));
                    outages.periods.push(period(at, until));
                }
                Fault::Clog { at, until } => {
                    let Range { start, end } = period(at, Some(until));
                    let (half, surely) = ((end - start) / 2, rng.below(ranks));
                    for rank in 0..ranks {
                        let clog = start + rng.up_to(half)..end - rng.up_to(half);
                        if rng.one_in(2) || rank == surely {
                            outages.clogs.entry(rank).or_default().push(clog);
                        }
                    }
                    outages.periods.push(start..end);
                }
                _ => {}
            }
        }
        outages
    }

    /// When a frame can arrive that cannot `now`.
    #[inline]
    pub fn holds_until(&self, from: Rank, to: Rank, now: Time) -> Option<Time> {
        if self.periods.is_empty() {
            return None;
        }
        let [source, target] = [from, to].map(|rank| *self.replaced.get(&rank).unwrap_or(&rank));
        let partitions = self.partitions.iter().filter(move |(side, one_way, _)| {
            side.contains(&source) != side.contains(&target) && (side.contains(&source) || !one_way)
        });
        let of_ranks = [self.clogs.get(&from), self.clogs.get(&to), self.freezes.get(&to)];
        let periods =
            partitions.map(|(.., period)| period).chain(of_ranks.into_iter().flatten().flatten());
        first_gap(periods, now)
    }

    /// When a rank thaws that is frozen `now`.
    #[inline]
    pub fn frozen_until(&self, rank: Rank, now: Time) -> Option<Time> {
        if self.periods.is_empty() {
            return None;
        }
        first_gap(self.freezes.get(&rank)?.iter(), now)
    }

    /// Whether `rank` may have been held up at some time `during` this.
    pub fn disturb(&self, rank: Rank, during: Range<Time>) -> bool {
        let own = [self.clogs.get(&rank), self.freezes.get(&rank)].into_iter().flatten().flatten();
        let mut periods = self.partitions.iter().map(|(.., period)| period).chain(own);
        periods.any(|period| period.start <= during.end && during.start < period.end)
    }

    /// Whether an outage has ended at some time `during` this.
    pub fn end_within(&self, during: RangeInclusive<Time>) -> bool {
        self.periods.iter().any(|period| during.contains(&period.end))
    }

    /// When the last outage that ends at all does.
    pub fn last_end(&self) -> Time {
        self.periods.iter().map(|period| period.end).filter(|&end| end != NEVER).max().unwrap_or(0)
    }
}

/// The first time that none of `periods` covers, unless that is `now`. So frames that are held up by
/// overlapping outages are all released together, in their order.
fn first_gap<'a>(
    periods: impl Iterator<Item = &'a Range<Time>> + Clone,
    now: Time,
) -> Option<Time> {
    let covering_end =
        |time: &Time| periods.clone().find(|period| period.contains(time)).map(|period| period.end);
    std::iter::successors(covering_end(&now), covering_end).last()
}
