//! Sends or receives a short message without a request, where nothing has to wait.
//!
//! Each leaves the frame and the state that posting the request and seeing it through would.

use super::{PointToPoint, status_of};
use crate::{
    prelude::*,
    proto::{Endpoint, GroupState},
};

/// The message that a receive on the fast path can take: the next one of its peer, if that suits it.
#[derive(Clone, Copy)]
pub struct Expected {
    /// The job's number for the peer.
    pub from: Rank,
    group: GroupId,
    peer: Rank,
    number: u64,
    filter: Filter,
    room: Contents,
}

impl Expected {
    #[inline(always)]
    pub fn admits(&self, envelope: &Envelope) -> bool {
        (envelope.request.group, envelope.number) == (self.group, self.number)
            && self.filter.admits(self.peer, envelope.tag)
            && self.room.admits(envelope.contents)
            && envelope.contents.bytes <= self.room.bytes
    }
}

impl Endpoint {
    /// Carries out `op`, if it is a send that can be eager and `send` takes its frame for that rank of the job.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        group: GroupId,
        op: MessageOp,
        send: impl FnOnce(Rank, &Envelope) -> bool,
    ) -> Option<()> {
        let MessageOp::Send { peer, tag, contents, is_synchronous: false } = op else {
            return None;
        };
        let (p2p, to) = self.groups.get_mut(&group)?.fast_path_to(peer)?;
        let (pair, links) = (p2p.pairs.get_mut(&peer)?, &mut self.links);
        let is_next = pair.held_back.is_empty() && pair.announced < links.limits.announcements;
        (is_next && contents.bytes <= links.limits.eager_bytes && !links.has_actions())
            .then_some(())?;
        let envelope =
            Envelope { request: RequestId { group, key: 0 }, number: pair.sent, tag, contents };
        let is_sent = links.pay_if(
            to,
            Pool::Tagged,
            contents.bytes,
            #[inline(always)]
            |to, _| send(to, &envelope),
        );
        is_sent.then(|| pair.sent += 1)
    }

    /// Carries out `op`, if it is a receive that nothing goes before, and `receive` lands a message that is expected.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        group: GroupId,
        op: MessageOp,
        receive: impl FnOnce(Expected) -> Option<Envelope>,
    ) -> Option<Status> {
        let MessageOp::Receive { filter, room } = op else { return None };
        let peer = filter.peer?;
        let (p2p, from) = self.groups.get_mut(&group)?.fast_path_to(peer)?;
        (p2p.posted.is_empty() && p2p.keeps_nothing() && !self.links.has_actions()).then_some(())?;
        let pair = p2p.pairs.get_mut(&peer)?;
        let envelope =
            receive(Expected { from, group, peer, number: pair.received, filter, room })?;
        pair.received += 1;
        self.links.collect(from, Pool::Tagged, envelope.contents.bytes, 0);
        Some(status_of(peer, &envelope))
    }
}

impl GroupState {
    /// Its messages and the job's number for `peer`, if that is another rank and nothing is amiss.
    #[inline(always)]
    fn fast_path_to(&mut self, peer: Rank) -> Option<(&mut PointToPoint, Rank)> {
        let is_open =
            self.collectives.is_undisturbed() && !self.is_left && peer != self.collectives.rank;
        Some((self.p2p.as_deref_mut().filter(|_| is_open)?, self.members.in_job(peer)))
    }
}
