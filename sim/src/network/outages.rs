//! The faults that hold frames up until some time: partitions, clogs and frozen receivers.

use std::{
    collections::HashMap,
    ops::{Range, RangeInclusive},
    time::Duration,
};

use rankwise_core::Rank;

use crate::{
    Fault,
    agenda::{NEVER, Time, time_of},
    dice::{Dice, Purpose},
};

#[derive(Default)]
pub(crate) struct Outages {
    /// Frames from these ranks to the rest are held up, and unless it is one way those back.
    partitions: Vec<(RangeInclusive<Rank>, bool, Range<Time>)>,
    clogs: HashMap<Rank, Vec<Range<Time>>>,
    freezes: HashMap<Rank, Vec<Range<Time>>>,
    /// One for each fault.
    periods: Vec<Range<Time>>,
}

impl Outages {
    pub fn new(faults: &[Fault], seed: u64, ranks: usize) -> Self {
        let period = |at, until: Option<Duration>| time_of(at)..until.map_or(NEVER, time_of);
        let (mut outages, mut dice) = (Self::default(), Dice::new(seed, Purpose::Clogs));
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
                    let (half, surely) = ((end - start) / 2, dice.below(ranks));
                    for rank in 0..ranks {
                        let clog = start + dice.up_to(half)..end - dice.up_to(half);
                        if dice.one_in(2) || rank == surely {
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

    /// When to try again, for a frame that cannot arrive `now`.
    #[inline]
    pub fn holds_until(&self, from: Rank, to: Rank, now: Time) -> Option<Time> {
        if self.periods.is_empty() {
            return None;
        }
        let partitions = self.partitions.iter().filter(|(side, one_way, _)| {
            side.contains(&from) != side.contains(&to) && (side.contains(&from) || !one_way)
        });
        let of_ranks = [self.clogs.get(&from), self.clogs.get(&to), self.freezes.get(&to)];
        let periods =
            partitions.map(|(.., period)| period).chain(of_ranks.into_iter().flatten().flatten());
        latest_end(periods, now)
    }

    /// When to look again, at a rank that is frozen `now`.
    #[inline]
    pub fn frozen_until(&self, rank: Rank, now: Time) -> Option<Time> {
        if self.periods.is_empty() {
            return None;
        }
        latest_end(self.freezes.get(&rank)?.iter(), now)
    }

    /// Whether `rank` may have been held up at some time `during` this.
    pub fn disturb(&self, rank: Rank, during: Range<Time>) -> bool {
        let own = [self.clogs.get(&rank), self.freezes.get(&rank)].into_iter().flatten().flatten();
        let mut periods = self.partitions.iter().map(|(.., period)| period).chain(own);
        periods.any(|period| period.start <= during.end && during.start < period.end)
    }

    /// When the last outage that ends at all does.
    pub fn last_end(&self) -> Time {
        self.periods.iter().map(|period| period.end).filter(|&end| end != NEVER).max().unwrap_or(0)
    }
}

fn latest_end<'a>(periods: impl Iterator<Item = &'a Range<Time>>, now: Time) -> Option<Time> {
    periods.filter(|period| period.contains(&now)).map(|period| period.end).max()
}
