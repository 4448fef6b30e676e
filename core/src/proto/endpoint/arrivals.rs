//! Takes a frame to its group, and accounts for its credit.

use super::Endpoint;
use crate::{
    prelude::*,
    proto::{Action, Landing, StagingSlot, failure::violation},
    wire::{Frame, Header, Move},
};

impl Endpoint {
    #[inline(always)]
    pub(crate) fn handle_frame(&mut self, from: Rank, frame: &Frame) -> Landing {
        let landing = self.take_frame(from, frame);
        // A payload that is being staged has yet to take effect.
        if landing != Landing::Stage {
            self.links.count_received(from, frame);
        }
        landing
    }

    fn take_frame(&mut self, from: Rank, frame: &Frame) -> Landing {
        match *frame {
            Frame::Message(ref header) => return self.handle_message(from, header),
            Frame::Credit(pool, amount) => self.links.refund(from, pool, amount),
            Frame::Agreement { group, round, ref note } => {
                self.handle_note(from, group, round, note);
            }
            Frame::Enlist | Frame::Goodbye | Frame::Crashed(_) => {
                self.handle_observers_frame(from, frame);
            }
            Frame::DeadlockQuery { round } => self.answer_deadlock_query(from, round),
            Frame::DeadlockReply { round, ref snapshot } => {
                self.handle_snapshot(from, round, snapshot)
            }
            Frame::WaitQuery { group } => self.answer_wait_query(from, group),
            Frame::WaitsFor { group, ref ranks } => self.handle_waits_for(from, group, ranks),
            _ if let Some(group) = frame.group() => {
                let (pool, bytes) = (frame.paid_from(), frame.payload_bytes());
                let route = |endpoint: &mut Self| endpoint.route(group, from, frame);
                return self.accounting(from, frame.refund(), pool, bytes, route);
            }
            _ => {}
        }
        Landing::Skip
    }

    #[inline(always)]
    fn handle_message(&mut self, from: Rank, header: &Header) -> Landing {
        let pool = (header.kind == Move::Eager).then_some(Pool::Collective);
        self.accounting(
            from,
            Some((Pool::Collective, header.credits)),
            pool,
            header.bytes,
            #[inline(always)]
            |endpoint| {
                let Some(member) = endpoint.member(header.group, from) else {
                    endpoint.turn_away(header.group, from, &Frame::Message(*header));
                    return Landing::Skip;
                };
                endpoint
                    .in_group(
                        header.group,
                        #[inline(always)]
                        |machines| {
                            machines.collectives.handle_message(member, header, &mut machines.links)
                        },
                    )
                    .unwrap_or(Landing::Skip)
            },
        )
    }

    /// Takes the `refund` that a frame brings, and holds the price of its `bytes` while they are staged.
    #[inline(always)]
    fn accounting(
        &mut self,
        from: Rank,
        refund: Option<(Pool, u32)>,
        pool: Option<Pool>,
        bytes: usize,
        deliver: impl FnOnce(&mut Self) -> Landing,
    ) -> Landing {
        if let Some((pool, amount @ 1..)) = refund {
            self.links.refund(from, pool, amount);
        }
        if pool.is_some_and(|pool| !self.links.hold(from, pool, bytes)) {
            self.abort(violation(from, self.links.rank, "more than its credit"));
            return Landing::Skip;
        }
        let landing = deliver(self);
        if let Some(pool) = pool.filter(|_| !matches!(landing, Landing::Stage)) {
            self.links.release(from, pool, bytes);
        }
        landing
    }

    pub(crate) fn handle_staged(&mut self, from: Rank, frame: &Frame, slot: StagingSlot) {
        self.links.count_received(from, frame);
        let (Some(group), Some(pool)) = (frame.group(), frame.paid_from()) else { return };
        let Some(member) = self.member(group, from) else {
            self.links.act(Action::Discard(slot));
            return self.links.release(from, pool, frame.payload_bytes());
        };
        self.in_group(group, |machines| match frame {
            Frame::Message(header) => {
                machines.collectives.handle_staged(member, header, slot, &mut machines.links);
            }
            Frame::Tagged(envelope) => {
                machines
                    .with_p2p(|p2p, links| p2p.handle_arrival(member, envelope, Some(slot), links));
            }
            _ => {}
        });
    }

    #[inline]
    fn route(&mut self, group: GroupId, from: Rank, frame: &Frame) -> Landing {
        let Some(member) = self.member(group, from) else {
            self.turn_away(group, from, frame);
            return Landing::Skip;
        };
        if let Frame::Probe { urgent: true, .. } | Frame::Ping { urgent: true, .. } = frame
            && self.groups[&group].waits_for_nothing()
        {
            self.answer_wait_query(from, group);
        }
        self.in_group(group, |machines| machines.handle_frame(member, frame))
            .unwrap_or(Landing::Skip)
    }

    #[inline(always)]
    fn member(&self, group: GroupId, rank: Rank) -> Option<Rank> {
        self.groups.get(&group)?.members.in_group(rank)
    }

    /// Tells a rank that waits for this one, in a group that this one has left, that it waits in vain.
    #[cold]
    fn turn_away(&mut self, group: GroupId, to: Rank, frame: &Frame) {
        let Some(left) = self.departures.iter().find(|left| left.group == group) else {
            return self.note_missed_frame(group);
        };
        let is_in_vain = match *frame {
            Frame::Message(header) => {
                header.kind != Move::Eager && header.id.call >= left.first_call
            }
            Frame::Probe { call, .. } => call >= left.first_call,
            Frame::Announce(_) | Frame::Ping { .. } => true,
            _ => false,
        };
        if is_in_vain {
            let (first_call, error) = (left.first_call, left.error.clone());
            self.links.send_control(to, Frame::Failed { group, first_call, error });
        }
    }
}
