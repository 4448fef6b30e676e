//! Follows a stall into other groups, along the edges of the wait-for graph.
//!
//! A rank that misses a call may only be waiting in another group. It then answers the ping with
//! the ranks that it waits for, and the rank whose timeout has passed asks those in turn. Nothing changes
//! in the other groups, which keep their own timeouts.

use crate::{
    prelude::*,
    proto::{Endpoint, GroupState},
    wire::Frame,
};

impl Endpoint {
    /// Tells `to`, whose timeout in `group` has passed, whom this rank waits for or has given up on.
    #[cold]
    pub(crate) fn answer_wait_query(&mut self, to: Rank, group: GroupId) {
        let mut ranks = distinct(self.groups.values().flat_map(|group| group.stalled_on()));
        ranks.truncate(Frame::MOST_AWAITED);
        if ranks.is_empty() {
            ranks.extend(self.links.loss.map(|loss| loss.rank).filter(|&at| at != self.links.rank));
        }
        if !ranks.is_empty() {
            self.links.send_control(to, Frame::WaitsFor { group, ranks });
        }
    }

    #[cold]
    pub(crate) fn handle_waits_for(&mut self, from: Rank, group: GroupId, ranks: &[Rank]) {
        let is_peer = |&rank: &Rank| rank < self.next_number && rank != self.links.rank;
        let ranks: Vec<Rank> = ranks.iter().copied().filter(is_peer).collect();
        let unasked = self.in_group(group, |machines| {
            distinct(machines.watches().flat_map(|watch| watch.follow(from, &ranks)))
        });
        for rank in unasked.into_iter().flatten() {
            self.links.connect(rank);
            self.links.send_control(rank, Frame::WaitQuery { group });
        }
    }
}

impl GroupState {
    /// The ranks of the job that its stalled calls, sends and receives wait for.
    fn stalled_on(&self) -> Vec<Rank> {
        let calls = self.collectives.running.iter().filter(|call| call.watch.has_lost_patience());
        let p2p = self.p2p.iter().flat_map(|p2p| p2p.stalled_on(self.members.size()));
        self.members.all_in_job(calls.flat_map(|call| call.awaited()).chain(p2p))
    }
}
