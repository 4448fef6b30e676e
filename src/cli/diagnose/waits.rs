//! Follows who waits for whom.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rankwise_core::Rank;
use rankwise_net::flight::{Group, Record, Wait};

use super::ranks::Ranks;

/// Ranks that are waited for in a group, and do not wait in it themselves.
pub struct Holdup {
    pub awaited: Ranks,
    pub waiters: Ranks,
}

/// Also returns the ranks that wait only for other waiters.
pub fn holdups(views: &[(Rank, &Group)]) -> (Vec<Holdup>, Ranks) {
    let waiters: BTreeSet<Rank> =
        views.iter().filter(|(_, group)| !group.waits.is_empty()).map(|&(rank, _)| rank).collect();
    let (mut by_awaited, mut in_turn) = (BTreeMap::<Rank, Ranks>::new(), Ranks::default());
    for &(rank, group) in views {
        let awaited = group.waits.iter().flat_map(|wait| &wait.ranks);
        if awaited.clone().next().is_some() && awaited.clone().all(|at| waiters.contains(at)) {
            in_turn.push(rank);
        }
        for &peer in awaited.filter(|peer| !waiters.contains(peer)) {
            by_awaited.entry(peer).or_default().push(rank);
        }
    }
    let mut by_waiters = BTreeMap::<Ranks, Ranks>::new();
    for (awaited, waiters) in by_awaited {
        by_waiters.entry(waiters).or_default().push(awaited);
    }
    let holdups = by_waiters.into_iter().map(|(waiters, awaited)| Holdup { awaited, waiters });
    (holdups.collect(), in_turn)
}

/// Ranks that each wait for the next, in any groups, starting with the lowest. Empty if there are none.
///
/// Ranks in one and the same call often wait for each other, and its plan is proved to end. So a
/// cycle counts only if one of them waits for a rank that is busy with something else.
pub fn cycle(records: &BTreeMap<Rank, Record>) -> Vec<Rank> {
    let mut awaited = BTreeMap::<Rank, BTreeSet<Rank>>::new();
    let mut waiting_in_vain = BTreeMap::<Rank, BTreeSet<Rank>>::new();
    for (&rank, record) in records {
        for (group, wait) in waits_of(record) {
            for (&peer, theirs) in wait.ranks.iter().filter_map(|at| records.get_key_value(at)) {
                let is_same = |(their_group, their): (&str, &Wait)| {
                    (their_group, their.call, &their.what) == (group, wait.call, &wait.what)
                };
                awaited.entry(rank).or_default().insert(peer);
                if wait.call.is_none() || !waits_of(theirs).any(is_same) {
                    waiting_in_vain.entry(peer).or_default().insert(rank);
                }
            }
        }
    }
    let found = waiting_in_vain.iter().find_map(|(&start, ends)| path(&awaited, start, ends));
    let mut cycle = found.unwrap_or_default();
    let lowest = (0..cycle.len()).min_by_key(|&place| cycle[place]);
    cycle.rotate_left(lowest.unwrap_or_default());
    cycle
}

fn waits_of(record: &Record) -> impl Iterator<Item = (&str, &Wait)> {
    record.groups.iter().flat_map(|group| group.waits.iter().map(|wait| (&*group.id, wait)))
}

/// A shortest one from `start` to any of `ends`.
fn path(
    awaited: &BTreeMap<Rank, BTreeSet<Rank>>,
    start: Rank,
    ends: &BTreeSet<Rank>,
) -> Option<Vec<Rank>> {
    let (mut came_from, mut queue) = (BTreeMap::from([(start, None)]), VecDeque::from([start]));
    while let Some(rank) = queue.pop_front() {
        if ends.contains(&rank) {
            let mut path: Vec<_> = std::iter::successors(Some(rank), |at| came_from[at]).collect();
            path.reverse();
            return Some(path);
        }
        for &peer in awaited.get(&rank).into_iter().flatten() {
            came_from.entry(peer).or_insert_with(|| {
                queue.push_back(peer);
                Some(rank)
            });
        }
    }
    None
}
