//! Joins, fails and leaves groups.

use super::Endpoint;
use crate::{prelude::*, proto::GroupState};

/// How many groups a rank remembers having left, to tell those who still wait for it there.
const REMEMBERED_GROUPS: usize = 256;

/// What is remembered of a group that has been left.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Departure {
    pub group: GroupId,
    /// The first call that this rank did not make, and the error for those who wait for it.
    pub first_call: u64,
    pub error: Error,
}

impl Endpoint {
    pub(crate) fn join(&mut self, id: GroupId, members: Members) {
        let Some(rank) = members.in_group(self.links.rank) else { return };
        if self.groups.get(&id).is_none() {
            let mut group = GroupState::new(id, rank, members);
            let is_member = |peer| group.members.in_group(peer).is_some();
            group.collectives.has_closed_member = self.links.closed().any(is_member);
            self.groups.insert(group);
        }
        self.fatal_error.clone().into_iter().for_each(|error| self.fail(id, error));
    }

    /// If the job has lost one of the group's members, that is the rank for the others to name.
    pub(crate) fn leave(&mut self, id: GroupId) {
        if let Some(loss) = self.groups.get(&GroupId::WORLD).and_then(|world| world.loss())
            && let Some(left) = self.groups.get(&id).filter(|left| left.is_quiet())
            && left.members.in_group(loss.rank).is_some()
        {
            self.fail(id, loss.passed_on());
        }
        self.groups.get_mut(&id).into_iter().for_each(|group| group.is_left = true);
        self.with_p2p(id, |p2p, links| {
            p2p.withdraw_all(links);
            p2p.watch_all();
        });
    }

    /// A rank that leaves after a loss passes the blame on, so that those who then miss it name the
    /// rank that was lost first.
    pub(crate) fn leave_all(&mut self) {
        let loss = self.groups.values().find_map(|group| group.loss()).or(self.links.loss);
        if let Some(loss) = loss.filter(|_| self.groups.values().all(|group| group.is_quiet())) {
            self.fail_groups_of(loss.rank, &loss.passed_on());
        }
        self.groups_with(self.links.rank).into_iter().for_each(|id| self.leave(id));
    }

    pub(crate) fn fail(&mut self, group: GroupId, error: Error) {
        self.in_group(group, |machines| machines.collectives.abort(error, &mut machines.links));
    }

    pub(crate) fn fail_groups_of(&mut self, rank: Rank, error: &Error) {
        self.groups_with(rank).into_iter().for_each(|id| self.fail(id, error.clone()));
    }

    pub(crate) fn abort(&mut self, error: Error) {
        self.fail_groups_of(self.links.rank, &error);
        self.abort_agreements(&error);
        self.fatal_error.get_or_insert(error);
    }

    pub(crate) fn handle_closed(&mut self, peer: Rank) {
        self.links.close(peer);
        for group in self.groups.values_mut() {
            group.collectives.has_closed_member |= group.members.in_group(peer).is_some();
        }
        self.notice_if_crashed(peer);
        self.tell_agreements_of_death(peer);
        self.fail_what_needs_the_gone();
    }

    pub(crate) fn fail_what_needs_the_gone(&mut self) {
        for id in self.groups_with(self.links.rank) {
            self.in_group(id, |machines| {
                machines.collectives.handle_closed(&mut machines.links);
                machines.with_any_p2p(|p2p, links| p2p.handle_closed(links));
            });
        }
    }

    #[cold]
    pub(crate) fn forget(&mut self, id: GroupId) {
        let Some(mut group) = self.groups.remove(&id) else { return };
        let (first_call, error) = group.take(&mut self.links, |machines| {
            machines.tell_p2p(|p2p, links| p2p.discard_arrivals(links));
            machines.collectives.close(&mut machines.links)
        });
        if self.departures.len() == REMEMBERED_GROUPS {
            self.departures.pop_front().and_then(|oldest| self.agreements.remove(&oldest.group));
        }
        self.departures.push_back(Departure { group: id, first_call, error });
    }

    /// The groups that `rank` is in, the world last.
    pub(crate) fn groups_with(&self, rank: Rank) -> Vec<GroupId> {
        let groups = self.groups.values().rev();
        groups.filter(|group| group.members.in_group(rank).is_some()).map(|at| at.id()).collect()
    }
}
