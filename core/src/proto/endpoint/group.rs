//! One group's machines, and what ties them together: if either fails, so does the other.

use super::deadlines::Deadline;
use crate::{
    prelude::*,
    proto::{Collectives, GroupLinks, Landing, Links, PointToPoint, Unhashed, Watch},
    wire::Frame,
};

#[derive(Clone, Debug, Hash)]
pub(crate) struct GroupState {
    pub members: Members,
    pub collectives: Collectives,
    /// Made on first use.
    pub p2p: Option<Box<PointToPoint>>,
    /// The program has let go of it, so it is forgotten once nothing runs.
    pub is_left: bool,
    /// The rank that it blames for being silent has since come to a `shrink`.
    is_loss_over: bool,
    pub deadline: Unhashed<Deadline>,
}

/// A group's machines together with their links, borrowed for one event.
pub(crate) struct GroupMachines<'a> {
    pub collectives: &'a mut Collectives,
    p2p: &'a mut Option<Box<PointToPoint>>,
    pub links: GroupLinks<'a>,
}

impl GroupState {
    pub fn new(id: GroupId, rank: Rank, members: Members) -> Self {
        let collectives = Collectives::new(id, rank, members.clone());
        let deadline = Unhashed::default();
        Self { members, collectives, p2p: None, is_left: false, is_loss_over: false, deadline }
    }

    #[inline(always)]
    pub fn id(&self) -> GroupId {
        self.collectives.group
    }

    /// Lets `event` happen, and passes any failure on to the messages.
    #[inline(always)]
    pub fn take<T>(
        &mut self,
        links: &mut Links,
        event: impl FnOnce(&mut GroupMachines<'_>) -> T,
    ) -> T {
        let links = GroupLinks::new(links, &self.members);
        let mut machines =
            GroupMachines { collectives: &mut self.collectives, p2p: &mut self.p2p, links };
        let outcome = event(&mut machines);
        if machines.p2p.is_some() && (self.is_left || machines.collectives.failure.is_some()) {
            machines.share_failure(self.is_left);
        }
        outcome
    }

    /// Whether no call is running and nothing is posted.
    pub fn is_quiet(&self) -> bool {
        self.collectives.running.is_empty()
            && self.p2p.as_deref().is_none_or(PointToPoint::is_quiet)
    }

    /// Whether it works, but the program is not waiting for anything in it.
    pub fn waits_for_nothing(&self) -> bool {
        self.collectives.error().is_none() && self.requests() == 0
    }

    /// The loss that it has failed of, if it has.
    pub fn loss(&self) -> Option<Loss> {
        Loss::of(self.collectives.error()?).filter(|_| !self.is_loss_over)
    }

    /// A rank that is among the `survivors` of a `shrink` was only late, and is blamed no further.
    pub fn note_survivors(&mut self, survivors: &Members) {
        let has_survived = |loss: Loss| loss.is_silent && survivors.in_group(loss.rank).is_some();
        self.is_loss_over |= self.loss().is_some_and(has_survived);
    }

    /// How many requests a tick has to look at.
    pub fn requests(&self) -> usize {
        self.collectives.running.len() + self.p2p.as_deref().map_or(0, PointToPoint::awaited)
    }

    pub fn poll_timeout(&self, limits: &Limits) -> Option<Duration> {
        let p2p = self.p2p.as_ref().and_then(|p2p| p2p.poll_timeout(limits));
        self.collectives.poll_timeout(limits).into_iter().chain(p2p).min()
    }
}

impl GroupMachines<'_> {
    #[inline(never)]
    fn share_failure(&mut self, is_left: bool) {
        if is_left && self.p2p().is_some_and(PointToPoint::keeps_a_sender_waiting) {
            let (rank, next_call) = (self.collectives.job_rank(), self.collectives.next_call);
            let message = format!("rank {rank} left without receiving a message");
            self.collectives.fail(
                next_call,
                self.links.job.absence(&[rank], message),
                &mut self.links,
            );
        }
        if let (Some(p2p), Some(error)) = (&mut self.p2p, self.collectives.error().cloned()) {
            self.collectives.last_waits.0.extend(p2p.waits(self.links.members()));
            p2p.fail(&error, &mut self.links);
        }
    }

    pub fn p2p(&self) -> Option<&PointToPoint> {
        self.p2p.as_deref()
    }

    /// Lets `event` happen to the messages. Its error becomes the failure of the group.
    #[inline]
    pub fn with_p2p<T>(
        &mut self,
        event: impl FnOnce(&mut PointToPoint, &mut GroupLinks<'_>) -> Result<T>,
    ) -> Option<T> {
        let Collectives { group, rank, next_call, .. } = *self.collectives;
        let p2p = self.p2p.get_or_insert_with(|| Box::new(PointToPoint::new(group, rank)));
        let outcome = event(p2p, &mut self.links);
        outcome.map_err(|error| self.collectives.fail(next_call, error, &mut self.links)).ok()
    }

    /// The same, unless the group has never had a message.
    pub fn with_any_p2p(
        &mut self,
        event: impl FnOnce(&mut PointToPoint, &mut GroupLinks<'_>) -> Result<()>,
    ) {
        if self.p2p.is_some() {
            self.with_p2p(event);
        }
    }

    /// The same, for an event that cannot fail.
    pub fn tell_p2p(&mut self, event: impl FnOnce(&mut PointToPoint, &mut GroupLinks<'_>)) {
        if let Some(p2p) = self.p2p {
            event(p2p, &mut self.links);
        }
    }

    /// Takes any frame but a collective's message.
    pub fn handle_frame(&mut self, from: Rank, frame: &Frame) -> Landing {
        match *frame {
            Frame::Probe { call, signature, urgent, .. } => {
                let outcome =
                    self.collectives.handle_probe(from, call, signature, urgent, &mut self.links);
                self.collectives.settle(call, outcome, &mut self.links);
                if urgent && self.p2p().is_some_and(|p2p| p2p.awaited() > 0) {
                    self.answer_ping(from);
                }
            }
            Frame::Ping { urgent, .. } => self.handle_ping(from, urgent),
            Frame::Present { call, .. } => self.collectives.handle_present(from, call),
            Frame::Waiting { .. } => {
                let from = self.links.members().in_job(from);
                self.watches().for_each(|watch| watch.handle_present(from));
            }
            Frame::Failed { first_call, ref error, .. } => {
                self.collectives.fail(first_call, error.clone(), &mut self.links);
            }
            Frame::MismatchQuery { call, coordinator, ref suspicion, .. } => {
                self.collectives.open_vote(call, coordinator, suspicion, &mut self.links);
            }
            Frame::MismatchReply { call, signature, .. } => {
                self.collectives.handle_signature(from, call, signature, &mut self.links);
            }
            Frame::Left { rank, calls, cause, .. } => {
                self.collectives.handle_departure(from, rank, calls, cause, &mut self.links);
                self.tell_p2p(|p2p, _| p2p.handle_departure(rank));
            }
            _ if self.collectives.error().is_some() => self.remind(from),
            _ => return self.handle_tagged_frame(from, frame).unwrap_or(Landing::Skip),
        }
        Landing::Skip
    }

    fn handle_tagged_frame(&mut self, from: Rank, frame: &Frame) -> Option<Landing> {
        self.with_p2p(|p2p, links| match *frame {
            Frame::Tagged(ref envelope) => p2p.handle_tagged(from, envelope, links),
            Frame::Fragment { to, offset, bytes } => {
                p2p.land_fragment(from, to.key, offset, bytes, links)
            }
            Frame::Announce(ref envelope) => {
                // Its sender waits, and so must hear from this rank if the group fails.
                links.connect(from);
                p2p.handle_arrival(from, envelope, None, links).map(|()| Landing::Skip)
            }
            Frame::Accept { request, into, .. } => {
                let to = RequestId { key: into, ..request };
                p2p.handle_accept(from, request.key, to, links).map(|()| Landing::Skip)
            }
            _ => Ok(Landing::Skip),
        })
    }

    fn handle_ping(&mut self, from: Rank, urgent: bool) {
        self.remind(from);
        if urgent && self.watches().next().is_some() {
            self.answer_ping(from);
        }
    }

    /// A rank that is itself waiting is not at fault, and asks those that it waits for in turn.
    fn answer_ping(&mut self, from: Rank) {
        self.links.send_control(from, Frame::Waiting { group: self.collectives.group });
        self.watches().for_each(Watch::hurry);
    }

    /// Makes sure that `peer` hears of the group's failure, if it has failed or when it does.
    fn remind(&mut self, peer: Rank) {
        self.links.connect(peer);
        self.collectives.enforce_failure(&mut self.links);
    }

    pub fn watches(&mut self) -> impl Iterator<Item = &mut Watch> {
        let calls = self.collectives.running.iter_mut().map(|execution| &mut execution.watch);
        calls.chain(self.p2p.iter_mut().flat_map(|p2p| p2p.watches()))
    }
}
