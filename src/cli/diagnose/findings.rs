//! Compares the ranks' records, group by group.

use std::{cmp::Reverse, collections::BTreeMap};

use rankwise_core::Rank;
use rankwise_net::flight::{Failure, Group};

use super::{folder::Folder, ranks::Ranks, waits, waits::Holdup};

pub struct Findings<'a> {
    pub no_record: Ranks,
    /// Those that any error names, in any group.
    pub at_fault: Ranks,
    /// Only those that have failed, or in which a rank waits or calls differ.
    pub groups: Vec<GroupFindings<'a>>,
    /// Each of these waits for the next, and the last for the first.
    pub cycle: Vec<Rank>,
}

pub struct GroupFindings<'a> {
    pub id: &'a str,
    /// What its lowest member that has named it calls it.
    pub name: Option<&'a str>,
    pub members: Ranks,
    /// Each rank's view of the group, in rank order.
    pub views: Vec<(Rank, &'a Group)>,
    /// One error of each kind and blame, and who got such a one.
    pub errors: Vec<(&'a Failure, Ranks)>,
    pub behind: Vec<Behind<'a>>,
    /// Who waits in what, by its call number, description and site.
    pub waiting: BTreeMap<(Option<u64>, &'a str, Option<&'a str>), Ranks>,
    pub holdups: Vec<Holdup>,
    /// The ranks that wait only for ranks which are waiting too.
    pub held_up_in_turn: Ranks,
    /// By call number, who called what, the largest set first.
    pub differences: Vec<(u64, Vec<(&'a str, Ranks)>)>,
}

/// Ranks that have not entered a call in which others are waiting.
pub struct Behind<'a> {
    pub ranks: Ranks,
    /// The first call that they have not entered, and what most others made of it.
    pub call: u64,
    pub what: Option<&'a str>,
}

impl<'a> Findings<'a> {
    pub fn of(folder: &'a Folder) -> Self {
        let mut views: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (&rank, record) in &folder.records {
            for group in &record.groups {
                views.entry(&group.id).or_default().push((rank, group));
            }
        }
        let mut no_record = Ranks::default();
        for rank in (0..folder.size).filter(|rank| !folder.records.contains_key(rank)) {
            no_record.push(rank);
        }
        let groups = views.into_values().map(GroupFindings::of).filter(|group| {
            !(group.errors.is_empty() && group.waiting.is_empty() && group.differences.is_empty())
        });
        let errors = folder.records.values().flat_map(|at| &at.groups).flat_map(|at| &at.error);
        let at_fault = errors.flat_map(|error| error.ranks.iter().copied()).collect();
        Self { no_record, at_fault, groups: groups.collect(), cycle: waits::cycle(&folder.records) }
    }
}

impl<'a> GroupFindings<'a> {
    fn of(views: Vec<(Rank, &'a Group)>) -> Self {
        let mut errors = BTreeMap::new();
        let mut waiting: BTreeMap<_, Ranks> = BTreeMap::new();
        let mut calls: BTreeMap<u64, BTreeMap<&str, Ranks>> = BTreeMap::new();
        for &(rank, group) in &views {
            if let Some(error) = &group.error {
                let key = (&error.kind, &error.ranks);
                errors.entry(key).or_insert((error, Ranks::default())).1.push(rank);
            }
            for wait in &group.waits {
                waiting
                    .entry((wait.call, &*wait.what, wait.site.as_deref()))
                    .or_default()
                    .push(rank);
            }
            for call in &group.last_calls {
                calls.entry(call.number).or_default().entry(&call.what).or_default().push(rank);
            }
        }
        let calls: BTreeMap<u64, Vec<_>> =
            calls.into_iter().map(|(number, camps)| (number, largest_first(camps))).collect();

        // Ranks that only send may run far ahead, so it is the oldest call waited in that counts.
        let stuck_call = waiting.keys().find_map(|&(call, ..)| call);
        let mut behind: BTreeMap<u64, Ranks> = BTreeMap::new();
        for (rank, group) in views.iter().filter(|(_, at)| Some(at.calls_made) <= stuck_call) {
            behind.entry(group.calls_made).or_default().push(*rank);
        }
        let behind = behind.into_iter().map(|(call, ranks)| Behind {
            ranks,
            call,
            what: calls.get(&call).map(|camps| camps[0].0),
        });

        let (holdups, held_up_in_turn) = waits::holdups(&views);
        let (_, first) = views[0];
        let listed = first.members.as_ref().map(|members| members.iter().copied().collect());
        Self {
            id: &first.id,
            name: views
                .iter()
                .find_map(|(_, group)| group.name.as_deref().filter(|name| !name.is_empty())),
            members: listed.unwrap_or_else(|| Ranks::below(first.size)),
            errors: largest_first(errors.into_values()),
            behind: behind.collect(),
            waiting,
            holdups,
            held_up_in_turn,
            differences: calls.into_iter().filter(|(_, camps)| camps.len() > 1).collect(),
            views,
        }
    }
}

fn largest_first<T>(sets: impl IntoIterator<Item = (T, Ranks)>) -> Vec<(T, Ranks)> {
    let mut sets = Vec::from_iter(sets);
    sets.sort_by_key(|(_, ranks)| Reverse(ranks.len()));
    sets
}
