//! All that an endpoint is told.

use super::Endpoint;
use crate::{
    plan::Call,
    prelude::*,
    proto::{Landing, StagingSlot, Transfer},
    wire::{Frame, Traffic, Vote},
};

/// What a program, a link or the clock tells an [`Endpoint`]. Ranks have the job's numbers.
#[derive(Clone, Debug)]
pub enum Event<'a> {
    /// Joins a group. Its members may use it once they know that all have joined.
    Join(GroupId, Members),
    /// The job has another rank, on the host of that name.
    Introduce(Rank, Option<u64>),
    /// These ranks, newcomers among them, have all joined a group. From here on they observe each other.
    Grown(&'a Members),
    /// Names a group, for its errors and its record.
    SetName(GroupId, &'a str),
    /// Leaves a group as soon as its requests have completed, except receives that nothing has matched.
    Leave(GroupId),
    /// Leaves every group.
    LeaveAll,
    /// Tells this rank's observers that the end of its links, which comes next, is no crash.
    Goodbye,

    /// Starts the next collective call of a group.
    Start(RequestId, &'a Call, &'a Options),
    /// Starts a send, a receive or a probe.
    Post(RequestId, MessageOp, Options),
    /// Enters the next agreement of a group, with a timeout in place of the job's.
    Agree(RequestId, Vote, Option<Duration>),
    /// The program has begun to wait for a send, a receive or a probe, which can time out only meanwhile.
    Wait(RequestId),
    /// It has stopped waiting.
    StopWaiting(RequestId),
    /// It no longer cares for a request. That goes on, but no message need ever come for it.
    Abandon(RequestId),
    /// Completes a receive at once, if no message has matched it.
    Cancel(RequestId),
    /// The program is about to [`peek`](Endpoint::peek) for a message.
    Peek(GroupId, Filter),
    /// Gives up the next call of a group, whose arguments were wrong, and makes the peers' fail too.
    Reject(GroupId, &'a Error),
    /// The same, but the group goes on if all its ranks skip the call.
    Skip(GroupId, &'a Error),
    /// The program's only thread has long been waiting until one of these completes. Looks for a deadlock.
    Blocked(&'a [RequestId]),
    /// Fails all requests of a group, and all later ones, here and on its members.
    Fail(GroupId, Error),
    /// The same in every group.
    Abort(Error),

    /// A frame has arrived from a rank. Its payload has yet to.
    Frame(Rank, &'a Frame),
    /// The payload of a frame that got [`Landing::Stage`] is now whole.
    Staged(Rank, &'a Frame, StagingSlot),
    /// Data has been sent, has landed or has been applied.
    Done(Transfer),
    /// A frame for a rank was dropped after an [`Action::Retract`](crate::proto::Action::Retract), so its credit is not spent.
    Unsent(Rank, &'a Frame),
    /// The same for frames that a broken connection has lost. The groups that they were for must have failed.
    Lost(Rank, Traffic),
    /// Nothing more will come from a rank, and all that came has been reported whole.
    Closed(Rank),
    /// The same, but its last payload came only in part.
    CutShort(Rank),
    /// A rank that may be alive cannot be reached. That fails the groups that it is in.
    Unreachable(Rank, Error),

    /// The time, counted from any fixed moment. Harmless when early or repeated.
    Tick(Duration),
}

impl Endpoint {
    /// Takes an event, after posting any unposted receives. The answer is for an [`Event::Frame`], and otherwise [`Landing::Skip`].
    ///
    /// Each request that is started gets exactly one [`Action::Complete`](crate::proto::Action::Complete).
    #[inline(always)]
    pub fn handle(&mut self, event: Event<'_>) -> Landing {
        if !self.unposted.is_empty() {
            self.post_unposted();
        }
        match event {
            Event::Frame(from, frame) => return self.handle_frame(from, frame),
            Event::Staged(from, frame, slot) => self.handle_staged(from, frame, slot),
            Event::Done(Transfer::Step(token)) => self.handle_done(token),
            Event::Done(Transfer::Fragment(fragment)) => {
                self.with_p2p(fragment.request.group, |p2p, links| {
                    p2p.handle_fragment(fragment, links)
                });
            }
            Event::Start(request, call, options) => self.start(request, call, options),
            Event::Post(request, op, options) => self.post(request, op, options),
            Event::Wait(RequestId { group, key }) => {
                self.in_group(group, |machines| {
                    machines.with_any_p2p(|p2p, links| p2p.watch(key, links));
                });
            }
            rare => self.handle_rare(rare),
        }
        Landing::Skip
    }

    fn handle_rare(&mut self, event: Event<'_>) {
        match event {
            Event::Join(group, members) => self.join(group, members),
            Event::Introduce(rank, host) => {
                self.next_number = self.next_number.max(rank + 1);
                self.links.site.0 = self.links.site.0.with_rank(rank, host);
            }
            Event::Grown(members) => self.observe(members),
            Event::SetName(group, name) => {
                self.in_group(group, |machines| machines.collectives.set_name(name));
            }
            Event::Leave(group) => self.leave(group),
            Event::LeaveAll => self.leave_all(),
            Event::Goodbye => self.say_goodbye(),
            Event::Agree(request, vote, timeout) => self.agree(request, vote, timeout),
            Event::StopWaiting(RequestId { group, key }) => {
                self.with_p2p(group, |p2p, _| p2p.unwatch(key));
            }
            Event::Abandon(RequestId { group, key }) => {
                self.with_p2p(group, |p2p, _| p2p.abandon(key));
            }
            Event::Cancel(RequestId { group, key }) => {
                self.with_p2p(group, |p2p, links| p2p.withdraw(key, links));
            }
            Event::Peek(group, filter) => self.before_peek(group, filter),
            Event::Reject(group, error) => {
                self.in_group(group, |machines| {
                    machines.collectives.reject(error, &mut machines.links)
                });
            }
            Event::Skip(group, error) => {
                self.in_group(group, |machines| {
                    machines.collectives.skip(error, &mut machines.links)
                });
            }
            Event::Blocked(requests) => self.search_for_deadlock(requests),
            Event::Fail(group, error) => self.fail(group, error),
            Event::Abort(error) => self.abort(error),
            Event::Unsent(to, frame) => self.links.take_back(to, Traffic::of(frame)),
            Event::Lost(to, traffic) => self.links.take_back(to, traffic),
            Event::Closed(peer) => self.handle_closed(peer),
            Event::CutShort(peer) => {
                let message = format!("rank {peer} died or left in the middle of a message");
                self.fail_groups_of(peer, &Error::new(ErrorKind::PeerLost, [peer], message));
                self.handle_closed(peer);
            }
            Event::Unreachable(peer, error) => self.fail_groups_of(peer, &error),
            Event::Tick(now) => self.handle_tick(now),
            _ => unreachable!("`handle` takes the others"),
        }
    }
}
