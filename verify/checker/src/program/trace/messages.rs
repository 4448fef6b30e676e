//! Which messages a receive or a probe can match.

use rankwise_core::{
    Rank, Result, Status,
    types::{Contents, Filter, MessageOp, Tag},
};
use smallvec::SmallVec;

use super::{Body, End, Member, Message, StepId, Trace};

impl Message {
    /// Its receiver, its own tag and what it holds.
    pub fn label(&self) -> (Rank, Tag, Contents) {
        let MessageOp::Send { peer, tag, contents, .. } = self.op else {
            unreachable!("it is a send")
        };
        (peer, tag, contents)
    }

    /// When a probe has first shown that it is the oldest for `filter`.
    pub fn promised_to(&self, filter: Filter) -> Option<usize> {
        let covers = |Filter { peer, tag }: Filter| {
            (peer.is_none() || peer == filter.peer) && (tag.is_none() || tag == filter.tag)
        };
        self.probes.iter().find(|(wide, _)| covers(*wide)).map(|&(_, time)| time)
    }
}

impl Trace {
    pub fn message(&self, send: StepId) -> &Message {
        let Body::Send(message) = &self[send].body else { unreachable!("it is a send") };
        message
    }

    pub fn message_mut(&mut self, send: StepId) -> &mut Message {
        let Body::Send(message) = &mut self[send].body else { unreachable!("it is a send") };
        message
    }

    pub fn filter(&self, receive: StepId) -> Filter {
        let Body::Receive { op, .. } = &self[receive].body else { unreachable!("it is a receive") };
        op.filter().expect("it is no send")
    }

    /// The send that a receive has matched.
    pub fn matched(&self, receive: StepId) -> Option<StepId> {
        if let Body::Receive { end: Some(End::Matched(send)), .. } = self[receive].body {
            Some(send)
        } else {
            None
        }
    }

    pub fn admits(&self, filter: Filter, send: StepId) -> bool {
        filter.admits(self[send].member, self.message(send).tag)
    }

    /// Each sender's oldest unmatched message that `filter` admits.
    pub fn heads(&self, member: &Member, filter: Filter) -> SmallVec<[StepId; 2]> {
        let senders = filter.peer.map_or(0..usize::MAX, |peer| peer..peer + 1);
        let queues = member.queues.range(senders).map(|(_, queue)| &queue.unmatched);
        queues
            .filter_map(|queue| queue.iter().copied().find(|&send| self.admits(filter, send)))
            .collect()
    }

    /// What `filter` can match now behind the receives `earlier`, oldest first; and whether a probe has settled that.
    pub fn candidates(
        &self,
        member: &Member,
        filter: Filter,
        earlier: &[StepId],
    ) -> (SmallVec<[StepId; 2]>, bool) {
        let mut heads = self.heads(member, filter);
        let promised =
            heads.iter().copied().find(|&send| self.message(send).promised_to(filter).is_some());
        heads.retain(|&mut send| {
            promised.is_none_or(|promised| promised == send)
                && !earlier.iter().any(|&receive| self.admits(self.filter(receive), send))
        });
        heads.sort_by_key(|&send| self.step(send).time);
        (heads, promised.is_some())
    }

    /// Whether a probe has shown that some message is there which `filter` admits, and no posted receive does.
    pub fn is_known_to_match(&self, member: &Member, filter: Filter) -> bool {
        let mut unmatched = member.queues.values().flat_map(|queue| &queue.unmatched);
        unmatched.any(|&send| {
            !self.message(send).probes.is_empty()
                && self.admits(filter, send)
                && !member.posted.iter().any(|&receive| self.admits(self.filter(receive), send))
        })
    }

    pub fn status(&self, send: StepId) -> Status {
        let ((_, Tag(tag), contents), mut status) = (self.message(send).label(), Status::NONE);
        (status.peer, status.tag, status.len) = (self[send].member, tag as u32, contents.count());
        status
    }

    /// Has `check` compare a receive with its message, unless it is a probe.
    pub fn check_fit(
        &self,
        receive: StepId,
        check: impl Fn(Contents, Contents, Tag, [Rank; 2]) -> Result<()>,
    ) -> Result<()> {
        let (Body::Receive { op: MessageOp::Receive { room, .. }, .. }, Some(send)) =
            (&self[receive].body, self.matched(receive))
        else {
            return Ok(());
        };
        let (_, tag, contents) = self.message(send).label();
        check(*room, contents, tag, [send.rank, receive.rank])
    }
}
