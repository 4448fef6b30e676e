//! Where recordings have lost their beginnings, finds for each group and each pair of ranks a point that all have.

use std::collections::HashMap;

use rankwise_core::{
    Rank,
    runtime::{Detached, DetachedRequest},
    types::{GroupId, Members, MessageOp, Tag},
};
use rankwise_net::recording::format::{Group, Messages};

use super::history::{Direction, Ending, History, Request, Step};

/// Nothing is kept.
const NEVER: u64 = u64::MAX;

pub struct Alignment<'a> {
    histories: &'a [History],
    /// The groups that each rank is in at its start, or joins later.
    groups: Vec<HashMap<GroupId, &'a Members>>,
    calls: HashMap<GroupId, Lost>,
    /// For a group, a sender and a receiver, how many messages are left out.
    messages: HashMap<(GroupId, [Rank; 2]), u64>,
}

/// How many of a group's are left out.
#[derive(Clone, Copy, Default)]
struct Lost {
    calls: u64,
    agreements: u64,
}

impl<'a> Alignment<'a> {
    pub fn new(histories: &'a [History]) -> Self {
        let groups = histories.iter().map(|history| {
            let joined = history.steps.iter().filter_map(|step| match step {
                Step::Other(command, ..) if let Detached::Join(id, members) = &**command => {
                    Some((*id, members))
                }
                _ => None,
            });
            history
                .start
                .groups
                .iter()
                .map(|(&id, group)| (id, &group.members))
                .chain(joined)
                .collect()
        });
        Self {
            histories,
            groups: groups.collect(),
            calls: HashMap::new(),
            messages: HashMap::new(),
        }
    }

    /// For each request of `rank`, whether it is replayed.
    pub fn kept_requests(&mut self, rank: Rank) -> Vec<bool> {
        let (requests, mut set_aside) = (&self.histories[rank].requests, HashMap::new());
        let is_kept = |request: &Request| {
            let is_kept = match request.detached {
                DetachedRequest::Message(group, MessageOp::Receive { filter, .. })
                    if let Some(tag) = filter.tag.filter(|&tag| tag >= Tag::matched(0)) =>
                {
                    set_aside.get(&(group, tag)) == Some(&true)
                }
                _ => self.keeps(rank, request),
            };
            if let DetachedRequest::Message(group, MessageOp::MatchedProbe(_, tag)) =
                request.detached
            {
                set_aside.insert((group, tag), is_kept);
            }
            is_kept
        };
        requests.iter().map(is_kept).collect()
    }

    /// The same for a command that has `number` of its kind before it.
    pub fn keeps_other(&mut self, rank: Rank, command: &Detached, number: u64) -> bool {
        match *command {
            Detached::Skip(group, _) => number >= self.lost(rank, group).calls,
            Detached::Agree { group, .. } => number >= self.lost(rank, group).agreements,
            _ => true,
        }
    }

    fn keeps(&mut self, rank: Rank, request: &Request) -> bool {
        let lost = match (&request.detached, request.route()) {
            _ if request.ending == Ending::Cancelled => return false,
            (&DetachedRequest::Call(group, _), _) => self.lost(rank, group).calls,
            (_, Some((group, peer, direction))) => self.lost_messages(rank, group, peer, direction),
            (_, None) => 0,
        };
        let is_open_receive =
            request.route().is_some_and(|(.., direction)| direction == Direction::Received)
                && request.ending != Ending::Completed;
        match request.number {
            Some(number) if number >= lost => true,
            _ if is_open_receive && lost != NEVER => true,
            // A wait that could never end, whatever has been lost.
            _ => lost == 0 || request.ending == Ending::Awaited && !self.was_met(rank, request),
        }
    }

    /// Whether the peer's recording shows that a send which was left out has been received.
    fn was_met(&mut self, rank: Rank, request: &Request) -> bool {
        request.route().is_some_and(|(group, peer, direction)| {
            direction == Direction::Sent
                && self.lost_messages(rank, group, peer, direction) != NEVER
        })
    }

    /// What `rank` had done in a group at its start. `None` if it has forgotten the whole group.
    fn start_of(&self, rank: Rank, id: GroupId) -> Option<Option<&'a Group>> {
        let start = &self.histories[rank].start;
        (start.lap == 0 || self.groups[rank].contains_key(&id)).then(|| start.groups.get(&id))
    }

    fn lost(&mut self, rank: Rank, id: GroupId) -> Lost {
        if let Some(&lost) = self.calls.get(&id) {
            return lost;
        }
        let members =
            self.groups[rank].get(&id).map(|members| members.all_in_job(0..members.size()));
        let mut lost = Lost::default();
        for member in members.into_iter().flatten() {
            let (calls, agreements) = match self.start_of(member, id) {
                Some(group) => group.map_or((0, 0), |group| (group.calls, group.agreements)),
                None => (NEVER, NEVER),
            };
            lost =
                Lost { calls: lost.calls.max(calls), agreements: lost.agreements.max(agreements) };
        }
        *self.calls.entry(id).or_insert(lost)
    }

    fn lost_messages(&mut self, rank: Rank, id: GroupId, peer: Rank, direction: Direction) -> u64 {
        let Some(&members) = self.groups[rank].get(&id) else { return NEVER };
        let own = members.in_group(rank).unwrap_or(0);
        let [from, to] = if direction == Direction::Sent { [own, peer] } else { [peer, own] };
        if let Some(&lost) = self.messages.get(&(id, [from, to])) {
            return lost;
        }
        const NONE_YET: &[Messages] = &[Messages { count: 0, tags: 0 }];
        let counts = |member, other, direction| {
            let rank = members.in_job(member);
            self.start_of(rank, id)?;
            Some(
                self.histories[rank]
                    .counts
                    .get(&(id, other, direction))
                    .map_or(NONE_YET, Vec::as_slice),
            )
        };
        let ends = counts(from, to, Direction::Sent).zip(counts(to, from, Direction::Received));
        let common = ends.and_then(|(sent, received)| {
            sent.iter().find(|count| received.binary_search(count).is_ok())
        });
        *self
            .messages
            .entry((id, [from, to]))
            .or_insert(common.map_or(NEVER, |common| common.count))
    }
}
