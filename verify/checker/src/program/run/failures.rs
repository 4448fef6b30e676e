//! Crashes, departures, and the failures of groups.

use rankwise_core::{Error, ErrorKind, Rank, types::GroupId};
use smallvec::smallvec;

use super::{Flow, Run};
use crate::program::{
    schedule::{Choice, StepId},
    trace::{Action, Body, Causes, Choices, Failure, Group, Item},
};

impl Run<'_> {
    /// A rank may crash at its start, and whenever it has issued a request. The others cannot tell a later
    /// moment from one of those.
    pub(super) fn consider_crash(&mut self, rank: Rank, vote: Option<StepId>) -> Flow {
        if self.crashes == self.most_crashes {
            return Ok(());
        }
        let noticed = vote.map(|_| Choice::Crash { is_noticed: true });
        let choices = Choices::from_iter(
            [Choice::Live, Choice::Crash { is_noticed: false }].into_iter().chain(noticed),
        );
        let Some(Choice::Crash { is_noticed }) =
            self.pick(self.trace.next_step(rank), self.ranks[rank].site, choices)?
        else {
            return Ok(());
        };
        if let Some(Body::Vote { is_lost, .. }) = vote.map(|vote| &mut self.trace[vote].body) {
            *is_lost = is_noticed;
        }
        self.crashes += 1;
        self.kill(rank);
        self.depart(rank, Action::Crash);
        Ok(())
    }

    pub(super) fn join(&mut self, id: GroupId, group: Group) {
        if self.trace.groups.contains_key(&id) {
            return;
        }
        let members = group.members.clone();
        self.trace.groups.insert(id, group);
        for rank in (0..members.size()).map(|member| members.in_job(member)) {
            if self.ranks[rank].is_over {
                self.leave(id, StepId { rank, index: self.trace.steps[rank].len() - 1 });
            }
        }
    }

    pub(super) fn depart(&mut self, rank: Rank, how: Action) {
        let step = self.push_step(rank, how);
        self.ranks[rank].is_over = true;
        let groups =
            self.trace.groups.iter().filter(|(_, group)| group.members.in_group(rank).is_some());
        Vec::from_iter(groups.map(|(&id, _)| id)).into_iter().for_each(|id| self.leave(id, step));
    }

    /// The rank of `step` is out of the group from there on.
    pub(super) fn leave(&mut self, group: GroupId, step: StepId) {
        let (rank, is_failing) = (step.rank, self.ranks[step.rank].is_failing);
        let member = self.member(rank, group);
        if member.departure.is_some() {
            return;
        }
        (member.departure, member.has_given_up) = (Some(step), is_failing);
        if member.posted.is_empty() {
            self.ranks[rank].groups.retain(|&other| other != group);
        }
        if matches!(self.trace.step(step).action, Action::Crash) {
            self.raise(group, rank, loss(rank), 0, smallvec![step]);
        }
        self.wake_group(group);
    }

    /// Returns the index of the failure that `origin` causes.
    pub(super) fn raise(
        &mut self,
        group: GroupId,
        origin: Rank,
        error: Error,
        first_call: usize,
        causes: Causes,
    ) -> usize {
        self.wake_group(group);
        let failures = &mut self.trace.groups[&group].failures;
        if let Some(index) = failures
            .iter()
            .position(|failure| failure.origin == origin && failure.first_call <= first_call)
        {
            return index;
        }
        failures.push(Failure { origin, error, first_call, causes, is_seen: false });
        failures.len() - 1
    }

    /// `rank` fails a group, and its collective calls from `first_call` on.
    pub(super) fn fail(&mut self, rank: Rank, group: GroupId, error: Error, first_call: usize) {
        self.mix_into_digest(rank, &error);
        let step = self.push_step(rank, Action::Fail(error.clone()));
        if self.member(rank, group).failure.is_none() {
            let index = self.raise(group, rank, error, first_call, smallvec![step]);
            self.adopt(rank, group, index);
        }
    }

    /// The same for all calls that it has not seen the end of.
    pub(super) fn abort(&mut self, rank: Rank, id: GroupId, error: Error) {
        let group = &self.trace.groups[&id];
        let parts = group.calls.iter().map_while(|meeting| meeting.parts[group.member(rank)]);
        self.fail(
            rank,
            id,
            error,
            parts.take_while(|&part| self.trace[part].seen.is_some()).count(),
        );
    }

    /// An agreement has found `lost` to be lost.
    pub(super) fn note_loss(&mut self, vote: StepId, lost: Rank) {
        let (group, causes) =
            (self.trace[vote].group, self.trace.completion(vote).unwrap_or_default());
        let index = self.raise(
            group,
            lost,
            loss(lost),
            self.trace.groups[&group].ranks[self.trace[vote].member].calls_made,
            causes,
        );
        self.adopt(vote.rank, group, index);
    }

    /// Ends a wait for `item` in the failure that `origin` has caused, and returns its causes.
    pub(super) fn learn_of_failure(&mut self, rank: Rank, item: Item, origin: Rank) -> Causes {
        let id = self.trace.group_of(item);
        let group = &self.trace.groups[&id];
        let index = group
            .failures
            .iter()
            .rposition(|failure| failure.origin == origin)
            .expect("it has been raised");
        let (error, causes) =
            (group.attribute(&group.failures[index].error), group.failures[index].causes.clone());
        if let Item::Request(request) = item {
            self.trace[request].error.get_or_insert(error);
        }
        self.adopt(rank, id, index);
        causes
    }

    fn adopt(&mut self, rank: Rank, group: GroupId, failure: usize) {
        self.ranks[rank].is_failing = true;
        self.trace.groups[&group].failures[failure].is_seen = true;
        self.member(rank, group).failure.get_or_insert(failure);
    }

    /// Once nothing else can happen: calls that differ, and waits for ranks that have given up. False if there are none.
    pub(super) fn raise_late_failures(&mut self) -> bool {
        if let Some(pair) = self.mismatches.pop() {
            let Body::Call { number, .. } = self.trace[pair[0]].body else {
                unreachable!("it is a call")
            };
            let error = self.trace.mismatch_error(pair);
            self.raise(
                self.trace[pair[0]].group,
                pair[0].rank.max(pair[1].rank),
                error,
                number,
                pair.into_iter().collect(),
            );
            return true;
        }
        let waits = self
            .ranks
            .iter()
            .enumerate()
            .filter_map(|(rank, state)| Some((rank, state.wait.as_ref()?)));
        let mut items =
            waits.flat_map(|(rank, wait)| wait.items.iter().map(move |&item| (rank, item)));
        let Some((group, causes)) = items.find_map(|(rank, item)| self.in_vain(rank, item)) else {
            return false;
        };
        self.raise(group, causes[0].rank, loss(causes[0].rank), 0, causes);
        true
    }

    /// If `item` needs a rank that has given up: its group, and that departure with the request.
    fn in_vain(&self, rank: Rank, item: Item) -> Option<(GroupId, Causes)> {
        let id = self.trace.group_of(item);
        let group = &self.trace.groups[&id];
        let (request, filter) = match item {
            Item::Message(_, filter) => (None, Some(filter)),
            Item::Request(request) if self.trace.completion(request).is_some() => return None,
            Item::Request(request) => match self.trace[request].body {
                Body::Receive { op, .. } => (Some(request), op.filter()),
                _ => (Some(request), None),
            },
        };
        let has_message = filter.is_some_and(|filter| {
            !self.trace.heads(&group.ranks[group.member(rank)], filter).is_empty()
        });
        if has_message || self.trace.failures_of(rank, item).next().is_some() {
            return None;
        }
        let peers = self
            .trace
            .awaited(rank, item, |_| true)
            .into_iter()
            .map(|peer| &group.ranks[group.member(peer)]);
        let is_hopeless = filter.is_none() || peers.clone().all(|peer| peer.departure.is_some());
        let departure = peers
            .filter(|peer| is_hopeless && peer.has_given_up)
            .find_map(|peer| peer.departure)?;
        Some((id, [departure].into_iter().chain(request).collect()))
    }
}

fn loss(rank: Rank) -> Error {
    Error::new(ErrorKind::PeerLost, [rank], format!("rank {rank} died or left while still needed"))
}
