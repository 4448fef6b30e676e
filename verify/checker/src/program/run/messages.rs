//! Matches messages.

use rankwise_core::{
    Error, ErrorKind, Rank, Result, Status,
    runtime::{BoundRequest, Reply},
    types::{Filter, GroupId, MessageOp},
};
use smallvec::smallvec;

use super::Run;
use crate::program::{
    schedule::{Choice, StepId},
    trace::{Body, Choices, End, Item, Member, Mode},
};

impl Run<'_> {
    pub(super) fn member(&mut self, rank: Rank, group: GroupId) -> &mut Member {
        let group = &mut self.trace.groups[&group];
        let member = group.member(rank);
        &mut group.ranks[member]
    }

    pub(super) fn enqueue(&mut self, send: StepId) {
        let (group, from, (peer, ..)) =
            (self.trace[send].group, self.trace[send].member, self.trace.message(send).label());
        let group = &mut self.trace.groups[&group];
        let (queue, receiver) =
            (group.ranks[peer].queues.entry(from).or_default(), group.members.in_job(peer));
        queue.all.push(send);
        queue.unmatched.push_back(send);
        self.wake(receiver);
    }

    /// The receives of `rank` that have not ended, each with what can happen to it.
    pub(super) fn matches_of(&self, rank: Rank) -> impl Iterator<Item = (StepId, Choices)> {
        let groups = self.ranks[rank].groups.iter().map(|group| &self.trace.groups[group]);
        groups.map(move |group| &group.ranks[group.member(rank)]).flat_map(move |member| {
            member.posted.iter().enumerate().map(move |(position, &receive)| {
                let (sends, is_promised) = self.trace.candidates(
                    member,
                    self.trace.filter(receive),
                    &member.posted[..position],
                );
                let is_cancelled =
                    matches!(self.trace[receive].body, Body::Receive { cancel: Some(_), .. });
                let senders =
                    sends.iter().map(|&send| Choice::From(self.trace[send].member as u32));
                (
                    receive,
                    senders
                        .chain((is_cancelled && !is_promised).then_some(Choice::Withdraw))
                        .collect(),
                )
            })
        })
    }

    /// The next message of the member `from` that `filter` admits on `rank`.
    pub(super) fn head(&self, rank: Rank, group: GroupId, filter: Filter, from: u32) -> StepId {
        let group = &self.trace.groups[&group];
        self.trace
            .heads(&group.ranks[group.member(rank)], Filter { peer: Some(from as Rank), ..filter })
            [0]
    }

    pub(super) fn end_receive(&mut self, receive: StepId, choice: Choice) {
        let (group, filter) = (self.trace[receive].group, self.trace.filter(receive));
        let Body::Receive { op, cancel, .. } = self.trace[receive].body else {
            unreachable!("it is a receive")
        };
        let Choice::From(from) = choice else {
            return self.set_end(receive, End::Withdrawn(cancel.into_iter().collect()));
        };
        let (send, time) = (self.head(receive.rank, group, filter, from), self.trace.time);
        self.set_end(receive, End::Matched(send));
        let message = self.trace.message_mut(send);
        match op {
            MessageOp::Probe(_) => return message.probes.push((filter, time)),
            MessageOp::MatchedProbe(_, tag) => (message.tag, message.probes) = (tag, Vec::new()),
            _ => message.receive = Some(receive),
        }
        message.taker.get_or_insert(receive);
        if message.receive.is_some() {
            let unmatched = &mut self
                .member(receive.rank, group)
                .queues
                .entry(from as Rank)
                .or_default()
                .unmatched;
            unmatched
                .iter()
                .position(|&other| other == send)
                .and_then(|position| unmatched.remove(position));
            self.wake(send.rank);
        }
        if let Err(error) = self
            .trace
            .check_fit(receive, |room, sent, tag, ranks| room.check_type(sent, tag, || ranks))
        {
            self.trace[receive].error = Some(self.trace.groups[&group].attribute(&error));
            self.raise(group, receive.rank, error, 0, smallvec![send, receive]);
        }
    }

    pub(super) fn set_end(&mut self, receive: StepId, how: End) {
        self.member(receive.rank, self.trace[receive].group)
            .posted
            .retain(|&other| other != receive);
        if let Body::Receive { end, .. } = &mut self.trace[receive].body {
            *end = Some(how);
        }
        self.wake(receive.rank);
    }

    pub(super) fn finish_receive(
        &mut self,
        receive: StepId,
        bound: &mut BoundRequest<'_>,
    ) -> Result<Status> {
        let Some(send) = self.trace.matched(receive) else { return Ok(Status::NONE) };
        let message = self.trace.message_mut(send);
        if message.receive == Some(receive) && !bound.unpack(&std::mem::take(&mut message.bytes)) {
            return Err(Error::new(
                ErrorKind::Io,
                [receive.rank],
                format!("rank {} has no memory for a message", receive.rank),
            ));
        }
        let fits = self
            .trace
            .check_fit(receive, |room, sent, tag, ranks| room.check_room(sent, tag, || ranks));
        fits.map(|()| self.trace.status(send))
            .map_err(|error| self.trace.groups[&self.trace[receive].group].attribute(&error))
    }

    /// A non-blocking probe.
    pub(super) fn probe(
        &mut self,
        rank: Rank,
        id: GroupId,
        filter: Filter,
    ) -> Option<Result<Reply>> {
        let group = &self.trace.groups[&id];
        let member = &group.ranks[group.member(rank)];
        let failure =
            member.failure.map(|index| Err(group.attribute(&group.failures[index].error)));
        let (sends, is_promised) = self.trace.candidates(member, filter, &member.posted);
        let seen = sends
            .first()
            .filter(|_| is_promised)
            .map(|&send| Ok(Reply::Status(self.trace.status(send))));
        let known = failure.or(seen);
        let items = smallvec![Item::Message(id, filter)];
        if known.is_none() && self.trace.is_known_to_match(member, filter) {
            return self.wait(rank, items, Mode::Block);
        }
        let has_found = self.poll(rank, items, known.is_some())?;
        known.filter(|_| has_found).or(Some(Ok(Reply::Pending)))
    }
}
