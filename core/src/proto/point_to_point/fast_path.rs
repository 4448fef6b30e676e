//! Sends or receives a short message without posting it, where nothing has to wait.
//!
//! Each leaves the frame and the state that posting the request and seeing it through would.

use super::{PointToPoint, status_of};
use crate::{
    prelude::*,
    proto::{Endpoint, GroupState, Links},
};

/// Bounds the search for a message's receive, which has no index.
const MOST_UNPOSTED: usize = 128;

/// A receive on the fast path.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Receive {
    pub request: RequestId,
    filter: Filter,
    room: Contents,
    options: Options,
}

/// The message that the fast path can take: the next one of a peer, if it suits the receive that it is for.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    /// The job's number for the peer.
    pub from: Rank,
    group: GroupId,
    peer: Rank,
    number: u64,
    /// Oldest first, in the two halves of a deque.
    receives: [&'a [Receive]; 2],
}

impl Expected<'_> {
    /// The receive that takes a message, if one can.
    #[inline(always)]
    pub fn receive_for(&self, envelope: &Envelope) -> Option<RequestId> {
        ((envelope.request.group, envelope.number) == (self.group, self.number)).then_some(())?;
        let Receive { request, room, .. } =
            self.receives.into_iter().flatten().find(|receive| {
                receive.request.group == self.group
                    && receive.filter.admits(self.peer, envelope.tag)
            })?;
        (room.admits(envelope.contents) && envelope.contents.bytes <= room.bytes)
            .then_some(*request)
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

    /// Carries out `op`, if it is a receive that nothing goes before, and `land` lands a message that is expected.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        request: RequestId,
        op: MessageOp,
        land: impl FnOnce(Expected<'_>) -> Option<(RequestId, Envelope)>,
    ) -> Option<Status> {
        let MessageOp::Receive { filter, room } = op else { return None };
        let group = self.groups.get_mut(&request.group)?;
        (self.unposted.is_empty() && group.p2p.as_ref()?.has_empty_queues()).then_some(())?;
        let receive = [Receive { request, filter, room, options: Options::default() }];
        let (_, status) = group.take_next(filter.peer?, [&receive, &[]], &mut self.links, land)?;
        Some(status)
    }

    /// Takes on `op` in place of [`Event::Post`](crate::proto::Event::Post), if it is a receive that would only
    /// wait. It is posted before the next event, unless [`Self::try_receive_unposted`] has completed it by then.
    #[inline(always)]
    pub fn try_keep_unposted(
        &mut self,
        request: RequestId,
        op: MessageOp,
        options: &Options,
    ) -> bool {
        let MessageOp::Receive { filter: filter @ Filter { peer: Some(peer), .. }, room } = op
        else {
            return false;
        };
        let group = self.groups.get_mut(&request.group).and_then(|group| group.fast_path_to(peer));
        // Without a pair there may be no link yet, which posting would ask for.
        let would_wait =
            group.is_some_and(|(p2p, _)| p2p.has_empty_queues() && p2p.pairs.contains_key(&peer));
        let is_kept = would_wait && self.unposted.len() < MOST_UNPOSTED;
        if is_kept {
            self.unposted.push_back(Receive { request, filter, room, options: options.clone() });
        }
        is_kept
    }

    /// Completes the unposted receive that `land` lands a message for, from the peer of `awaited`.
    /// It gets no [`Action::Complete`](crate::proto::Action::Complete).
    #[inline(always)]
    pub fn try_receive_unposted(
        &mut self,
        awaited: RequestId,
        land: impl FnOnce(Expected<'_>) -> Option<(RequestId, Envelope)>,
    ) -> Option<(RequestId, Status)> {
        let Self { groups, links, unposted, .. } = self;
        let peer = unposted.iter().find(|receive| receive.request == awaited)?.filter.peer?;
        let (request, status) = groups.get_mut(&awaited.group)?.take_next(
            peer,
            unposted.as_slices().into(),
            links,
            land,
        )?;
        unposted.remove(unposted.iter().position(|receive| receive.request == request)?);
        Some((request, status))
    }

    /// How many receives have yet to be posted.
    #[inline(always)]
    pub fn unposted_count(&self) -> usize {
        self.unposted.len()
    }

    #[inline(never)]
    pub(crate) fn post_unposted(&mut self) {
        while let Some(Receive { request, filter, room, options }) = self.unposted.pop_front() {
            self.post(request, MessageOp::Receive { filter, room }, options);
        }
    }
}

impl PointToPoint {
    #[inline(always)]
    fn has_empty_queues(&self) -> bool {
        self.posted.is_empty() && self.keeps_nothing()
    }
}

impl GroupState {
    #[inline(always)]
    fn take_next(
        &mut self,
        peer: Rank,
        receives: [&[Receive]; 2],
        links: &mut Links,
        land: impl FnOnce(Expected<'_>) -> Option<(RequestId, Envelope)>,
    ) -> Option<(RequestId, Status)> {
        let (p2p, from) = self.fast_path_to(peer).filter(|_| !links.has_actions())?;
        let (group, pair) = (p2p.group, p2p.pairs.get_mut(&peer)?);
        let (request, envelope) =
            land(Expected { from, group, peer, number: pair.received, receives })?;
        pair.received += 1;
        links.collect(from, Pool::Tagged, envelope.contents.bytes, 0);
        Some((request, status_of(peer, &envelope)))
    }

    /// Its messages and the job's number for `peer`, if that is another rank and nothing is amiss.
    #[inline(always)]
    fn fast_path_to(&mut self, peer: Rank) -> Option<(&mut PointToPoint, Rank)> {
        let is_open =
            self.collectives.is_undisturbed() && !self.is_left && peer != self.collectives.rank;
        Some((self.p2p.as_deref_mut().filter(|_| is_open)?, self.members.in_job(peer)))
    }
}
